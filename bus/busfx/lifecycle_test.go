package busfx_test

import (
	"context"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
)

// journal records steps in the order that they happen.
type journal struct {
	mu    sync.Mutex
	steps []string
}

func (j *journal) add(step string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.steps = append(j.steps, step)
}

// hook takes a second to start, which gives an early delivery its chance.
func (j *journal) hook(name string) fx.Hook {
	return fx.StartStopHook(func() { time.Sleep(time.Second); j.add("start " + name) }, func() { j.add("stop " + name) })
}

// sink takes three seconds for an event.
func (j *journal) sink() busfx.Module {
	return sinkModule(fx.Provide(func(lc fx.Lifecycle) ponger {
		lc.Append(j.hook("sink"))
		return func(ctx context.Context, _ bus.Event[ping]) error {
			j.add("handling")
			select {
			case <-time.After(3 * time.Second):
				j.add("handled")
			case <-ctx.Done():
			}
			return ctx.Err()
		}
	}))
}

// newSource publishes in its OnStart.
func (j *journal) newSource(lc fx.Lifecycle, p *bus.Publisher[ping]) *source {
	lc.Append(fx.StartHook(func(ctx context.Context) error { return p.Publish(ctx, 1) }))
	lc.Append(j.hook("source"))
	return &source{p}
}

func TestDeliveryFallsBetweenAllModulesHooks(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var j journal
		app := quietApp(busfx.Register(sourceModule(fx.Invoke(j.newSource)), j.sink()))
		require.NoError(t, app.Start(t.Context()))
		require.NoError(t, app.Stop(t.Context()))
		require.Equal(t, []string{"start source", "start sink", "handling", "handled", "stop sink", "stop source"}, j.steps)
	})
}

func TestModuleBuiltByALaterInvokeStillStartsFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var j journal
		app := quietApp(
			busfx.Register(sourceModule(fx.Provide(j.newSource)), j.sink()),
			fx.Invoke(func(lc fx.Lifecycle, _ *source) { lc.Append(j.hook("server")) }),
		)
		require.NoError(t, app.Start(t.Context()))
		require.NoError(t, app.Stop(t.Context()))
		require.Equal(t, []string{
			"start sink", "start source", "handling", "start server",
			"stop server", "handled", "stop source", "stop sink",
		}, j.steps)
	})
}

func TestAServerInAnFxModuleStopsBeforeTheDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var j journal
		app := quietApp(
			busfx.Register(sourceModule(fx.Invoke(j.newSource)), j.sink()),
			fx.Module("http", fx.Invoke(func(lc fx.Lifecycle) { lc.Append(j.hook("server")) })),
		)
		require.NoError(t, app.Start(t.Context()))
		require.NoError(t, app.Stop(t.Context()))
		require.Equal(t, []string{
			"start source", "start sink", "handling", "start server",
			"stop server", "handled", "stop sink", "stop source",
		}, j.steps)
	})
}

func TestHookAppendedDuringStartDoesNotStrandTheBus(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var j journal
		late := fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.StartHook(func() { lc.Append(fx.Hook{}) })) })
		app := quietApp(busfx.Register(sourceModule(late, fx.Invoke(j.newSource)), j.sink()))
		require.NoError(t, app.Start(t.Context()))
		require.NoError(t, app.Stop(t.Context()))
		require.Contains(t, j.steps, "handled")
	})
}

func TestWorkersOutliveTheStartContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var j journal
		var s *source
		app := quietApp(busfx.Register(sourceModule(fx.Provide(newSource)), j.sink()), fx.Populate(&s))
		ctx, cancel := context.WithTimeout(t.Context(), app.StartTimeout())
		defer cancel()
		require.NoError(t, app.Start(ctx))
		<-ctx.Done()
		require.NoError(t, s.Publish(t.Context(), 1))
		require.NoError(t, app.Stop(t.Context()))
		require.Contains(t, j.steps, "handled")
	})
}

func TestSlowDrainLeavesOtherHooksAFifthOfTheTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var j journal
		app := quietApp(busfx.Register(sourceModule(fx.Invoke(j.newSource)), j.sink()))
		require.NoError(t, app.Start(t.Context()))
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		began := time.Now()
		require.ErrorContains(t, app.Stop(ctx), `client "sink" has 1 undelivered and 1 running`)
		require.Equal(t, 800*time.Millisecond, time.Since(began))
		require.Equal(t, []string{"start source", "start sink", "handling", "stop sink", "stop source"}, j.steps)
	})
}

func TestFailedStartStopsTheBus(t *testing.T) {
	fail := fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.StartHook(func() error { return errBoom })) })
	t.Run("before it started", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var j journal
			var b *bus.Bus
			err := quietApp(busfx.Register(j.sink(), sourceModule(fx.Invoke(j.newSource), fail)), fx.Populate(&b)).Start(t.Context())
			require.ErrorIs(t, err, errBoom)
			require.ErrorContains(t, err, `client "sink" has 1 undelivered`)
			require.NotContains(t, j.steps, "handling")
			require.ErrorIs(t, b.Start(t.Context()), bus.ErrStopped)
		})
	})
	t.Run("after it started", func(t *testing.T) {
		synctest.Test(t, func(t *testing.T) {
			var j journal
			require.Equal(t, errBoom, quietApp(busfx.Register(sourceModule(fx.Invoke(j.newSource)), j.sink()), fail).Start(t.Context()))
			require.Equal(t, []string{"start source", "start sink", "handling", "handled", "stop sink", "stop source"}, j.steps)
		})
	})
}

func TestFailedNewStopsTheBusOfThatAppAlone(t *testing.T) {
	var failed *bus.Bus
	shared := busfx.Register(sourceModule())
	app := quietApp(shared)
	require.ErrorIs(t, quietApp(shared, fx.Populate(&failed), fx.Invoke(func() error { return errBoom })).Err(), errBoom)
	require.ErrorIs(t, failed.Start(t.Context()), bus.ErrStopped)
	require.NoError(t, app.Start(t.Context()))
	require.NoError(t, app.Stop(t.Context()))
}
