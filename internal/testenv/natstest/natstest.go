// Package natstest runs the real nats-server, with JetStream, on loopback:
// inside the calling process, or in one that a test can kill.
package natstest

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

const patience = time.Minute

// Server is one server, which keeps its address and its data through Stop and Start.
type Server struct {
	options server.Options
	running *server.Server
}

// Run starts a server that keeps its data in dir. The caller stops it.
func Run(dir string) (*Server, error) {
	s := newServer(dir, server.RANDOM_PORT)
	return s, s.Start()
}

// New starts a server, until the test ends.
func New(t testing.TB, configure ...func(*server.Options)) *Server {
	t.Helper()
	s := newServer(t.TempDir(), testenv.Port(t), configure...)
	require.NoError(t, s.Start())
	t.Cleanup(s.Stop)
	return s
}

func newServer(dir string, port int, configure ...func(*server.Options)) *Server {
	s := &Server{options: server.Options{Host: "127.0.0.1", Port: port, JetStream: true, StoreDir: dir, NoLog: true, NoSigs: true}}
	for _, change := range configure {
		change(&s.options)
	}
	return s
}

// Config configures a server with the text of a configuration file.
func Config(t testing.TB, text string) func(*server.Options) {
	return func(o *server.Options) { require.NoError(t, o.ProcessConfigString(text)) }
}

// SetTiers gives the default account limits for each number of replicas, which no configuration file can.
func (s *Server) SetTiers(t testing.TB, tiers map[string]server.JetStreamAccountLimits) {
	t.Helper()
	require.NoError(t, s.running.GlobalAccount().UpdateJetStreamLimits(tiers))
}

// URL returns the address for clients.
func (s *Server) URL() string { return fmt.Sprintf("nats://127.0.0.1:%d", s.options.Port) }

// Start starts a stopped server, and waits until it takes connections.
func (s *Server) Start() error {
	// A child process that is being started has copies of our sockets, so for a moment the port may still be taken.
	for limit := time.Now().Add(patience); time.Now().Before(limit); time.Sleep(50 * time.Millisecond) {
		started, err := server.NewServer(s.options.Clone())
		if err != nil {
			return err
		}
		if started.Start(); started.ReadyForConnections(5 * time.Second) {
			s.running, s.options.Port = started, started.Addr().(*net.TCPAddr).Port
			return nil
		}
		started.Shutdown()
	}
	return errors.New("nats-server did not start")
}

// Stop ends the server, if it runs.
func (s *Server) Stop() {
	if s.running != nil {
		s.running.Shutdown()
		s.running.WaitForShutdown()
		s.running = nil
	}
}

// Connect returns a connection that never gives up reconnecting, until the test ends.
func Connect(t testing.TB, url string, options ...nats.Option) *nats.Conn {
	t.Helper()
	options = append([]nats.Option{nats.MaxReconnects(-1), nats.ReconnectWait(50 * time.Millisecond), nats.Timeout(patience)}, options...)
	conn, err := nats.Connect(url, options...)
	require.NoError(t, err)
	t.Cleanup(conn.Close)
	return conn
}

// Cluster is servers that replicate streams.
type Cluster []*Server

// NewCluster starts a cluster of n servers, until the test ends, and waits until it can place replicated streams.
func NewCluster(t testing.TB, n int) Cluster {
	t.Helper()
	var c Cluster
	var routes []*url.URL
	for i := range n {
		s := newServer(filepath.Join(t.TempDir(), "data"), testenv.Port(t))
		s.options.ServerName = fmt.Sprint("node-", i)
		s.options.Cluster = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: testenv.Port(t)}
		c = append(c, s)
		routes = append(routes, &url.URL{Scheme: "nats", Host: fmt.Sprint("127.0.0.1:", s.options.Cluster.Port)})
	}
	for _, s := range c {
		s.options.Routes = routes
		require.NoError(t, s.Start())
		t.Cleanup(s.Stop)
	}
	c.await(t, "the cluster has formed", func(s *server.Server) bool {
		return s.JetStreamIsLeader() && len(s.JetStreamClusterPeers()) == len(c)
	})
	return c
}

// URL returns the addresses of all its servers, as clients take them.
func (c Cluster) URL() string {
	var urls []string
	for _, s := range c {
		urls = append(urls, s.URL())
	}
	return strings.Join(urls, ",")
}

// Leader waits until a server leads the stream, and returns it.
func (c Cluster) Leader(t testing.TB, stream string) *Server {
	t.Helper()
	return c.await(t, "a server leads "+stream, func(s *server.Server) bool {
		return s.JetStreamIsStreamLeader(server.DEFAULT_GLOBAL_ACCOUNT, stream)
	})
}

func (c Cluster) await(t testing.TB, what string, holds func(*server.Server) bool) *Server {
	t.Helper()
	for limit := time.Now().Add(patience); time.Now().Before(limit); time.Sleep(20 * time.Millisecond) {
		for _, s := range c {
			if s.running != nil && holds(s.running) {
				return s
			}
		}
	}
	t.Fatalf("gave up waiting until %s", what)
	return nil
}
