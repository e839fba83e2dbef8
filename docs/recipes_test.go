package docs_test

import (
	"context"
	"database/sql"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"golang.org/x/time/rate"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

type tenantKey struct{}

func WithTenant(ctx context.Context, tenant string) context.Context {
	return context.WithValue(ctx, tenantKey{}, tenant)
}

func Tenant(ctx context.Context) string {
	tenant, _ := ctx.Value(tenantKey{}).(string)
	return tenant
}

func CarryTenant() bus.Middleware {
	return bus.Middleware{
		Publish: func(_ string, next bus.Handler) bus.Handler {
			return func(ctx context.Context, e bus.Event[any]) error {
				if tenant := Tenant(ctx); tenant != "" && e.Header("tenant") == "" {
					e = e.WithHeader("tenant", tenant)
				}
				return next(ctx, e)
			}
		},
		Handle: func(_ string, next bus.Handler) bus.Handler {
			return func(ctx context.Context, e bus.Event[any]) error {
				return next(WithTenant(ctx, e.Header("tenant")), e)
			}
		},
	}
}

// Log returns the logger for a request or a handler.
func Log(ctx context.Context, base *slog.Logger) *slog.Logger {
	return bus.Logger(ctx, base).With("tenant", Tenant(ctx))
}

func RateLimit(module string, limiter *rate.Limiter, timeout time.Duration) bus.Middleware {
	return bus.Middleware{Handle: func(client string, next bus.Handler) bus.Handler {
		if client != module {
			return next
		}
		return func(ctx context.Context, e bus.Event[any]) error {
			if err := limiter.Wait(ctx); err != nil {
				return err
			}
			// The time limit begins after the wait, so leave the module's own Timeout unset.
			ctx, cancel := context.WithTimeout(ctx, timeout)
			defer cancel()
			return next(ctx, e)
		}
	}}
}

type Order struct{ ID string }

func orders(topic string) bus.Topic[Order] {
	return bus.NewTopic[Order](topic).KeyedBy(func(o Order) string { return o.ID })
}

// recipeApp is a bus that is stopped when the test ends.
type recipeApp struct {
	*bus.Bus
	t *testing.T
}

func newRecipeApp(t *testing.T, options bus.Options) recipeApp {
	options.Logger = slog.New(slog.DiscardHandler)
	b, err := bus.New(options)
	require.NoError(t, err)
	t.Cleanup(func() { _ = b.Stop(context.Background()) }) // a test that cares checks its own Stop
	return recipeApp{b, t}
}

func (a recipeApp) publisher(topic string) *bus.Publisher[Order] {
	client, err := a.NewClient("source-of-"+topic, bus.ClientOptions{})
	require.NoError(a.t, err)
	publisher, err := bus.NewPublisher(client, orders(topic))
	require.NoError(a.t, err)
	return publisher
}

func (a recipeApp) handle(name string, options bus.ClientOptions, topic string, handler func(context.Context, bus.Event[Order]) error) {
	client, err := a.NewClient(name, options)
	require.NoError(a.t, err)
	_, err = bus.Subscribe(a.t.Context(), client, orders(topic), handler)
	require.NoError(a.t, err)
}

// place publishes that many orders, and starts the bus.
func (a recipeApp) place(n int) {
	placed := a.publisher("order-placed")
	for i := range n {
		require.NoError(a.t, placed.Publish(a.t.Context(), Order{ID: strconv.Itoa(i)}))
	}
	require.NoError(a.t, a.Start(a.t.Context()))
}

func (a recipeApp) stats(client string) bus.Stats {
	all, err := a.Stats(a.t.Context())
	require.NoError(a.t, err)
	return all[slices.IndexFunc(all, func(s bus.Stats) bool { return s.Client == client })]
}

func sqlStore(t *testing.T, db *sql.DB) bus.Store {
	store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.NoError(t, err)
	return store
}

func TestTheTenantGoesFromTheRequestToTheLastHandler(t *testing.T) {
	for name, open := range map[string]func(*testing.T) bus.Store{
		"memory": func(*testing.T) bus.Store { return bus.Store{} },
		"SQLite": func(t *testing.T) bus.Store { return sqlStore(t, testenv.SQLite(t)) },
		"JetStream": func(t *testing.T) bus.Store {
			conn := natstest.Connect(t, natstest.New(t).URL())
			store, err := natsstore.Open(t.Context(), conn, testenv.SQLite(t), natsstore.Options{Partitions: 1})
			require.NoError(t, err)
			return store
		},
	} {
		t.Run(name, func(t *testing.T) { carryTenant(t, open(t)) })
	}
}

func carryTenant(t *testing.T, store bus.Store) {
	options := bus.Options{Store: store, Middleware: []bus.Middleware{CarryTenant()}}
	app, mux, lines := newRecipeApp(t, options), http.NewServeMux(), new(testenv.Log)
	placed, shipped := app.publisher("order-placed"), app.publisher("order-shipped")
	log := slog.New(slog.NewTextHandler(lines, nil))
	mux.HandleFunc("POST /tenants/{tenant}/orders", func(w http.ResponseWriter, r *http.Request) {
		ctx := WithTenant(r.Context(), r.PathValue("tenant"))
		if err := placed.Publish(ctx, Order{ID: "93"}); err != nil {
			http.Error(w, "the order was not placed", http.StatusServiceUnavailable)
		}
	})
	onPlaced := func(ctx context.Context, e bus.Event[Order]) error {
		Log(ctx, log).Info("shipping") // msg=shipping module=shipping topic=order-placed event=019b… tenant=acme
		return shipped.Publish(ctx, e.Payload)
	}
	app.handle("shipping", bus.ClientOptions{}, "order-placed", onPlaced)
	var tenants testenv.Log
	app.handle("notification", bus.ClientOptions{}, "order-shipped", func(ctx context.Context, _ bus.Event[Order]) error {
		_, err := fmt.Fprintf(&tenants, "[%s]", Tenant(ctx))
		return err
	})
	require.NoError(t, app.Start(t.Context()))

	answer := httptest.NewRecorder()
	mux.ServeHTTP(answer, httptest.NewRequest(http.MethodPost, "/tenants/acme/orders", nil))
	require.Equal(t, http.StatusOK, answer.Code)
	require.NoError(t, placed.Publish(t.Context(), Order{ID: "93"}))
	require.NoError(t, placed.Publish(WithTenant(t.Context(), "acme"), Order{ID: "93"}, bus.WithHeader("tenant", "other")))
	require.NoError(t, app.Flush(t.Context()))

	require.Equal(t, "[acme][][other]", tenants.String())
	require.Regexp(t, `msg=shipping module=shipping topic=order-placed event=\S{36} tenant=acme\n`, lines.String())
}

func limitedApp(t *testing.T, store bus.Store) recipeApp {
	limit := RateLimit("notification", rate.NewLimiter(2, 1), 5*time.Second)
	options := bus.Options{Store: store, Middleware: []bus.Middleware{limit}}
	return newRecipeApp(t, options)
}

// starts notes when each attempt reaches its handler.
type starts struct {
	mu    sync.Mutex
	times []time.Time
}

func (s *starts) note(context.Context, bus.Event[Order]) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.times = append(s.times, time.Now())
	return nil
}

