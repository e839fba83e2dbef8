package live

import (
	"bufio"
	"io"
	"net"
	"net/http"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/examples/reservations/internal/booking/bookingevents"
)

func TestStreamOfABrowserThatDoesNotReadEnds(t *testing.T) {
	deliver := func(t *testing.T, fake *bustest.Fake, n int) {
		for range n {
			require.NoError(t, bustest.Deliver(fake, bookingevents.ChangedTopic, bookingevents.Changed{ID: "93"}))
		}
		synctest.Wait()
	}
	for name, when := range map[string]func(*testing.T, *bustest.Fake, *Service, net.Conn){
		"when it is too far behind": func(t *testing.T, fake *bustest.Fake, _ *Service, _ net.Conn) { deliver(t, fake, maxBehind+1) },
		"when it is gone":           func(_ *testing.T, _ *bustest.Fake, _ *Service, browser net.Conn) { browser.Close() },
		"at the shutdown":           func(_ *testing.T, _ *bustest.Fake, service *Service, _ net.Conn) { service.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var service *Service
				fake := bustest.Start(t, busfx.Register(Module), fx.Populate(&service))
				browser, ended := openStream(t, service)
				deliver(t, fake, 1) // a pipe has no buffer, so the stream is now stuck in a write
				require.Empty(t, ended)

				when(t, fake, service, browser)

				synctest.Wait()
				require.Len(t, ended, 1)
				require.Empty(t, service.browsers)
			})
		})
	}
}

// openStream connects to a server over a pipe, and reads only the response's header.
func openStream(t *testing.T, service *Service) (browser net.Conn, ended chan bool) {
	browser, conn := net.Pipe()
	ended = make(chan bool, 1)
	server := &http.Server{Handler: http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		service.stream(w, r)
		ended <- true
	})}
	listener := make(pipeListener, 1)
	listener <- conn
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(func() { server.Close() })

	_, err := io.WriteString(browser, "GET /events HTTP/1.1\r\nHost: localhost\r\n\r\n")
	require.NoError(t, err)
	_, err = http.ReadResponse(bufio.NewReader(browser), nil)
	require.NoError(t, err)
	return browser, ended
}

type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, open := <-l; open {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error { close(l); return nil }
func (pipeListener) Addr() net.Addr { return &net.TCPAddr{} }
