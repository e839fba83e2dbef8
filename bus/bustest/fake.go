package bustest

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/bus/internal/testhook"
)

// Fake is a bus whose deliveries the test controls. It is safe for concurrent
// use, but a handler that makes it deliver gets an error, as it would wait for itself.
type Fake struct {
	t      testing.TB
	store  *store
	bus    *bus.Bus
	log    *slog.Logger
	client func() (*bus.Client, error) // the one that Deliver publishes as
}

// New returns a fake without fx, to wire modules to by hand. Its bus starts with
// the first delivery, unless the test starts it, and stops when the test ends.
func New(t testing.TB) *Fake {
	t.Helper()
	f := newFake(t)
	options := bus.Options{Logger: f.log}
	testhook.Install(&options.Store, f.hooks())
	b, err := bus.New(options)
	if err != nil {
		t.Fatalf("bustest: %v", err)
	}
	f.attach(b)
	f.store.startBus = b.Start
	f.stopAtCleanup(b.Stop, fx.DefaultTimeout)
	return f
}

// Start starts an fx app whose options include busfx.Register, with a fake in
// place of its store, and stops it when the test ends. A wiring mistake fails the test.
func Start(t testing.TB, options ...fx.Option) *Fake {
	t.Helper()
	f := newFake(t)
	app := fx.New(
		fx.Supply(f.hooks()),
		fx.Options(options...),
		fx.Invoke(f.attachFromApp),
	)
	ctx, cancel := context.WithTimeout(context.Background(), app.StartTimeout())
	defer cancel()
	if err := app.Start(ctx); err != nil {
		t.Fatalf("bustest: the app did not start: %v", err)
	}
	f.stopAtCleanup(app.Stop, app.StopTimeout())
	return f
}

// Bus returns the bus. Its Flush runs what is queued and, as in production, leaves
// handlers' errors to the retries and the dead letters. Its Stop does the same,
// and then reports delayed events that are not due as lost; the test's end does not.
func (f *Fake) Bus() *bus.Bus { return f.bus }

func newFake(t testing.TB) *Fake {
	f := &Fake{t: t, store: newStore(), log: slog.New(slog.NewTextHandler(testLog{t}, nil))}
	if run, ok := t.(*chaosRun); ok {
		f.store.chaos, f.log = run.adopt(f), slog.New(slog.DiscardHandler)
	}
	return f
}

func (f *Fake) hooks() *testhook.Hooks {
	return &testhook.Hooks{Store: f.store, Logger: f.log, Observer: f.store, Now: f.store.clock.Now, MaxAttempts: f.store.maxAttempts}
}

type appParams struct {
	fx.In
	Bus *bus.Bus `optional:"true"`
}

func (f *Fake) attachFromApp(p appParams) error {
	if p.Bus == nil || observe.Of(p.Bus).Store != f.store {
		return errors.New("no modules are registered; give Start a busfx.Register, or use bustest.New")
	}
	f.attach(p.Bus)
	return nil
}

func (f *Fake) attach(b *bus.Bus) {
	f.bus = b
	f.client = sync.OnceValues(func() (*bus.Client, error) { return b.NewClient(testClient, bus.ClientOptions{}) })
}

func (f *Fake) stopAtCleanup(stop func(context.Context) error, timeout time.Duration) {
	f.t.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), timeout)
		defer cancel()
		var known error // the test has already seen the result of its own Stop
		stopped := f.store.endTest()
		if stopped {
			known = f.bus.Stop(ctx)
		}
		if err := stop(ctx); err != nil && !errors.Is(err, known) {
			f.t.Errorf("bustest: stopping: %v", err)
		}
	})
}

// testLog makes each write a line of the test's log.
type testLog struct{ t testing.TB }

func (l testLog) Write(line []byte) (int, error) {
	l.t.Log(strings.TrimSuffix(string(line), "\n"))
	return len(line), nil
}
