package busfx_test

import (
	"context"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	ownbus "github.com/plugbus/plugbus/bus/busfx/testdata/bus"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// durableOnly registers a module that a bus in memory refuses.
func durableOnly() fx.Option { return busfx.Register(sourceModule().Elsewhere()) }

func startAndStop(t *testing.T, app *fx.App) {
	t.Helper()
	require.NoError(t, app.Start(t.Context()))
	require.NoError(t, app.Stop(t.Context()))
}

func TestOptionsReachTheBusHoweverTheyAreGiven(t *testing.T) {
	for name, app := range map[string]func(bus.Options) fx.Option{
		"supplied": func(o bus.Options) fx.Option { return fx.Options(fx.Supply(o), durableOnly()) },
		"provided by another module": func(o bus.Options) fx.Option {
			return fx.Options(durableOnly(), fx.Module("store", fx.Provide(func() bus.Options { return o })))
		},
		"supplied and decorated": func(o bus.Options) fx.Option {
			return fx.Options(fx.Supply(bus.Options{}), fx.Decorate(func(bus.Options) bus.Options { return o }), durableOnly())
		},
		"replaced, with no provider": func(o bus.Options) fx.Option { return fx.Options(durableOnly(), fx.Replace(o)) },
		"decorated, with no provider": func(o bus.Options) fx.Option {
			return fx.Options(fx.Supply(o.Store), fx.Decorate(func(s bus.Store) bus.Options { return bus.Options{Store: s} }), durableOnly())
		},
		"private to the module around Register": func(o bus.Options) fx.Option {
			return fx.Module("events", fx.Supply(o, fx.Private), durableOnly())
		},
		"replaced in a module further out": func(o bus.Options) fx.Option {
			return fx.Module("outer", fx.Replace(o), fx.Module("inner", durableOnly()))
		},
	} {
		t.Run(name, func(t *testing.T) {
			store, err := sqlstore.Open(t.Context(), testenv.SQLite(t), sqlstore.Options{})
			require.NoError(t, err)
			startAndStop(t, quietApp(app(bus.Options{Store: store}), fx.NopLogger))
		})
	}
}

func TestReplacedOptionsDoNotOpenTheStoreThatTheyReplace(t *testing.T) {
	production := fx.Provide(
		func() (bus.Store, error) { return bus.Store{}, errBoom },
		func(s bus.Store) bus.Options { return bus.Options{Store: s} },
	)
	require.ErrorIs(t, quietApp(busfx.Register(), production).Err(), errBoom)
	startAndStop(t, quietApp(busfx.Register(), production, fx.Replace(bus.Options{})))
}

func TestOptionsReplacedByZeroMeanMemory(t *testing.T) {
	startAndStop(t, quietApp(busfx.Register(), fx.Supply(bus.Store{}), fx.Replace(bus.Options{})))
}

func TestOptionsThatCannotBeBuiltAreNotTakenForMemory(t *testing.T) {
	type params struct {
		fx.In
		Writer  io.Writer `optional:"true"`
		Members []int     `group:"none"`
		Reader  io.Reader `name:"config"`
	}
	options := fx.Provide(func(params) string { return "" }, func(string) bus.Options { return bus.Options{} })
	require.EqualError(t, quietApp(busfx.Register(), options).Err(),
		"busfx: the app's bus.Options cannot be built, as nothing provides io.Reader[name=config]; add an fx.Provide or fx.Supply for it")
	config := fx.Supply(fx.Annotate(&strings.Reader{}, fx.As(new(io.Reader)), fx.ResultTags(`name:"config"`)))
	require.NoError(t, quietApp(busfx.Register(), options, config).Err(), "zero options are fine")
}

func TestOptionsOutOfReachAreNotTakenForMemory(t *testing.T) {
	type named struct {
		fx.Out
		Options bus.Options `name:"bus"`
	}
	options := func(string) bus.Options { return bus.Options{} }
	amend := func(o bus.Options) bus.Options { return o }
	const inModule = `busfx: fx.Module "store" decorates or replaces bus.Options only for itself, so the bus would not get the change; move that`
	for name, c := range map[string]struct {
		app  fx.Option
		want string
	}{
		"private":            {fx.Module("store", fx.Supply(""), fx.Provide(options, fx.Private)), "fx.Private"},
		"supplied privately": {fx.Module("store", fx.Supply(bus.Options{}, fx.Private)), "fx.Private"},
		"private dependency": {fx.Options(fx.Module("db", fx.Supply("", fx.Private)), fx.Provide(options)), "fx.Private"},
		"named":              {fx.Supply(fx.Annotated{Name: "bus", Target: bus.Options{}}), "has a name"},
		"named in fx.Out":    {fx.Provide(func() named { return named{} }), "has a name"},
		"named and replaced": {fx.Replace(fx.Annotate(bus.Options{}, fx.ResultTags(`name:"bus"`))), "has a name"},
		"in a group":         {fx.Supply(fx.Annotate(bus.Options{}, fx.ResultTags(`group:"g"`))), "has a name or a group"},
		"member of a group": {fx.Provide(
			fx.Annotate(func(io.Reader) int { return 0 }, fx.ResultTags(`group:"g"`)),
			fx.Annotate(func([]int) bus.Options { return bus.Options{} }, fx.ParamTags(`group:"g"`)),
		), "value groups"},
		"nothing to decorate":          {fx.Decorate(amend), "which nothing provides; add fx.Supply(bus.Options{})"},
		"decorator lacks a dependency": {fx.Decorate(options), "missing type: string"},
		"replaced in a module":         {fx.Module("store", fx.Replace(bus.Options{})), inModule},
		"supplied, and decorated in a module": {
			fx.Options(fx.Supply(bus.Options{}), fx.Module("outer", fx.Module("store", fx.Decorate(amend)))), inModule,
		},
	} {
		t.Run(name, func(t *testing.T) {
			require.ErrorContains(t, quietApp(busfx.Register(), c.app).Err(), c.want)
			require.ErrorContains(t, quietApp(fx.Module("events", busfx.Register()), c.app, fx.NopLogger).Err(), c.want)
		})
	}
	require.ErrorContains(t, quietApp(busfx.Register(sourceModule(fx.Replace(bus.Options{})))).Err(), `fx.Module "source" decorates or replaces`)
}

func TestPartsOfTheOptionsAloneAreRefused(t *testing.T) {
	for name, stray := range map[string]any{
		"*bus.Options": &bus.Options{}, "bus.Store": bus.Store{}, "*bus.Store": &bus.Store{},
	} {
		t.Run(name, func(t *testing.T) {
			for _, given := range []fx.Option{
				fx.Supply(stray), fx.Replace(stray),
				fx.Supply(fx.Annotated{Name: "n", Target: stray}), fx.Module("store", fx.Supply(stray, fx.Private)),
			} {
				require.ErrorContains(t, quietApp(busfx.Register(), given).Err(), "busfx: the app provides a "+name+", but the bus reads only a bus.Options", given)
				require.NoError(t, quietApp(busfx.Register(), given, fx.Supply(bus.Options{})).Err(), given)
			}
		})
	}
}

func TestMiddlewareWithoutOptionsIsWarnedOf(t *testing.T) {
	for _, stray := range []any{bus.Middleware{}, []bus.Middleware{}} {
		log := defaultLog(t)
		startAndStop(t, fx.New(busfx.Register(), fx.Supply(stray)))
		require.Equal(t, 1, log.Count("runs without the app's bus.Middleware"))
	}
}

func TestAModuleThatProvidesMiddlewareCanBeTestedAlone(t *testing.T) {
	middleware := fx.Supply(fx.Annotated{Group: "middleware", Target: bus.Middleware{}})
	fake := bustest.Start(t, busfx.Register(sinkModule(middleware, fx.Provide(ignore))))
	require.NoError(t, bustest.Deliver(fake, pings, 1))
}

func TestAnAppMayHaveItsOwnPackageNamedBus(t *testing.T) {
	for name, own := range map[string]fx.Option{
		"supplied":    fx.Supply(ownbus.Options{}, &ownbus.Options{}, ownbus.Store{}, ownbus.Middleware{}),
		"provided":    fx.Provide(func() ownbus.Options { return ownbus.Options{} }),
		"unbuildable": fx.Provide(func(io.Reader) ownbus.Options { return ownbus.Options{} }),
		"named":       fx.Supply(fx.Annotated{Name: "night", Target: ownbus.Options{}}),
		"in a module": fx.Module("fleet", fx.Supply(ownbus.Options{}, fx.Private), fx.Replace(ownbus.Options{Seats: 40})),
	} {
		t.Run(name, func(t *testing.T) {
			startAndStop(t, quietApp(busfx.Register(), own))
			startAndStop(t, quietApp(busfx.Register(), own, fx.NopLogger))
			require.ErrorContains(t, quietApp(busfx.Register(), own, fx.Supply(bus.Store{})).Err(), "the app provides a bus.Store")
		})
	}
}

// defaultLog captures slog's default logger until the test ends.
func defaultLog(t *testing.T) *testenv.Log {
	var log testenv.Log
	before := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	t.Cleanup(func() { slog.SetDefault(before) })
	return &log
}

func TestALoggerReplacedWithNoProviderGetsTheBusLog(t *testing.T) {
	core, logs := observer.New(zap.WarnLevel)
	startAndStop(t, fx.New(fx.Replace(zap.New(core)), busfx.Register(
		sourceModule(fx.Invoke(func(p *bus.Publisher[ping]) error { return p.Publish(t.Context(), 1) })),
		sinkModule(fx.Supply(ponger(func(context.Context, bus.Event[ping]) error { return bus.Permanent(errBoom) }))),
	)))
	require.Equal(t, 1, logs.Len())
	require.Equal(t, "boom", logs.All()[0].ContextMap()["error"])
}

func TestALoggerOutOfReachIsWarnedOf(t *testing.T) {
	for name, logger := range map[string]fx.Option{
		"private":     fx.Module("audit", fx.Supply(zap.NewNop(), fx.Private)),
		"named":       fx.Supply(fx.Annotated{Name: "audit", Target: zap.NewNop()}),
		"unbuildable": fx.Provide(func(io.Writer) *zap.Logger { return zap.NewNop() }),
	} {
		t.Run(name, func(t *testing.T) {
			log := defaultLog(t)
			startAndStop(t, fx.New(busfx.Register()))
			startAndStop(t, fx.New(busfx.Register(), logger, fx.Supply(bus.Options{Logger: slog.Default()})))
			require.Empty(t, log.String())

			startAndStop(t, fx.New(busfx.Register(), logger))
			require.Equal(t, 1, log.Count("cannot get the app's *zap.Logger"))
		})
	}
}

func TestAnAppThatCannotBeCheckedStartsWithAWarning(t *testing.T) {
	log := defaultLog(t)

	startAndStop(t, fx.New(busfx.Register(), fx.Decorate(func() fx.Lifecycle { return fxtest.NewLifecycle(t) })))

	require.Equal(t, 1, log.Count("runs in memory"))
}
