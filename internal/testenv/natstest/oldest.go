package natstest

import (
	"bufio"
	"fmt"
	"io"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

// The oldest server that the store supports. One program cannot link two
// versions of the server, so the tests run this one from the PATH.
const (
	oldestSeries  = "v2.11."
	oldestPackage = "github.com/nats-io/nats-server/v2@" + oldestSeries + "17"
)

// Oldest starts n servers of the oldest supported version, until the test ends.
// It returns their addresses, as clients take them.
func Oldest(t *testing.T, n int) string {
	t.Helper()
	version, _ := exec.Command("nats-server", "--version").Output() // empty if the program is missing
	if !strings.Contains(string(version), oldestSeries) {
		testenv.Missing(t, "nats-server "+oldestSeries+"x", "run go install "+oldestPackage+", and put it on the PATH")
	}
	all := plan(t, n)
	for _, p := range all {
		p.startProgram()
		t.Cleanup(p.Kill)
	}
	all.awaitPlacement()
	return all.URL()
}

// startProgram runs the nats-server on the PATH, and waits until it takes connections.
func (p *Process) startProgram() {
	args := []string{"--jetstream", "--addr", "127.0.0.1", "--port", strconv.Itoa(p.node.Port), "--store_dir", p.node.Dir, "--name", p.node.Name}
	if p.node.Routes != "" {
		args = append(args, "--cluster_name", "test", "--cluster", fmt.Sprint("nats://127.0.0.1:", p.node.ClusterPort), "--routes", p.node.Routes)
	}
	p.command = exec.Command("nats-server", args...)
	output, err := p.command.StderrPipe()
	require.NoError(p.t, err)
	require.NoError(p.t, p.command.Start())
	var log string
	for lines := bufio.NewScanner(output); lines.Scan(); {
		log = lines.Text()
		if strings.Contains(log, "Listening for client connections") {
			go io.Copy(io.Discard, output) //nolint:errcheck // keeps the pipe from filling, until Kill closes it
			return
		}
	}
	p.Kill()
	p.t.Fatalf("nats-server did not start: %s", log)
}
