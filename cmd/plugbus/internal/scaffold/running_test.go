package scaffold_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	patience     = 2 * time.Minute // only a failing test waits this long
	pollInterval = 50 * time.Millisecond
)

// runningApp is the tutorial's app in the reader's first terminal.
type runningApp struct {
	t       *testing.T
	process *os.Process
	logDir  string
	ended   chan struct{}
	shown   []string // the lines of its log that the page has shown so far
}

func startApp(t *testing.T, binary, dir string, args []string) *runningApp {
	a := &runningApp{t: t, logDir: t.TempDir(), ended: make(chan struct{})}
	log, err := os.Create(a.logDir + "/log")
	require.NoError(t, err)
	// fx listens for Ctrl-C only once the app has started, which may be after its last
	// line. No reader is that quick, but a test is, so until then the signal is ignored.
	command := exec.CommandContext(t.Context(), "sh", append([]string{"-c", `trap "" INT; exec "$@"`, "sh", binary}, args...)...)
	command.Dir, command.Stdout, command.Stderr = dir, log, log
	require.NoError(t, command.Start())
	a.process = command.Process
	go func() {
		defer close(a.ended)
		defer log.Close()
		if err := command.Wait(); err != nil {
			fmt.Fprintln(log, err) // as `go run` does
		}
	}()
	t.Cleanup(func() { <-a.ended })
	return a
}

// log returns the whole lines that the app has written.
func (a *runningApp) log() string {
	log := read(a.t, a.logDir, "log")
	return log[:strings.LastIndex(log, "\n")+1]
}

func (a *runningApp) hasEnded() bool {
	select {
	case <-a.ended:
		return true
	default:
		return false
	}
}

// console returns the URL of the app's console.
func (a *runningApp) console() string {
	url := regexp.MustCompile(`http://\S+`).FindString(a.log())
	require.True(a.t, url != "" && !a.hasEnded(), "the app serves no console:\n%s", a.log())
	return url
}

// interrupt presses Ctrl-C until the app has ended.
func (a *runningApp) interrupt() {
	require.False(a.t, a.hasEnded(), "the app ended before Ctrl-C:\n%s", a.log())
	for end := time.Now().Add(patience); !a.hasEnded(); time.Sleep(pollInterval) {
		require.True(a.t, time.Now().Before(end), "the app does not stop:\n%s", a.log())
		_ = a.process.Signal(os.Interrupt) // it may just have ended
	}
}

// awaitLines waits until the log has these lines too. Their order is free, since modules run side by side.
func (a *runningApp) awaitLines(text string) {
	a.shown = append(a.shown, steadyLines(text)...)
	for end := time.Now().Add(patience); ; time.Sleep(pollInterval) {
		mayLogMore := !a.hasEnded() && time.Now().Before(end)
		missing := without(a.shown, steadyLines(a.log()))
		if len(missing) == 0 {
			return
		}
		require.True(a.t, mayLogMore, "the app did not log %q:\n%s", missing, a.log())
	}
}

// requireAllShown fails if the app has logged a line that the page does not show.
func (a *runningApp) requireAllShown() {
	// On a busy machine the bus may also warn that something is slow.
	unshown := slices.DeleteFunc(without(steadyLines(a.log()), a.shown), func(line string) bool {
		return strings.Contains(line, " WARN ") && !strings.Contains(line, "handler failed")
	})
	require.Empty(a.t, unshown, "the page does not show all that the app logged")
}

// without removes one of the lines for each of the others.
func without(lines, others []string) []string {
	lines = slices.Clone(lines)
	for _, other := range others {
		if i := slices.Index(lines, other); i >= 0 {
			lines = slices.Delete(lines, i, i+1)
		}
	}
	return lines
}
