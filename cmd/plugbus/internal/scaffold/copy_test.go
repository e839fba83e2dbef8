package scaffold_test

import (
	"io"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/cmd/plugbus/internal/scaffold"
)

func TestCopyGivesTheStarterTheManualsDurableStore(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "store.go", strings.ReplaceAll(read(t, dir, "store.go"), "\n", "\r\n"))
	require.NoError(t, scaffold.Copy(io.Discard, dir, `modules\Commerce\`))
	require.Equal(t, manual(t, "docs/tutorial.md", "5. Make it durable", "go"), read(t, dir, "store.go"))
	require.NotContains(t, snapshot(t, dir), "modules/shipping")
}

func TestCopyKeepsWhatTheUserHasChanged(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	require.NoError(t, scaffold.Copy(io.Discard, dir, "commerce"))
	changed := []string{"store.go", "modules/commerce/service.go", "internal/shop/web/page.go"}
	for _, name := range changed {
		write(t, dir, name, "package mine\n")
	}

	var out strings.Builder
	require.NoError(t, scaffold.Copy(&out, dir, "shipping"))

	for _, name := range changed {
		require.Equal(t, "package mine\n", read(t, dir, name))
	}
	require.Contains(t, out.String(), "provide a *sql.DB")
	require.Contains(t, read(t, dir, "app/modules.go"), "\twelcome.Module,\n\tcommerce.Module,\n\tshipping.Module,\n}")
}

func TestFailedCopyWritesNothing(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ module, file, content, want string }{
		{"shiping", "notes.txt", "", `did you mean "shipping"?`},
		{"..", "notes.txt", "", "its modules are analytics, commerce"},
		{"shipping", "modules/shipping/mine.go", "package shipping", "modules/shipping already exists"},
		{"shipping", "modules/commerce/mine.go", "package commerce", "modules/commerce/commerceevents, which your modules/commerce lacks"},
		{"shipping", "modules/sales/module.go", "package sales\nvar M = bus.NewManifest(\"commerce\")", "modules/sales"},
		{"shipping", "go.mod", "module example.com/mine\n", "go mod tidy"},
		{"shipping", "app/modules.go.new", "in the way once store.go is replaced", "modules.go.new"},
	} {
		dir := newApp(t)
		write(t, dir, c.file, c.content)
		before := snapshot(t, dir)
		var out strings.Builder
		require.ErrorContains(t, scaffold.Copy(&out, dir, c.module), c.want)
		require.Empty(t, out.String())
		require.Equal(t, before, snapshot(t, dir))
	}
}
