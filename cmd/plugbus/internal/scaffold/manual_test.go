package scaffold_test

import (
	"io"
	"net/http"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// manual returns the first block of code in that language after a heading in the docs.
func manual(t *testing.T, page, heading, language string) string {
	t.Helper()
	text := strings.ReplaceAll(read(t, checkout(t), page), "\r\n", "\n")
	block := regexp.MustCompile("(?s)# " + heading + "\n.*?```" + language + "\n(.*?)```").FindStringSubmatch(text)
	require.NotNil(t, block, "%s has no %s under %q", page, language, heading)
	return block[1]
}

func TestStarterMadeDurableByTheManualHasAGraphAndAConsole(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "store.go", manual(t, "docs/tools.md", "Make it durable", "go"))
	newTerminal(t, dir).run("go mod tidy")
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

func TestManualLeadsFromAnEmptyFolderToAShopThatTakesOrders(t *testing.T) {
	t.Parallel()
	user := newTerminal(t, t.TempDir())
	require.Contains(t, user.run(manual(t, "README.md", "Use it in your own app", "sh")), "welcome got an event")

	user.dir = t.TempDir()
	require.Contains(t, user.run(manual(t, "docs/tools.md", "Start an app", "sh")), "serving the console")
	user.run(manual(t, "docs/tools.md", "Add a module", "sh"))
	out := user.run(manual(t, "docs/modules.md", "Copy one into your app", "sh"))
	require.Regexp(t, `ok\s+example.com/myapp/modules/shipping\s`, out)
	require.Regexp(t, `ok\s+example.com/myapp/modules/referrals\s`, out)
	for _, unneeded := range []string{"pgx", "smtp", "nats"} {
		require.NotContains(t, read(t, user.dir, "go.mod"), unneeded)
	}

	write(t, user.dir, "api.go", manual(t, "docs/modules.md", "Serve its routes", "go"))
	write(t, user.dir, "main.go", strings.Replace(read(t, user.dir, "main.go"), "\t).Run()", `apiAt("127.0.0.1:0")).Run()`, 1))
	// The app from the manual's last command is still running, and has the database in its own folder.
	log := runUntil(t, build(t, user.dir), t.TempDir(), func(log string) bool { return strings.Contains(log, "serving the API") })
	order := strings.NewReader(`{"email":"ada@example.com","items":[{"sku":"mug","quantity":2}]}`)
	response, err := http.Post(regexp.MustCompile(`http://\S+`).FindString(log)+"/shops/mugshop/orders", "application/json", order)
	require.NoError(t, err)
	require.NoError(t, response.Body.Close())
	require.Equal(t, http.StatusCreated, response.StatusCode)

	// The other modules join those that are there, and their tests compile.
	user.run("plugbus copy notification\nplugbus copy analytics\ngo mod tidy\ngo vet ./modules/...")
	require.FileExists(t, filepath.Join(user.dir, "modules/analytics/service_test.go"))
}

func TestPublicPackageNamedInTheStarterReachesItsTestAndItsGraph(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "modules/accounts/accountsapi/api.go", "package accountsapi\n\nfunc Count() int { return 1 }\n")
	write(t, dir, "modules/welcome/count.go", "package welcome\n\nimport \"example.com/mine/modules/accounts/accountsapi\"\n\nvar _ = accountsapi.Count()\n")
	write(t, dir, "app/modules.go", strings.Replace(read(t, dir, "app/modules.go"), "[]string{}", `[]string{"*api"}`, 1))

	require.Contains(t, runGo(t, dir, "test", "-vet=off", "-v", "./app"), "--- PASS: TestBoundaries")
	require.Contains(t, runGo(t, dir, "run", ".", "--graph", "mermaid"), "m1 -.->|calls| m0")
}
