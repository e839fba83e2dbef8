package scaffold_test

import (
	"encoding/json"
	"net/http"
	"os/exec"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTxAndBatchModulesPassTheirTestsRunAndShowInTheGraphs(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "store.go", manual(t, "docs/tutorial.md", "5. Make it durable", "go"))
	write(t, dir, "modules/legacy/events/events.go", oddEvents)

	// These names are also those of the handlers' parameters and imports.
	out, err := addWith(dir, "db", "user-signed-up,invoiced,db", "db,sql,tx", "tx")
	require.NoError(t, err)
	require.NotContains(t, out, "go mod tidy")
	_, err = addWith(dir, "batch", "user-signed-up,invoiced,tx", "batch", "batch")
	require.NoError(t, err)

	require.Equal(t, 3, strings.Count(read(t, dir, "modules/db/module.go"), "bus.SubscribesTx("))
	require.Equal(t, 3, strings.Count(read(t, dir, "modules/batch/module.go"), "bus.SubscribesBatch("))
	out = runGo(t, dir, "test", "-v", "./...")
	for _, test := range []string{"TestBoundaries", "TestContracts", "TestHandlesDb", "TestHandlesTx", "TestPublishesSql"} {
		require.Contains(t, out, "--- PASS: "+test)
	}

	binary := build(t, dir)
	graph, err := exec.Command(binary, "--graph", "json").Output()
	require.NoError(t, err)
	require.Regexp(t, `"subscribers":\s*\[\s*"batch",\s*"db",\s*"welcome"`, string(graph))

	log := runUntil(t, binary, dir, func(log string) bool { return strings.Count(log, "got an event") == 3 }, "--console", "127.0.0.1:0")
	require.Contains(t, log, "db got an event topic=user-signed-up key=ada")
	require.Contains(t, log, "batch got an event topic=user-signed-up key=ada")
	response, err := http.Get(regexp.MustCompile(`http://\S+`).FindString(log) + "/api/status")
	require.NoError(t, err)
	defer response.Body.Close()
	type client struct {
		Name       string
		Subscribes []string
	}
	var status struct{ Clients []client }
	require.NoError(t, json.NewDecoder(response.Body).Decode(&status))
	require.Subset(t, status.Clients, []client{
		{"db", []string{"db", "legacy.billed", "user-signed-up"}},
		{"batch", []string{"legacy.billed", "tx", "user-signed-up"}},
	})
}

func TestWithoutADatabaseTxIsRefusedAndBatchRuns(t *testing.T) {
	t.Parallel()
	dir := newApp(t)
	write(t, dir, "main_test.go", "package main\n\nimport _ \"database/sql\"\n")
	before := snapshot(t, dir)

	_, err := addWith(dir, "ledger", "user-signed-up", "", "tx")
	require.ErrorContains(t, err, "Make it durable")
	_, err = addWith(dir, "ledger", "", "paid", "batch")
	require.ErrorContains(t, err, "add --subscribes")
	require.Equal(t, before, snapshot(t, dir))

	_, err = addWith(dir, "ledger", "user-signed-up", "", "batch")
	require.NoError(t, err)
	runUntil(t, build(t, dir), dir, func(log string) bool { return strings.Contains(log, "ledger got an event") })
}

func TestTxModuleAsksForATidyIfTheAppHasAnotherDriver(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	write(t, dir, "go.mod", "module example.com/mine\n")
	write(t, dir, "app/modules.go", "package app\n\nimport \"database/sql\"\n\nvar Modules = []busfx.Module{}\n")

	out, err := addWith(dir, "ledger", "paid", "paid", "tx")

	require.NoError(t, err)
	require.Contains(t, out, "go mod tidy\n  go test ./modules/ledger/...")
}
