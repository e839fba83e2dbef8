package bus

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/loop"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/memory"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/bus/internal/testhook"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// Options configures a bus. The zero value is a bus in memory.
type Options struct {
	// Store keeps the events. The default is memory.
	Store Store
	// Logger gets failed attempts, dead letters and warnings. The default is [slog.Default].
	Logger *slog.Logger
	// Middleware wraps publishing and handling, the first outermost.
	Middleware []Middleware
}

// Store is where a bus keeps its events. Packages sqlstore and natsstore make
// durable ones, each for one bus. The zero Store is memory.
type Store struct {
	storeHandle //nolint:unused // read through driver.Of
	hooksHandle //nolint:unused // read through testhook.Of
}

// Embedded under these private names, the handles let the bus's own adapters
// reach into a Store, a Bus, a Manifest or an option, and add nothing to the API.
type (
	storeHandle    = driver.Handle   //nolint:unused // see Store
	hooksHandle    = testhook.Handle //nolint:unused // see Store
	busHandle      = observe.Handle
	manifestHandle = manifest.Handle
	optionHandle   = manifest.Option //nolint:unused // see SubscribeOption
	publishHandle  = driver.Option   //nolint:unused // see PublishOption
)

// Bus connects clients. All its methods are safe for concurrent use.
type Bus struct {
	busHandle

	store              driver.Store
	testHooks          *testhook.Hooks // nil except under bustest
	now                func() time.Time
	unixNano           func() int64
	log                *slog.Logger
	onPublish, onEvent []wrapper
	observers          observers
	drops              drops
	watchdog           watchdog
	loops              *loop.Detector

	startDue     atomic.Int64 // in Unix nanoseconds; see warnIfNotStarted
	stopping     atomic.Bool
	accepting    context.Context // Stop ends it first
	endAccepting context.CancelFunc
	running      context.Context // the parent of all handlers' contexts; Stop ends it last
	endRunning   context.CancelFunc
	workers      notify.WaitGroup
	transactions txscope.Bus
	stopped      chan struct{}
	stopErr      error // set before stopped is closed

	starting sync.Mutex // lets one Start run at a time

	mu      sync.Mutex // guards the rest, and each client's description; never held across I/O or users' code
	started bool
	clients map[string]*Client
	renamed map[string]*Client // by former name
	topics  map[string]topicClaim
}

// New returns a bus. Clients can publish at once; delivery begins with [Bus.Start].
func New(options Options) (*Bus, error) {
	b := &Bus{
		store:     driver.Of(&options.Store),
		testHooks: testhook.Of(&options.Store),
		log:       cmp.Or(options.Logger, slog.Default()),
		now:       time.Now,
		unixNano:  new(clock).unixNano,
		stopped:   make(chan struct{}),
		clients:   map[string]*Client{},
		renamed:   map[string]*Client{},
		topics:    map[string]topicClaim{},
	}
	if hooks := b.testHooks; hooks != nil {
		b.store, b.now = hooks.Store, hooks.Now
		b.unixNano = func() int64 { return hooks.Now().UnixNano() }
		b.observers.add(hooks.Observer)
	}
	if b.store == nil {
		b.store = memory.New(memory.Options{})
	}
	if err := b.store.Attach(b.log, b.drops.add); err != nil {
		return nil, err
	}
	b.startDue.Store(never)
	if b.testHooks == nil { // the fake starts by itself
		b.startDue.Store(b.unixNano() + int64(startWithin))
	}
	b.transactions = txscope.Bus{Store: b.store, Released: b.reportStaged, Stopping: &b.stopping}
	b.loops = loop.NewDetector(b.log, b.now)
	b.onPublish, b.onEvent = splitMiddleware(options.Middleware)
	b.accepting, b.endAccepting = context.WithCancel(context.Background())
	b.running, b.endRunning = context.WithCancel(context.Background())
	b.busHandle = observe.NewHandle(observe.Bus{
		Store: b.store, Clients: b.describeClients, Client: b.clientNamed, Now: b.now, Log: b.log, AddObserver: b.observers.add,
	})
	return b, nil
}

// Start checks the wiring and begins delivery. The context covers only this
// call. Starting a running bus does nothing; a stopped one cannot start again.
func (b *Bus) Start(ctx context.Context) error {
	b.starting.Lock()
	defer b.starting.Unlock()

	b.mu.Lock()
	started := b.started
	var err error
	if !started {
		err = b.checkWiring()
	}
	b.mu.Unlock()
	switch {
	case b.stopping.Load():
		return ErrStopped
	case started:
		return nil
	case err != nil:
		return err
	}
	if err := b.store.Start(ctx); err != nil {
		return err
	}

	b.mu.Lock()
	defer b.mu.Unlock()
	if b.stopping.Load() {
		return ErrStopped
	}
	b.started = true
	b.startDue.Store(never)
	for _, c := range b.sortedClients() {
		c.startWorkers()
	}
	return nil
}

const (
	// startWithin is how long after New an app may publish without Start, before that is taken for a mistake.
	startWithin = 10 * time.Second
	// never is the startDue of a bus that needs no warning.
	never = math.MaxInt64
)

// warnIfNotStarted logs once that an event comes long after New, and still before Start.
// Publish calls it, so that a bus that is never started or stopped leaves no timer behind.
func (b *Bus) warnIfNotStarted(e *driver.Event) {
	if e.UnixNano > b.startDue.Load() && b.startDue.Swap(never) != never && !b.stopping.Load() {
		b.log.Warn("an event was published, but no handler runs in this process until you call Bus.Start", "topic", e.Topic)
	}
}

// Flush waits until no event that is due is queued or running in this process.
// Events waiting for a retry, for Start or for a paused client count as queued;
// those that an open transaction holds do not.
func (b *Bus) Flush(ctx context.Context) error {
	if scopeOf(ctx).inHandlerOf(b) {
		return errors.New("bus: Flush would wait for the handler that called it; call it from outside a handler")
	}
	if err := b.store.Flush(ctx); err != nil {
		return b.unfinished(ctx, "Flush", err)
	}
	return nil
}

// sortedClients needs b.mu.
func (b *Bus) sortedClients() []*Client {
	return slices.SortedFunc(maps.Values(b.clients), func(x, y *Client) int { return cmp.Compare(x.name, y.name) })
}

func (b *Bus) clientNamed(name string) any {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.clients[name]
}

func (b *Bus) describeClients() []manifest.Module {
	b.mu.Lock()
	defer b.mu.Unlock()
	var all []manifest.Module
	for _, c := range b.sortedClients() {
		all = append(all, c.describe())
	}
	return all
}
