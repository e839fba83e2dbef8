package scaffold_test

import (
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

func TestTutorialWorksAsWritten(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("a test cannot press Ctrl-C on Windows")
	}
	t.Parallel()
	r := &reader{terminal: newTerminal(t, t.TempDir())}
	for _, b := range blocks(t, read(t, checkout(t), "docs/tutorial.md")) {
		t.Logf("docs/tutorial.md:%d", b.line)
		r.follow(b)
	}
	r.requireLastSucceeded()

	// Building an app is slow, so the rest of the starter is checked on this one.
	requireConsoleAnswersOnlyToLoopbackNames(t, r.app.console())
	r.app.interrupt()
	r.app.requireAllShown()

	graph, err := exec.Command(r.binary, "--graph", "dot").Output()
	require.NoError(t, err)
	require.Contains(t, string(graph), `label="welcome"`)
	runUntil(t, r.binary, r.dir, func(log string) bool { return strings.Contains(log, "--console takes 127.0.0.1:PORT") }, "--console", "8081")
}

func requireConsoleAnswersOnlyToLoopbackNames(t *testing.T, address string) {
	for host, want := range map[string]string{"127.0.0.1": `"durable":true`, "localhost:8081": `"durable":true`, "other.example": "404"} {
		request, err := http.NewRequest(http.MethodGet, address+"/api/status", nil)
		require.NoError(t, err)
		request.Host = host
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Contains(t, string(body), want, host)
	}
}

// block is a fenced block of a page, with the prose since the block before it.
type block struct {
	line                  int
	prose, language, text string
}

func blocks(t *testing.T, page string) (all []block) {
	var b block
	for i, line := range strings.Split(strings.ReplaceAll(page, "\r\n", "\n"), "\n") {
		switch open := b.line > 0; {
		case open && line == "```":
			all, b = append(all, b), block{}
		case open:
			b.text += line + "\n"
		case strings.HasPrefix(line, "```"):
			b.line, b.language = i+1, line[3:]
		default:
			require.NotRegexp(t, "^(\t|    |\\s*(```|~~~))", line, "line %d is code that the test would skip", i+1)
			b.prose += line + "\n"
		}
	}
	require.Zero(t, b.line, "a block has no end")
	require.NotEmpty(t, all)
	return all
}

// reader does what the tutorial says:
//
//   - Where the prose says Ctrl-C, it stops the app.
//   - It runs each command of an sh block.
//   - It writes a go block to the last file that the prose names. A block without
//     a package clause is an excerpt, which that file must contain.
//   - It compares a text block with the output of the command just before it. After
//     `go run`, or after prose, the block shows the next lines of the app's log.
type reader struct {
	*terminal
	binary string
	app    *runningApp
	last   *result // of the latest command, until it has been checked
}

type result struct {
	words  []string
	output string
	err    error
}

func (r *reader) follow(b block) {
	if r.last != nil && b.language == "text" && strings.TrimSpace(b.prose) == "" {
		r.requireLastPrinted(b.text)
		return
	}
	r.requireLastSucceeded()
	if strings.Contains(b.prose, "Ctrl-C") {
		r.app.interrupt()
	}
	switch b.language {
	case "sh":
		r.runAll(b.text)
	case "go":
		r.writeOrFind(b)
	case "text":
		r.app.awaitLines(b.text)
	default:
		r.t.Fatalf("line %d: the test does not know what to do with a %q block", b.line, b.language)
	}
}

func (r *reader) runAll(script string) {
	for _, words := range r.commands(script) {
		r.requireLastSucceeded()
		if len(words) >= 3 && slices.Equal(words[:3], []string{"go", "run", "."}) {
			r.start(words[3:])
		} else {
			r.last = r.runOne(words)
		}
	}
}

func (r *reader) start(args []string) {
	if r.app != nil {
		require.True(r.t, r.app.hasEnded(), "the page starts the app again before it says to press Ctrl-C")
		r.app.requireAllShown()
	}
	r.binary = build(r.t, r.dir)
	r.app = startApp(r.t, r.binary, r.dir, args)
}

func (r *reader) runOne(words []string) *result {
	if words[0] == "plugbus" && words[1] != "init" && words[1] != "new" {
		// The console has a free port, and not the one at which the command looks by default.
		r.env = append(r.env, "PLUGBUS_CONSOLE="+r.app.console())
	}
	output, err := r.try(words)
	return &result{words, output, err}
}

var goFileName = regexp.MustCompile("`([\\w/]+\\.go)`")

func (r *reader) writeOrFind(b block) {
	names := goFileName.FindAllStringSubmatch(b.prose, -1)
	require.NotEmpty(r.t, names, "line %d: the page names no file for this code", b.line)
	name := names[len(names)-1][1]
	if strings.HasPrefix(b.text, "package ") {
		write(r.t, r.dir, name, b.text)
	} else {
		require.Contains(r.t, read(r.t, r.dir, name), b.text)
	}
}

func (r *reader) requireLastSucceeded() {
	if r.last != nil {
		require.NoError(r.t, r.last.err, "%v\n%s", r.last.words, r.last.output)
	}
	r.last = nil
}

// requireLastPrinted asks the console again while it differs from the page, since a
// handler logs before the bus has stored its outcome.
func (r *reader) requireLastPrinted(shown string) {
	got := r.last
	r.last = nil
	onlyReads := slices.Contains([]string{"plugbus status", "plugbus timers", "plugbus dead list"}, strings.Join(got.words, " "))
	want := steadyLines(shown)
	for end := time.Now().Add(patience); onlyReads && !slices.Equal(want, steadyLines(got.output)) && time.Now().Before(end); {
		time.Sleep(pollInterval)
		got = r.runOne(got.words)
	}
	require.Equal(r.t, want, steadyLines(got.output))
	require.Equal(r.t, strings.Contains(shown, "plugbus: error:"), got.err != nil, "%v: %v", got.words, got.err)
}

// varying matches what differs from run to run.
var varying = regexp.MustCompile(strings.Join([]string{
	`\d{4}[/-]\d\d[/-]\d\d \d\d:\d\d:\d\d`,      // a time
	`\b[\d.]+m?s\b|\(cached\)`,                  // a duration
	`[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}`, // an event's ID
	`\bevent=\S+`,      // the same in the log, where the page leaves it out
	`\bcalle[er]=\S+`,  // the compiler's name for a closure, likewise
	`127\.0\.0\.1:\d+`, // a port
}, "|"))

// steadyLines splits output into lines, without what varies or only aligns columns.
func steadyLines(output string) (lines []string) {
	for line := range strings.Lines(output) {
		lines = append(lines, strings.Join(strings.Fields(varying.ReplaceAllString(line, "…")), " "))
	}
	return lines
}
