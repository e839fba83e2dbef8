package scaffold_test

import (
	"bufio"
	"bytes"
	"context"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/cmd/plugbus/internal/scaffold"
)

const library = "github.com/plugbus/plugbus"

func checkout(t *testing.T) string {
	root, err := filepath.Abs("../../../..")
	require.NoError(t, err)
	return root
}

// newApp runs Init in a Go module that has this one's requirements, and so needs no network.
func newApp(t *testing.T) string {
	dir, root := t.TempDir(), checkout(t)
	goMod := strings.Replace(read(t, root, "go.mod"), "module "+library, "module example.com/mine", 1)
	write(t, dir, "go.mod", goMod+"\nrequire "+library+" v0.0.0\nreplace "+library+" => \""+filepath.ToSlash(root)+"\"\n")
	write(t, dir, "go.sum", read(t, root, "go.sum"))
	require.NoError(t, scaffold.Init(io.Discard, dir))
	return dir
}

func add(t *testing.T, dir, name, subscribes, publishes string) (string, error) {
	t.Helper()
	return addWith(dir, name, subscribes, publishes, "")
}

func addWith(dir, name, subscribes, publishes, handler string) (string, error) {
	var out bytes.Buffer
	list := func(topics string) []string { return strings.FieldsFunc(topics, func(r rune) bool { return r == ',' }) }
	err := scaffold.New(&out, dir, scaffold.Module{Name: name, Subscribes: list(subscribes), Publishes: list(publishes), Handler: handler})
	return out.String(), err
}

func mustAdd(t *testing.T, dir, name, subscribes, publishes string) string {
	t.Helper()
	out, err := add(t, dir, name, subscribes, publishes)
	require.NoError(t, err)
	return out
}

func runGo(t *testing.T, dir string, args ...string) string {
	t.Helper()
	command := exec.CommandContext(t.Context(), "go", args...)
	command.Dir, command.Env = dir, append(os.Environ(), "GOPROXY=off", "GOWORK=off")
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)
	return string(out)
}

func build(t *testing.T, dir string) (binary string) {
	t.Helper()
	binary = filepath.Join(t.TempDir(), "mine.exe")
	runGo(t, dir, "build", "-ldflags=-w", "-o", binary, ".")
	return binary
}

// runUntil starts the app, and returns its log once that is enough. The app runs until the test ends.
func runUntil(t *testing.T, binary, dir string, enough func(log string) bool, args ...string) (log string) {
	t.Helper()
	ctx, kill := context.WithTimeout(t.Context(), 2*time.Minute)
	app := exec.CommandContext(ctx, binary, args...)
	app.Dir = dir
	stderr, err := app.StderrPipe()
	require.NoError(t, err)
	require.NoError(t, app.Start())
	t.Cleanup(func() { kill(); _ = app.Wait() })
	for lines := bufio.NewScanner(stderr); !enough(log); log += lines.Text() + "\n" {
		require.True(t, lines.Scan(), "the app ended:\n%s", log)
	}
	return log
}

func read(t *testing.T, dir, name string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(dir, name))
	require.NoError(t, err)
	return string(data)
}

func write(t *testing.T, dir, name, content string) {
	t.Helper()
	path := filepath.Join(dir, name)
	require.NoError(t, os.MkdirAll(filepath.Dir(path), 0o777))
	require.NoError(t, os.WriteFile(path, []byte(content), 0o666))
}

// snapshot returns every file's content, and "" for each folder.
func snapshot(t *testing.T, dir string) map[string]string {
	all := map[string]string{}
	require.NoError(t, fs.WalkDir(os.DirFS(dir), ".", func(name string, entry fs.DirEntry, err error) error {
		if all[name] = ""; err == nil && !entry.IsDir() {
			all[name] = read(t, dir, name)
		}
		return err
	}))
	return all
}