func oneAttempt(workers int) bus.ClientOptions {
	return bus.ClientOptions{Workers: workers, Retry: bus.Retry{Attempts: 1}}
}

func TestTheWorkersOfOneModuleShareTheRateAndWaitingSpendsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const events = 20 // so the last waits for longer than the recipe's timeout
		app, began := limitedApp(t, bus.Store{}), time.Now()
		var limited, free starts
		app.handle("notification", oneAttempt(events), "order-placed", func(ctx context.Context, e bus.Event[Order]) error {
			if deadline, _ := ctx.Deadline(); time.Until(deadline) != 5*time.Second {
				return fmt.Errorf("the handler has %v left", time.Until(deadline))
			}
			return limited.note(ctx, e)
		})
		app.handle("analytics", oneAttempt(1), "order-placed", free.note)
		app.place(events)
		require.NoError(t, app.Stop(t.Context()))

		require.Len(t, limited.times, events)
		for i, at := range limited.times {
			require.Equal(t, time.Duration(i)*time.Second/2, at.Sub(began))
			require.Zero(t, free.times[i].Sub(began))
		}
	})
}

func TestAModulesOwnTimeoutWouldIncludeTheWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app, options := limitedApp(t, bus.Store{}), oneAttempt(1)
		options.Timeout = time.Second / 4
		app.handle("notification", options, "order-placed", new(starts).note)
		app.place(2)
		require.NoError(t, app.Flush(t.Context()))
		require.Equal(t, 1, app.stats("notification").Dead)
	})
}

func TestAStopThatRunsOutOfTimeEndsTheWaitsAndSpendsNoAttempt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := testenv.SQLite(t)
		db.SetMaxOpenConns(1) // SQLite's own wait for a lock is in real time
		app := limitedApp(t, sqlStore(t, db))
		var handled starts
		app.handle("notification", oneAttempt(10), "order-placed", handled.note)
		app.place(10)
		time.Sleep(time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second/4)
		defer cancel()
		require.ErrorIs(t, app.Stop(ctx), context.DeadlineExceeded)
		synctest.Wait()
		require.Zero(t, app.stats("notification").Running)
		require.Less(t, len(handled.times), 10)

		app = limitedApp(t, sqlStore(t, db))
		app.handle("notification", oneAttempt(1), "order-placed", handled.note)
		require.NoError(t, app.Start(t.Context()))
		require.NoError(t, app.Flush(t.Context()))
		require.Len(t, handled.times, 10)
	})
}
