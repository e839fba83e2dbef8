package busfx_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/goleak"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type (
	ping int
	pong int

	// pinger and ponger handle events with the function that they are.
	pinger func(context.Context, bus.Event[pong]) error
	ponger func(context.Context, bus.Event[ping]) error
)

func (p pinger) onPong(ctx context.Context, e bus.Event[pong]) error { return p(ctx, e) }
func (p ponger) onPing(ctx context.Context, e bus.Event[ping]) error { return p(ctx, e) }

var (
	pings   = bus.NewTopic[ping]("ping")
	pongs   = bus.NewTopic[pong]("pong")
	errBoom = errors.New("boom")
)

// source is a module that only publishes.
type source struct{ *bus.Publisher[ping] }

func newSource(p *bus.Publisher[ping]) *source { return &source{p} }

func sourceModule(options ...fx.Option) busfx.Module {
	return busfx.NewModule(bus.NewManifest("source", bus.Publishes(pings)), options...)
}

func sinkModule(options ...fx.Option) busfx.Module {
	return busfx.NewModule(bus.NewManifest("sink", bus.Subscribes(pings, ponger.onPing)), options...)
}

func ignore() ponger { return func(context.Context, bus.Event[ping]) error { return nil } }

func quietApp(options ...fx.Option) *fx.App {
	return fx.New(fx.Supply(zap.NewNop()), fx.Options(options...))
}

func TestWiringMistakesReadAsSentences(t *testing.T) {
	type params struct {
		fx.In
		Pongs *bus.Publisher[pong]
	}
	module := func(name string, declarations ...bus.Declaration) busfx.Module {
		return busfx.NewModule(bus.NewManifest(name, declarations...), fx.Provide(ignore, fx.Private))
	}
	source := sourceModule(fx.Provide(newSource))
	const noReceiver = `busfx: the handler of module "sink" for "ping" has no receiver; give busfx.NewModule an fx.Provide of a constructor that returns a non-nil busfx_test.ponger`
	const undeclaredPong = `busfx: module "source" asks for a publisher of the topic with the payload busfx_test.pong, which it does not declare; add bus.Publishes`

	for name, c := range map[string]struct {
		modules []busfx.Module
		want    string
	}{
		"module twice": {[]busfx.Module{source, source}, `bus: module "source" is registered twice; register it once`},
		"zero module":  {[]busfx.Module{{}}, "bus: the manifest is nil; make one"},
		"invalid name": {[]busfx.Module{module("a b")}, `bus: "a b" is not a valid name`},
		"misspelt topic": {
			[]busfx.Module{source, module("sink", bus.Subscribes(bus.NewTopic[ping]("pnig"), ponger.onPing))},
			`bus: module "sink" subscribes to "pnig", which no module publishes; did you mean "ping"?`,
		},
		"two payload types": {
			[]busfx.Module{source, module("other", bus.Publishes(bus.NewTopic[pong]("ping")))},
			`bus: topic "ping" has the payload type busfx_test.ping in module "source" but busfx_test.pong in module "other"; share`,
		},
		"one payload type": {
			[]busfx.Module{module("both", bus.Publishes(pings), bus.Publishes(bus.NewTopic[ping]("echo")))},
			`bus: module "both" publishes "ping" and "echo" with one payload type`,
		},
		"subscribed twice": {
			[]busfx.Module{source, module("sink", bus.Subscribes(pings, ponger.onPing), bus.Subscribes(pings, ponger.onPing))},
			`bus: module "sink" subscribes to "ping" twice`,
		},
		"another module's publisher": {
			[]busfx.Module{source, sinkModule(fx.Provide(func(*bus.Publisher[ping]) ponger { return ignore() }))},
			`busfx: module "sink" asks for a publisher of "ping" (payload busfx_test.ping), which it does not declare; add bus.Publishes`,
		},
		"undeclared publisher in fx.In": {[]busfx.Module{sourceModule(fx.Invoke(func(params) {}))}, undeclaredPong},
		"undeclared publisher, nested": {
			[]busfx.Module{sourceModule(fx.Module("inner", fx.Options(fx.Provide(
				fx.Annotate(func(*bus.Publisher[pong]) int { return 0 }, fx.ResultTags(`name:"n"`))))))},
			undeclaredPong,
		},
		"missing receiver":     {[]busfx.Module{source, sinkModule()}, noReceiver},
		"nil receiver":         {[]busfx.Module{source, sinkModule(fx.Supply(ponger(nil)))}, noReceiver + "; if it has one, check"},
		"elsewhere, in memory": {[]busfx.Module{source.Elsewhere()}, `bus: module "source" cannot run in another process`},
	} {
		t.Run(name, func(t *testing.T) {
			err := quietApp(busfx.Register(c.modules...)).Start(t.Context())
			require.ErrorContains(t, err, c.want)
			require.True(t, strings.HasPrefix(err.Error(), c.want), "wrapped in a trace: %v", err)
		})
	}
}

