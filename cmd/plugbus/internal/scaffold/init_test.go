package scaffold_test

import (
	"bytes"
	"io"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/cmd/plugbus/internal/scaffold"
)

func TestInitSaysHowToGetTheLibrary(t *testing.T) {
	for goMod, lacksIt := range map[string]bool{
		"module mine\n": true,
		"module mine\r\n\r\nreplace " + library + " => ../plugbus\r\n": false,
		"module mine\nrequire " + library + " v1.0.0\n":                false,
	} {
		dir := t.TempDir()
		write(t, dir, "go.mod", goMod)
		var out bytes.Buffer
		require.NoError(t, scaffold.Init(&out, dir))
		require.Contains(t, out.String(), "go mod tidy")
		require.Equal(t, goMod, read(t, dir, "go.mod"))
		if lacksIt {
			require.Regexp(t, `go mod edit -replace .?`+library+`=/?\S`, out.String())
		} else {
			require.NotContains(t, out.String(), "-replace")
		}
	}
}

func TestFailedInitWritesNothing(t *testing.T) {
	for _, c := range []struct{ file, in, want string }{
		{"main.go", ".", "main.go already exists"},
		{"app/modules.go", ".", "plugbus new"},
		{"sub/notes.txt", "sub", "inside the Go module"},
		{"app/testdata/contracts/user-signed-up.schema.json", ".", "schema.json already exists"},
		{"modules/welcome", ".", "welcome"}, // a file in the way of the last folder
	} {
		dir := t.TempDir()
		write(t, dir, "go.mod", "module mine\n")
		write(t, dir, c.file, "mine")
		before := snapshot(t, dir)
		require.ErrorContains(t, scaffold.Init(io.Discard, filepath.Join(dir, c.in)), c.want)
		require.Equal(t, before, snapshot(t, dir))
	}
	require.ErrorContains(t, scaffold.Init(io.Discard, t.TempDir()), "go mod init")
}
