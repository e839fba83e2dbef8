package natstest

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/nats-io/nats-server/v2/server"
	"github.com/nats-io/nats.go/jetstream"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

const (
	nodeVariable = "PLUGBUS_TEST_NATS_NODE"
	readyWord    = "listening"
)

// node is what a server's process is told.
type node struct {
	Name, Dir, Routes string
	Port, ClusterPort int
}

// Process is a server that can be killed, and keeps its address and its data.
type Process struct {
	t       *testing.T
	node    node
	command *exec.Cmd
}

// Processes is one server, or a cluster.
type Processes []*Process

// Spawn starts n servers, each in a process, until the test ends. Those
// processes run this same test, and serve when they get here. So call it first,
// and not in a subtest.
func Spawn(t *testing.T, n int) Processes {
	t.Helper()
	if description := os.Getenv(nodeVariable); description != "" {
		serve(t, description)
	}
	all := plan(t, n)
	for _, p := range all {
		p.Start()
		t.Cleanup(p.Kill)
	}
	all.awaitPlacement()
	return all
}

// plan describes n servers that have not started.
func plan(t *testing.T, n int) Processes {
	var all Processes
	var routes []string
	for i := range n {
		p := &Process{t: t, node: node{Name: fmt.Sprint("node-", i), Dir: t.TempDir(), Port: testenv.Port(t)}}
		if n > 1 {
			p.node.ClusterPort = testenv.Port(t)
			routes = append(routes, fmt.Sprint("nats://127.0.0.1:", p.node.ClusterPort))
		}
		all = append(all, p)
	}
	for _, p := range all {
		p.node.Routes = strings.Join(routes, ",")
	}
	return all
}

func (all Processes) awaitPlacement() {
	all.retry("the servers can place a stream", func(ctx context.Context, js jetstream.JetStream) error {
		_, err := js.CreateStream(ctx, jetstream.StreamConfig{Name: "probe", Replicas: len(all)})
		return err
	})
}

// serve never returns. Its process ends with the test's, whose pipe then closes.
func serve(t *testing.T, description string) {
	var n node
	require.NoError(t, json.Unmarshal([]byte(description), &n))
	s := newServer(n.Dir, n.Port)
	s.options.ServerName = n.Name
	if n.Routes != "" {
		s.options.Cluster, s.options.Routes = server.ClusterOpts{Name: "test", Host: "127.0.0.1", Port: n.ClusterPort}, server.RoutesFromStr(n.Routes)
	}
	require.NoError(t, s.Start())
	fmt.Println(readyWord)
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}

// Start starts a killed server, and waits until it takes connections.
func (p *Process) Start() {
	p.t.Helper()
	description, err := json.Marshal(p.node)
	require.NoError(p.t, err)
	self, err := os.Executable()
	require.NoError(p.t, err)
	p.command = exec.Command(self, "-test.run=^"+p.t.Name()+"$")
	p.command.Env = append(os.Environ(), nodeVariable+"="+string(description))
	_, err = p.command.StdinPipe()
	require.NoError(p.t, err)
	output, err := p.command.StdoutPipe()
	require.NoError(p.t, err)
	require.NoError(p.t, p.command.Start())
	for lines := bufio.NewScanner(output); lines.Scan(); p.t.Log(lines.Text()) {
		if lines.Text() == readyWord {
			return
		}
	}
	p.t.Fatalf("nats-server did not start: %v", p.command.Wait())
}

// Kill ends the server as `kill -9` does, and waits for that.
func (p *Process) Kill() {
	_ = p.command.Process.Kill() // both fail if it has ended already
	_ = p.command.Wait()
}

// URL returns the addresses of all the servers, as clients take them.
func (all Processes) URL() string {
	var urls []string
	for _, p := range all {
		urls = append(urls, fmt.Sprint("nats://127.0.0.1:", p.node.Port))
	}
	return strings.Join(urls, ",")
}

// Stream waits until the stream has a leader, and returns that with the stream's state.
func (all Processes) Stream(name string) (leader *Process, state jetstream.StreamState) {
	all.retry("a server leads "+name, func(ctx context.Context, js jetstream.JetStream) error {
		stream, err := js.Stream(ctx, name)
		if err != nil {
			return err
		}
		for _, p := range all {
			if info := stream.CachedInfo(); len(all) == 1 || info.Cluster.Leader == p.node.Name {
				leader, state = p, info.State
				return nil
			}
		}
		return jetstream.ErrNoStreamResponse
	})
	return leader, state
}

func (all Processes) retry(what string, try func(context.Context, jetstream.JetStream) error) {
	t := all[0].t
	conn := Connect(t, all.URL())
	defer conn.Close()
	js, err := jetstream.New(conn)
	require.NoError(t, err)
	require.Eventually(t, func() bool {
		ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
		defer cancel()
		return try(ctx, js) == nil
	}, patience, 20*time.Millisecond, "gave up waiting until %s", what)
}
