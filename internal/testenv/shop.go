package testenv

import (
	"crypto/sha256"
	"fmt"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const shopPatience = 2 * time.Minute

// ShopBinary returns the path of the shop command, built once for this test binary.
func ShopBinary(t testing.TB) string {
	t.Helper()
	path, err := buildShop()
	require.NoError(t, err)
	return path
}

// buildShop outlives any one test, so nothing can clean up after it. Instead each
// package's runs replace one file, by a rename that spares those running it.
var buildShop = sync.OnceValues(func() (string, error) { return buildShopIn(".", "shop") })

func buildShopIn(dir, name string) (string, error) {
	pkg, err := os.Getwd()
	if err != nil {
		return "", err
	}
	path := filepath.Join(os.TempDir(), fmt.Sprintf("plugbus-%s-%d-%.6x.exe", name, os.Getuid(), sha256.Sum256([]byte(pkg))))
	fresh := fmt.Sprintf("%s.%d", path, os.Getpid())
	build := exec.Command("go", "build", "-o", fresh, "github.com/plugbus/plugbus/cmd/shop")
	build.Dir = dir
	output, err := build.CombinedOutput()
	if err != nil {
		return "", fmt.Errorf("building the shop: %w\n%s", err, output)
	}
	return path, os.Rename(fresh, path)
}

// ShopProcess is a running `shop serve`.
type ShopProcess struct {
	// URL and ConsoleURL look like http://127.0.0.1:PORT. Without the flag
	// --console, ConsoleURL is empty.
	URL, ConsoleURL string

	command *exec.Cmd
	log     Log
	exited  chan struct{}
	exitErr error // set before exited is closed
}

// Shop starts `shop serve` on a free port, unless the flags name one, and waits
// until it is healthy. For a console, pass "--console", "127.0.0.1:0". When the
// test ends the process is killed, and if the test failed its log is shown.
func Shop(t testing.TB, flags ...string) *ShopProcess {
	t.Helper()
	return ShopWithEnv(t, nil, flags...)
}

// ShopWithEnv is [Shop] with more environment variables, each as NAME=value.
func ShopWithEnv(t testing.TB, env []string, flags ...string) *ShopProcess {
	t.Helper()
	return startShop(t, ShopBinary(t), env, flags)
}

func startShop(t testing.TB, binary string, env, flags []string) *ShopProcess {
	t.Helper()
	p := &ShopProcess{exited: make(chan struct{})}
	p.command = exec.Command(binary, append([]string{"serve", "--addr", "127.0.0.1:0"}, flags...)...)
	// A killed shop cannot remove its temporary database.
	p.command.Env = append(append(os.Environ(), "TMPDIR="+t.TempDir(), "PLUGBUS_TOKEN="), env...)
	p.command.Stderr = &p.log
	require.NoError(t, p.command.Start())
	go func() {
		p.exitErr = p.command.Wait()
		close(p.exited)
	}()
	t.Cleanup(func() {
		p.Kill()
		if log := p.Log(); t.Failed() {
			t.Logf("the end of the log of shop serve %q:\n%s", flags, log[max(0, len(log)-16<<10):])
		}
	})

	for limit := time.After(shopPatience); p.URL == ""; p.URL = p.logged("serving the API") {
		select {
		case <-p.exited:
			t.Fatalf("the shop ended before it served: %v", p.exitErr)
		case <-limit:
			t.Fatal("the shop did not start in time")
		case <-time.After(10 * time.Millisecond):
		}
	}
	p.ConsoleURL = p.logged("serving the console")
	client := http.Client{Timeout: shopPatience, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(p.URL + "/healthz")
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusOK, response.StatusCode)
	return p
}

func (p *ShopProcess) logged(message string) string {
	if match := regexp.MustCompile(message + `.*"(http://[^"]+)"`).FindStringSubmatch(p.Log()); match != nil {
		return match[1]
	}
	return ""
}

// Log returns what the process has written to standard error.
func (p *ShopProcess) Log() string { return p.log.String() }

// Signal sends the process a signal, such as SIGSTOP.
func (p *ShopProcess) Signal(signal os.Signal) error { return p.command.Process.Signal(signal) }

// Kill ends the process as `kill -9` does, and waits for that.
func (p *ShopProcess) Kill() {
	_ = p.command.Process.Kill() // fails if it has ended already
	<-p.exited
}

// Terminate sends SIGTERM and waits. It returns nil if the exit code is 0.
func (p *ShopProcess) Terminate() error {
	if err := p.Signal(syscall.SIGTERM); err != nil {
		return err
	}
	select {
	case <-p.exited:
		return p.exitErr
	case <-time.After(shopPatience):
		return fmt.Errorf("the shop still runs %v after SIGTERM", shopPatience)
	}
}