type pingHandler interface {
	onPing(context.Context, bus.Event[ping]) error
}

type valueReceiver struct{ count int }

func (valueReceiver) onPing(context.Context, bus.Event[ping]) error { return nil }

func TestReceiversOfEveryKindAreBoundOrMissed(t *testing.T) {
	for name, c := range map[string]struct {
		subscribes bus.Declaration
		provide    fx.Option
	}{
		"interface": {bus.Subscribes(pings, pingHandler.onPing), fx.Provide(fx.Annotate(ignore, fx.As(new(pingHandler))))},
		"value":     {bus.Subscribes(pings, valueReceiver.onPing), fx.Supply(valueReceiver{count: 0})},
		"pointer":   {bus.Subscribes(pings, (*valueReceiver).onPing), fx.Supply(&valueReceiver{})},
	} {
		t.Run(name, func(t *testing.T) {
			manifest := bus.NewManifest("sink", c.subscribes)
			require.NoError(t, quietApp(busfx.Register(busfx.NewModule(manifest, c.provide))).Err(), "from the module")
			require.NoError(t, quietApp(busfx.Register(busfx.NewModule(manifest)), c.provide).Err(), "from the root")
			require.ErrorContains(t, quietApp(busfx.Register(busfx.NewModule(manifest))).Err(), `module "sink" for "ping" has no receiver`)
		})
	}
}

func TestConstructorsMissingDependencyIsNamed(t *testing.T) {
	err := quietApp(busfx.Register(sinkModule(fx.Provide(func(io.Reader) ponger { return nil })))).Err()
	require.ErrorContains(t, err, `busfx: the handler of module "sink" for "ping" has no receiver, as its busfx_test.ponger needs io.Reader, which nothing provides`)
}

func TestAMissingDependencyIsFoundBehindAnnotations(t *testing.T) {
	newReader := func(int) *strings.Reader { return nil }
	fromReader := func(io.Reader) ponger { return nil }
	type reader struct {
		fx.In
		Reader io.Reader `name:"config"`
	}
	for name, c := range map[string]struct {
		constructors []any
		want         string
	}{
		"fx.As":        {[]any{fromReader, fx.Annotate(newReader, fx.As(new(io.Reader)))}, "needs int,"},
		"no fx.As":     {[]any{fromReader, newReader}, "needs io.Reader,"},
		"fx.ParamTags": {[]any{fx.Annotate(fromReader, fx.ParamTags(`name:"config"`))}, "needs io.Reader[name=config],"},
		"fx.ResultTags": {
			[]any{func(reader) ponger { return nil }, fx.Annotate(func(int) io.Reader { return nil }, fx.ResultTags(`name:"config"`))},
			"needs int,",
		},
		"fx.Annotated":   {[]any{fromReader, fx.Annotated{Name: "other", Target: func(int) io.Reader { return nil }}}, "needs io.Reader,"},
		"fx.From":        {[]any{fx.Annotate(fromReader, fx.From(new(*strings.Reader))), newReader}, "if it has one, check"},
		"fx's own types": {[]any{func(fx.Lifecycle, fx.Shutdowner, int) ponger { return nil }}, "needs int,"},
		"variadic":       {[]any{func(io.Reader, ...string) ponger { return nil }, func(int) io.Reader { return nil }}, "needs int,"},
	} {
		t.Run(name, func(t *testing.T) {
			require.ErrorContains(t, quietApp(busfx.Register(sinkModule(fx.Provide(c.constructors...)))).Err(), c.want)
		})
	}
}

