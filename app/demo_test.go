package app_test

import (
	"context"
	"io"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/app"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestDemoTellsWhatEachModuleDidInThisRun(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db string) {
		var out strings.Builder
		for range 2 {
			out.Reset()
			require.NoError(t, app.Demo(t.Context(), app.Config{Modules: app.Modules, DB: db}, app.DemoOptions{Orders: 3, Out: &out}))
		}

		id := map[bool]string{true: "1", false: "4"}[db == ""]
		require.Regexp(t, `(?s)^order mugshop/`+id+`
 commerce published order-placed
 -> analytics counted it as placed
.* -> notification wrote to ada@example.com: Order `+id+` is confirmed
.* -> shipping made parcel [-0-9a-f]{36}
.* shipping published order-shipped
 -> analytics counted it as shipped
.* -> notification wrote to ada@example.com: Order `+id+` has shipped
.*
placed 3, shipped 3, emails 6
$`, regexp.MustCompile(` +`).ReplaceAllString(regexp.MustCompile(`.*handled it\n`).ReplaceAllString(out.String(), ""), " "))
	})
}

func TestLargeDemoShowsProgress(t *testing.T) {
	t.Parallel()
	var out, progress strings.Builder

	require.NoError(t, app.Demo(t.Context(), app.Config{Modules: app.Modules}, app.DemoOptions{Orders: 21, Out: &out, Progress: &progress}))

	require.Contains(t, progress.String(), "/21)")
	require.NotContains(t, out.String(), "published")
}

func TestDemoFailsIfEmailsDo(t *testing.T) {
	t.Parallel()
	mail := testenv.SMTP(t)
	mail.Stop()
	var out strings.Builder

	err := app.Demo(t.Context(), app.Config{Modules: app.Modules, SMTP: mail.Addr}, app.DemoOptions{Orders: 1, Out: &out})

	require.ErrorContains(t, err, "2 emails are missing")
	require.Contains(t, out.String(), "failed: sending the confirmation email")
	require.Contains(t, out.String(), "placed 1, shipped 1, emails 0")
}

func TestDemoRefusesToWaitForAPausedModule(t *testing.T) {
	t.Parallel()
	db := filepath.Join(t.TempDir(), "shop.db")
	t.Run("an earlier run", func(t *testing.T) {
		require.NoError(t, serve(t, app.Config{DB: db}, app.ServeOptions{}).bus.Pause(t.Context(), "shipping"))
	})
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()

	err := app.Demo(ctx, app.Config{Modules: app.Modules, DB: db}, app.DemoOptions{Orders: 1, Out: io.Discard})

	require.ErrorContains(t, err, "shipping is paused")
}
