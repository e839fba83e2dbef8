package testenv

import (
	"net"
	"net/url"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

// Proxy passes connections on loopback to a test's server, and can make them go silent.
type Proxy struct {
	// URL is the server's, with the proxy's address.
	URL string

	silences atomic.Int64 // a connection is silent once this has risen
}

// NewProxy starts a proxy for the server at the URL, until the test ends.
func NewProxy(t testing.TB, serverURL string) *Proxy {
	t.Helper()
	location, err := url.Parse(serverURL)
	require.NoError(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	server := location.Host
	location.Host = listener.Addr().String()
	p := &Proxy{URL: location.String()}

	accepted := make(chan []net.Conn)
	var copies sync.WaitGroup
	go func() { accepted <- p.accept(listener, server, &copies) }()
	t.Cleanup(func() {
		_ = listener.Close()
		for _, conn := range <-accepted {
			_ = conn.Close()
		}
		copies.Wait()
	})
	return p
}

// Silence makes the open connections drop everything, even their closing, as when a firewall has forgotten them. New ones work.
func (p *Proxy) Silence() { p.silences.Add(1) }

func (p *Proxy) accept(listener net.Listener, address string, copies *sync.WaitGroup) (all []net.Conn) {
	for {
		client, err := listener.Accept()
		if err != nil {
			return all
		}
		server, err := net.Dial("tcp", address)
		if err != nil {
			_ = client.Close()
			continue
		}
		all = append(all, client, server)
		born := p.silences.Load()
		copies.Go(func() { p.copy(client, server, born) })
		copies.Go(func() { p.copy(server, client, born) })
	}
}

func (p *Proxy) copy(to, from net.Conn, born int64) {
	buffer := make([]byte, 32<<10)
	for {
		n, err := from.Read(buffer)
		if p.silences.Load() != born {
			return
		}
		_, _ = to.Write(buffer[:n]) // the other direction's read fails too
		if err != nil {
			_ = to.Close()
			return
		}
	}
}