func TestOneServiceMayBeTheReceiverOfTwoTypes(t *testing.T) {
	manifest := bus.NewManifest("sink",
		bus.Subscribes(pings, (*valueReceiver).onPing),
		bus.Subscribes(bus.NewTopic[ping]("echo"), pingHandler.onPing))
	asInterface := fx.Provide(func(r *valueReceiver) pingHandler { return r })
	require.NoError(t, quietApp(busfx.Register(busfx.NewModule(manifest, fx.Supply(&valueReceiver{}), asInterface))).Err())
}

func TestSecondRegisterIsRefused(t *testing.T) {
	err := quietApp(busfx.Register(sourceModule()), busfx.Register(sinkModule())).Err()
	require.ErrorContains(t, err, "an app calls busfx.Register once; pass all the modules to that call")
}

func TestPublishersArePrivate(t *testing.T) {
	var stolen *bus.Publisher[ping]
	core, logs := observer.New(zap.ErrorLevel)
	require.ErrorContains(t, fx.New(fx.Supply(zap.New(core)), busfx.Register(sourceModule()), fx.Populate(&stolen)).Err(), "missing type")
	require.Contains(t, logs.All()[0].ContextMap()["error"],
		"busfx: only a module that declares the topic gets a *bus.Publisher[github.com/plugbus/plugbus/bus/busfx_test.ping]; move the constructor")
}

func TestAPublisherThatCanBeHadIsNotBlamedForAFailure(t *testing.T) {
	needsPublisher := func(*bus.Publisher[ping]) {}
	for name, app := range map[string]fx.Option{
		"in its module": busfx.Register(sourceModule(fx.Module("inner", fx.Invoke(needsPublisher)))),
		"optional":      fx.Options(busfx.Register(sourceModule()), fx.Invoke(fx.Annotate(needsPublisher, fx.ParamTags(`optional:"true"`)))),
		"the app's own": fx.Options(busfx.Register(sourceModule()), fx.Supply(&bus.Publisher[ping]{}), fx.Invoke(needsPublisher)),
	} {
		t.Run(name, func(t *testing.T) {
			core, logs := observer.New(zap.ErrorLevel)
			require.ErrorIs(t, fx.New(fx.Supply(zap.New(core)), app, fx.Invoke(func() error { return errBoom })).Err(), errBoom)
			require.Equal(t, "boom", logs.All()[0].ContextMap()["error"])
		})
	}
}

func TestAReceiverBuiltOutsideItsModuleIsToldToMove(t *testing.T) {
	manifest := bus.NewManifest("both", bus.Publishes(pings), bus.Subscribes(pings, ponger.onPing))
	err := quietApp(busfx.Register(busfx.NewModule(manifest)), fx.Provide(func(*bus.Publisher[ping]) ponger { return ignore() })).Err()
	require.ErrorContains(t, err, `busfx: the handler of module "both" for "ping" has no receiver; give busfx.NewModule an fx.Provide`)
}

func TestValidateAppFindsWhatAReceiverLacks(t *testing.T) {
	validate := func(options ...fx.Option) error {
		return fx.ValidateApp(busfx.Register(sourceModule(fx.Provide(newSource)), sinkModule(options...)), fx.NopLogger)
	}
	service := fx.Provide(func(io.Reader) ponger { panic("ValidateApp builds nothing") })
	reader := fx.Provide(func(string) io.Reader { return nil })

	require.ErrorContains(t, validate(service), "missing type: io.Reader")
	require.ErrorContains(t, validate(service, reader), "missing type: string")
	require.NoError(t, validate(service, reader, fx.Supply("")))
}

func TestAReceiverMayComeFromReplaceAlone(t *testing.T) {
	app := fx.Options(busfx.Register(sourceModule(fx.Provide(newSource)), sinkModule()), fx.Replace(ignore()))
	require.NoError(t, fx.ValidateApp(app, fx.NopLogger))
	startAndStop(t, quietApp(app))
}

func TestValidateAppFindsWhatTheOptionsLackOnceTheyAreAskedFor(t *testing.T) {
	app := fx.Options(busfx.Register(), fx.Provide(func(string) bus.Options { panic("ValidateApp builds nothing") }), fx.NopLogger)
	askForOptions := fx.Invoke(func(bus.Options) {})

	require.ErrorContains(t, fx.ValidateApp(app, askForOptions), "missing type: string")
	require.NoError(t, fx.ValidateApp(app, askForOptions, fx.Supply("")))
}

