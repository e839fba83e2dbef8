package scaffold_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// terminal runs every command of a recipe in the docs. It has no shell and no
// program but go and plugbus, so a recipe that passes needs none on any system.
type terminal struct {
	t        *testing.T
	dir, bin string
	env      []string
}

func newTerminal(t *testing.T, dir string) *terminal {
	// The module cache is the first proxy, so only what it lacks needs the network.
	cache := filepath.ToSlash(strings.TrimSpace(runGo(t, ".", "env", "GOMODCACHE")))
	usual, err := exec.Command("go", "env", "GOPROXY").Output()
	require.NoError(t, err)
	proxy := "file:///" + strings.TrimPrefix(cache, "/") + "/cache/download," + strings.TrimSpace(string(usual))
	bin := t.TempDir()
	return &terminal{t: t, dir: dir, bin: bin, env: append(os.Environ(), "GOPROXY="+proxy, "GOWORK=off", "GOBIN="+bin)}
}

// run returns what the commands printed.
func (u *terminal) run(script string) (output string) {
	u.t.Helper()
	for _, words := range u.commands(script) {
		out, err := u.try(words)
		require.NoError(u.t, err, "%s\n%s", strings.Join(words, " "), out)
		output += out
	}
	return output
}

// commands returns the words of each command in the script.
func (u *terminal) commands(script string) (all [][]string) {
	// The reader puts in a path of their own, and the test must not count on a port being free.
	fillIn := strings.NewReplacer("/path/to/plugbus", checkout(u.t), ":8081", ":0")
	for line := range strings.Lines(script) {
		line, _, _ = strings.Cut(line, "#")
		for command := range strings.SplitSeq(line, "&&") {
			words := strings.Fields(command)
			for i := range words {
				words[i] = fillIn.Replace(words[i])
			}
			all = append(all, words)
		}
	}
	return all
}

// try runs one command, and returns what it printed and whether it failed.
func (u *terminal) try(words []string) (string, error) {
	t := u.t
	t.Helper()
	program, args := words[0], words[1:]
	switch {
	case program == "mkdir":
		return "", os.Mkdir(filepath.Join(u.dir, args[0]), 0o777)
	case program == "cd":
		u.dir = filepath.Join(u.dir, args[0])
		return "", nil
	case program == "plugbus":
		program = filepath.Join(u.bin, program)
	case program != "go":
		t.Fatalf("the docs need %s, which not every system has", program)
	case args[0] == "run":
		// Killing `go run` would leave the app running, so this takes its two steps apart.
		require.Equal(t, ".", args[1])
		started := func(log string) bool { return strings.Contains(log, "welcome got an event") }
		return runUntil(t, build(t, u.dir), u.dir, started, args[2:]...), nil
	case slices.Equal(args[:2], []string{"mod", "init"}):
		// With the checkout's checksums, the go command need not ask the checksum database.
		write(t, u.dir, "go.sum", read(t, checkout(t), "go.sum"))
	}
	command := exec.CommandContext(t.Context(), program, args...)
	command.Dir, command.Env = u.dir, u.env
	out, err := command.CombinedOutput()
	return string(out), err
}
