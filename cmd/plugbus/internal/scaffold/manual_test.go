package scaffold_test

import (
	"net/http"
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

func TestManualLeadsFromAnEmptyFolderToAShopThatTakesOrders(t *testing.T) {
	t.Parallel()
	user := newTerminal(t, t.TempDir())
	require.Contains(t, user.run(manual(t, "README.md", "Use it in your own app", "sh")), "welcome got an event")

	user.run(manual(t, "docs/reference/tools.md", "plugbus new", "sh"))
	out := user.run(manual(t, "docs/reference/tools.md", "plugbus copy", "sh"))
	require.Regexp(t, `ok\s+example.com/myapp/modules/shipping\s`, out)
	require.Regexp(t, `ok\s+example.com/myapp/modules/referrals\s`, out)
	for _, unneeded := range []string{"pgx", "smtp", "nats"} {
		require.NotContains(t, read(t, user.dir, "go.mod"), unneeded)
	}

	write(t, user.dir, "api.go", read(t, "testdata", "api.go")) // as shown in docs/reference/tools.md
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
