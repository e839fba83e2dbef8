package topologytest_test

import (
	"context"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/topology/topologytest"
)

// An app's own flag of this name must not clash.
var _ = flag.Bool("update", false, "unused")

// report stands in for the test that a check fails.
type report struct {
	testing.TB
	errors, logs []string
}

func (*report) Helper() {}
func (r *report) Errorf(format string, args ...any) {
	r.errors = append(r.errors, fmt.Sprintf(format, args...))
}
func (r *report) Logf(format string, args ...any) {
	r.logs = append(r.logs, fmt.Sprintf(format, args...))
}

func (r *report) requireOneError(t *testing.T, parts ...string) {
	t.Helper()
	require.Len(t, r.errors, 1)
	for _, part := range parts {
		require.Contains(t, r.errors[0], part)
	}
}

type order struct {
	ID string `json:"id"`
}

func handle[T any](struct{}, context.Context, bus.Event[T]) error { return nil }

func shop[T any](name string, formerNames ...string) []*bus.Manifest {
	topic := bus.NewTopic[T](name).FormerlyNamed(formerNames...)
	return []*bus.Manifest{
		bus.NewManifest("commerce", bus.Publishes(topic)),
		bus.NewManifest("shipping", bus.Subscribes(topic, handle[T], bus.Optional())),
		bus.NewManifest("audit", bus.SubscribesAll(handle[any])),
		bus.NewManifest("bystander"),
	}
}

func check(dir string, modules []*bus.Manifest) *report {
	r := &report{}
	topologytest.Contracts(r, dir, modules)
	return r
}

func record(t *testing.T, dir string, modules []*bus.Manifest) *report {
	require.NoError(t, flag.Set("plugbus.update", "true"))
	defer func() { require.NoError(t, flag.Set("plugbus.update", "false")) }()
	return check(dir, modules)
}

func recorded(t *testing.T) string {
	dir := filepath.Join(t.TempDir(), "testdata", "contracts")
	require.Equal(t, &report{}, record(t, dir, shop[order]("placed")))
	return dir
}

func TestContractsFailUntilRecorded(t *testing.T) {
	check(filepath.Join(t.TempDir(), "absent"), shop[order]("placed")).requireOneError(t, "-plugbus.update")
	require.Equal(t, &report{}, check(recorded(t), shop[order]("placed")))
}

func TestBrokenContractNamesFieldAndModules(t *testing.T) {
	dir := recorded(t)
	const modules = "modules audit, commerce, shipping:"
	check(dir, shop[struct{ OrderID string }]("placed")).requireOneError(t, "placed.schema.json", `field "id" was removed or renamed`, modules)
	check(dir, shop[order]("ordered")).requireOneError(t, `FormerlyNamed("placed")`, modules)
	check(dir, nil).requireOneError(t, "topic was removed", modules)
	check(dir, shop[order]("placed")[1:]).requireOneError(t, "no module publishes", modules)
	check(dir, shop[int]("ordered", "placed")).requireOneError(t, "the payload changed from object to integer")
	check(dir, shop[struct{ Done chan int }]("placed")).requireOneError(t, `topic "placed"`, `field "Done"`)
}

func TestAdditionsPassWithAHint(t *testing.T) {
	type grown struct {
		order
		Note string
	}
	r := check(recorded(t), append(shop[grown]("placed"), shop[int]("counted")...))
	require.Empty(t, r.errors)
	require.Len(t, r.logs, 2)
}

func TestFormerNameMustStay(t *testing.T) {
	dir := recorded(t)
	require.Empty(t, check(dir, shop[order]("ordered", "placed")).errors)
	require.Empty(t, record(t, dir, shop[order]("ordered", "placed")).errors)
	check(dir, shop[order]("ordered")).requireOneError(t, `no longer has FormerlyNamed("placed")`)
}

func TestUpdateRemovesOnlyItsOwnFiles(t *testing.T) {
	dir := recorded(t)
	require.NoError(t, os.WriteFile(filepath.Join(dir, "notes.json"), []byte("mine"), 0o666))
	modules := append(shop[int]("Paid"), shop[string]("paid")...)
	require.Empty(t, recordBreaking(t, dir, modules, "placed").errors)
	require.Equal(t, &report{}, check(dir, modules))
	recordBreaking(t, dir, shop[int]("../up"), "Paid,paid").requireOneError(t, "not a valid topic name")

	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	var names []string
	for _, entry := range entries {
		names = append(names, entry.Name())
	}
	require.Equal(t, []string{"notes.json", "paid+.schema.json", "paid.schema.json"}, names)
}

func TestGoldenFilesAsEditorsSaveThem(t *testing.T) {
	dir := recorded(t)
	file := filepath.Join(dir, "placed.schema.json")
	data, err := os.ReadFile(file)
	require.NoError(t, err)
	require.NoError(t, os.WriteFile(file, []byte("\uFEFF"+strings.ReplaceAll(string(data), "\n", "\r\n")), 0o666))
	require.Equal(t, &report{}, check(dir, shop[order]("placed")))
	check(dir, shop[struct{}]("placed")).requireOneError(t, `field "id"`)

	for _, damaged := range []string{"", "<<<<<<< HEAD\n" + string(data), "{}", "true"} {
		require.NoError(t, os.WriteFile(file, []byte(damaged), 0o666))
		check(dir, shop[order]("placed")).requireOneError(t, file, "is not a contract")
	}
}
