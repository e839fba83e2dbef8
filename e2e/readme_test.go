package e2e_test

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/require"
)

const readmeTestHeader = `package reviews

import (
	"testing"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
	"github.com/stretchr/testify/require"
)
`

func TestTheReadmesModuleCompilesAndPassesItsTest(t *testing.T) {
	t.Parallel()
	readme, err := os.ReadFile("../README.md")
	require.NoError(t, err)
	blocks := regexp.MustCompile("(?s)```go\r?\n(.*?)```").FindAllStringSubmatch(string(readme), -1)
	require.Len(t, blocks, 2, "the module and its test")

	// An overlay makes the blocks a package of this module without writing to the checkout.
	dir := t.TempDir()
	write := func(name string, content []byte) string {
		path := filepath.Join(dir, name)
		require.NoError(t, os.WriteFile(path, content, 0o600))
		return path
	}
	overlay, err := json.Marshal(map[string]map[string]string{"Replace": {
		"reviews/module.go":      write("module.go", []byte(blocks[0][1])),
		"reviews/module_test.go": write("module_test.go", []byte(readmeTestHeader+blocks[1][1])),
	}})
	require.NoError(t, err)
	binary := filepath.Join(dir, "reviews.exe")
	out, err := exec.Command("go", "test", "-c", "-vet=off", "-overlay", write("overlay.json", overlay), "-o", binary, "./reviews").CombinedOutput()
	require.NoError(t, err, "%s", out)

	out, err = exec.Command(binary, "-test.v").CombinedOutput()
	require.NoError(t, err, "%s", out)
	require.Contains(t, string(out), "--- PASS")
}