func TestAReceiverThatIsPrivateToAnotherModuleIsNotTakenForZero(t *testing.T) {
	sink := busfx.NewModule(bus.NewManifest("sink", bus.Subscribes(pings, valueReceiver.onPing)))
	err := quietApp(busfx.Register(sink), fx.Module("other", fx.Supply(valueReceiver{count: 1}, fx.Private))).Err()
	require.ErrorContains(t, err, `module "sink" for "ping" has no receiver`)
}

func TestEachModulePublishesInItsOwnName(t *testing.T) {
	var sources []string
	publish := fx.Invoke(func(p *bus.Publisher[ping]) error { return p.Publish(t.Context(), 1) })
	sink := sinkModule(fx.Supply(ponger(func(_ context.Context, e bus.Event[ping]) error {
		sources = append(sources, e.Source)
		return nil
	}), fx.Private))
	// The sink comes last, and still gets what the others publish as they are built.
	app := quietApp(busfx.Register(sourceModule(publish), busfx.NewModule(bus.NewManifest("second", bus.Publishes(pings)), publish), sink))
	require.NoError(t, app.Start(t.Context()))
	require.NoError(t, app.Stop(t.Context()))
	require.Equal(t, []string{"source", "second"}, sources)
}

func TestModulesMaySubscribeToEachOther(t *testing.T) {
	var last pong
	a := busfx.NewModule(bus.NewManifest("a", bus.Publishes(pings), bus.Subscribes(pongs, pinger.onPong)),
		fx.Provide(func(p *bus.Publisher[ping]) (pinger, error) {
			return func(ctx context.Context, e bus.Event[pong]) error {
				if last = e.Payload; last == 5 {
					return nil
				}
				return p.Publish(ctx, ping(last+1))
			}, p.Publish(t.Context(), 1)
		}))
	b := busfx.NewModule(bus.NewManifest("b", bus.Publishes(pongs), bus.Subscribes(pings, ponger.onPing)),
		fx.Provide(func(p *bus.Publisher[pong]) ponger {
			return func(ctx context.Context, e bus.Event[ping]) error { return p.Publish(ctx, pong(e.Payload)) }
		}))
	app := quietApp(busfx.Register(a, b))
	require.NoError(t, app.Start(t.Context()))
	require.NoError(t, app.Stop(t.Context()))
	require.Equal(t, pong(5), last)
}

func TestLogsGoToZap(t *testing.T) {
	core, logs := observer.New(zap.DebugLevel)
	base := zap.New(core)
	var id bus.ID
	sink := sinkModule(fx.Supply(ponger(func(ctx context.Context, e bus.Event[ping]) error {
		id = e.ID
		busfx.Logger(ctx, base).Info("handling")
		return bus.Permanent(errBoom)
	})))
	var s *source
	app := fx.New(fx.Supply(base), busfx.Register(sourceModule(fx.Provide(newSource)), sink), fx.Populate(&s))
	require.NoError(t, app.Start(t.Context()))
	require.NoError(t, s.Publish(t.Context(), 1))
	require.NoError(t, app.Stop(t.Context()))

	require.NotZero(t, logs.FilterMessage("started").FilterLevelExact(zap.DebugLevel).Len(), "fx logs at debug level")
	loud := logs.Filter(func(e observer.LoggedEntry) bool { return e.Level > zap.DebugLevel }).All()
	require.Len(t, loud, 2)
	require.Equal(t, map[string]any{"module": "sink", "topic": "ping", "event": id.String()}, loud[0].ContextMap())
	require.Equal(t, "boom", loud[1].ContextMap()["error"])
	require.Same(t, base, busfx.Logger(t.Context(), base))
}

func TestOptionsLoggerComesBeforeZap(t *testing.T) {
	var out strings.Builder
	app := quietApp(
		fx.Supply(bus.Options{Logger: slog.New(slog.NewTextHandler(&out, nil))}),
		busfx.Register(
			sourceModule(fx.Invoke(func(p *bus.Publisher[ping]) error { return p.Publish(t.Context(), 1) })),
			sinkModule(fx.Supply(ponger(func(context.Context, bus.Event[ping]) error { return bus.Permanent(errBoom) }))),
		))
	require.NoError(t, app.Start(t.Context()))
	require.NoError(t, app.Stop(t.Context()))
	require.Contains(t, out.String(), "error=boom")
}
