package main

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

const realPage = "../../docs/performance.md"

func TestMain(m *testing.M) {
	if slices.Contains(os.Args, "--replica") || slices.Contains(os.Args, "--app") {
		main()
		return
	}
	m.Run()
}

func TestEverySectionRunsAndHasItsPlaceInThePage(t *testing.T) {
	for _, s := range sections() {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			require.NoError(t, checkPage(realPage, []string{s.name}))
			if slices.Contains([]string{"postgres", "writing", "timers", "lookups", "modules", "shop"}, s.name) {
				testenv.PostgresURL(t) // skips if there is no server to be had
			}
			if s.name == "shop" {
				testenv.ReleasedShop(t).Kill() // skips without git's history
			}
			var out strings.Builder
			require.NoError(t, command(t.Context(), []string{"--sections", s.name, "--rounds=1", "--scale=0.002"}, &out))
			require.Regexp(t, `\n\| [^|]+\| -?[0-9]`, out.String(), "a row with a figure")
			require.NotRegexp(t, "NaN|Inf", out.String())
		})
	}
}

func TestRowsAndPeersCanBeChosen(t *testing.T) {
	var out strings.Builder
	require.NoError(t, command(t.Context(), strings.Fields("-s throughput -r sparse -p plugbus|channels -n 1 --scale 0.002"), &out))
	require.Regexp(t, `100 sparse topics +\| [0-9,.]+ +\| [0-9,.]+ +(\| – +){4}\|\n`, out.String())
	require.NotContains(t, out.String(), "1 x 3")
}

func TestAnAppsStatementsAndRequestsReachTheTable(t *testing.T) {
	var out strings.Builder
	require.NoError(t, command(t.Context(), strings.Fields("-s modules -p SQLite|JetStream -n 1 --scale 0.05"), &out))
	const positive = ` +\| [1-9][0-9,.]*`
	require.Regexp(t, `Restart: statements(`+positive+`){4} +\|\n`, out.String())
	require.Regexp(t, `Busy: transactions/s(`+positive+`){2} `, out.String())
	require.Regexp(t, `Busy: requests/s( +\| –){2}(`+positive+`){2} +\|\n`, out.String())
	require.NotContains(t, out.String(), "PostgreSQL")
}

func TestEveryGoalOfWritingIsJudged(t *testing.T) {
	testenv.PostgresURL(t) // skips if there is no server to be had
	var out strings.Builder
	require.NoError(t, command(t.Context(), strings.Fields("-s writing -n 1 --scale 0.002"), &out))
	_, goals, found := strings.Cut(out.String(), "Speed of")
	require.True(t, found)
	require.NotContains(t, goals, blank)
	require.Regexp(t, `through the proxy took [0-9.]+ ms`, goals)
}

func TestWriteChangesOnlyTheChosenTables(t *testing.T) {
	const before = "prose\n<!-- bench:stuck -->\nkept\n<!-- /bench:stuck -->\n<!-- bench:allocations -->"
	const after = "<!-- /bench:allocations -->\nmore prose\n"
	page := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(page, []byte(before+"stale"+after), 0o644))

	var out strings.Builder
	require.ErrorContains(t, command(t.Context(), []string{"--write", "--page", page, "-s", "allocations,idle"}, &out), "<!-- bench:idle -->")
	require.ErrorContains(t, command(t.Context(), []string{"--write", "--page", page, "--scale=0.1"}, &out), "full size")
	require.Empty(t, out.String())

	require.NoError(t, command(t.Context(), []string{"--write", "--page", page, "-s", "allocations", "-n", "1"}, &out))
	_, printed, _ := strings.Cut(out.String(), "\n")
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	require.Equal(t, before+"\n"+printed+after, string(text))
	require.Contains(t, printed, "For each publish")
}

func TestTheChartIsWrittenBesideThePage(t *testing.T) {
	page := filepath.Join(t.TempDir(), "page.md")
	require.NoError(t, os.WriteFile(page, []byte("<!-- bench:x --><!-- /bench:x -->"), 0o644))
	chart, err := barChart("Speed", []string{"plugbus", "channels"}, []barGroup{{"1 x 3", []float64{2, 1}}})
	require.NoError(t, err)
	require.NoError(t, rewritePage(page, "x", "", chart))
	svg, err := os.ReadFile(filepath.Join(filepath.Dir(page), chartFile))
	require.NoError(t, err)
	require.Regexp(t, `(?s)^<svg.*>channels<`, string(svg))
}

func TestFiguresAndVerdictsAreComputed(t *testing.T) {
	require.Equal(t, "2,000 ±25%", sample{2400, 1400, 2000}.String())
	require.Equal(t, "15.0 ±33%", sample{20, 10}.String())
	require.Equal(t, "1.50× (goal ≥ 1.5×: met)", atLeast(1.5, 1.5, "×"))
	require.Equal(t, "1.49× (goal ≥ 1.5×: **missed**)", atLeast(1.49, 1.5, "×"))
	require.Equal(t, "9.00 ms (goal ≤ 10 ms: met)", atMost(9, 10, " ms"))
	require.Equal(t, "11.0 ms (goal ≤ 10 ms: **missed**)", atMost(11, 10, " ms"))
	require.Equal(t, blank, atMost(math.NaN(), 1, "×"))
}
