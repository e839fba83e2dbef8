package scaffold_test

import (
	"io"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// manual returns the first block of code in that language after a heading in the docs.
func manual(t *testing.T, page, heading, language string) string {
	t.Helper()
	text := strings.ReplaceAll(read(t, checkout(t), "docs/"+page), "\r\n", "\n")
	block := regexp.MustCompile("(?s)# " + heading + "\n.*?```" + language + "\n(.*?)```").FindStringSubmatch(text)
	require.NotNil(t, block, "docs/%s has no %s under %q", page, language, heading)
	return block[1]
}

func TestStarterMadeDurableByTheManualHasAGraphAndAConsole(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "store.go", manual(t, "tools.md", "Make it durable", "go"))
	binary := build(t, dir)

	graph, err := exec.Command(binary, "--graph", "dot").Output()
	require.NoError(t, err)
	require.Contains(t, string(graph), `label="welcome"`)

	runUntil(t, binary, dir, func(log string) bool { return strings.Contains(log, "--console takes 127.0.0.1:PORT") }, "--console", "8081")

	log := runUntil(t, binary, dir, func(log string) bool { return strings.Contains(log, "got an event") }, "--console", "127.0.0.1:0")
	address := regexp.MustCompile(`http://\S+`).FindString(log)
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

func TestShopModulesCopiedByTheManualPassTheirTests(t *testing.T) {
	t.Parallel()
	if _, err := exec.LookPath("perl"); err != nil {
		t.Skip("the manual's commands need perl")
	}
	dir := newApp(t)
	script := manual(t, "modules.md", "Copy one into your app", "sh")
	// The app has all the requirements already, and no network.
	script = strings.NewReplacer("/path/to/plugbus", `"$1"`, "go mod tidy", "").Replace(script)
	command := exec.Command("sh", "-ec", script, "sh", checkout(t))
	command.Dir = dir
	out, err := command.CombinedOutput()
	require.NoError(t, err, "%s", out)

	require.Contains(t, runGo(t, dir, "test", "-vet=off", "-v", "./modules/shipping"), "--- PASS: TestPlacedOrderShips")
}
