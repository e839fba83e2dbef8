package bus_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// keyed is a topic whose numbers have their hundreds as the key.
var keyed = bus.NewTopic[int]("keyed").KeyedBy(func(n int) string { return strconv.Itoa(n / 100) })

// groupRig is a bus that has not started, with a client "c". The database stays
// empty, so that transactions can overlap; what stands for their work is an event.
type groupRig struct {
	*rig
	db      *sql.DB
	c       *bus.Client
	applied *bus.Publisher[int]

	mu        sync.Mutex
	committed []int
	groups    [][]int // what each transaction or call has had
	txs       []*sql.Tx
}

func withGroups(t *testing.T, options bus.ClientOptions, test func(*groupRig), middleware ...bus.Middleware) {
	synctest.Test(t, func(t *testing.T) {
		db, err := sql.Open("sqlite", ":memory:")
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, db.Close()) })
		r := &groupRig{rig: newRig(t, middleware...), db: db}
		r.c, r.applied = r.client("c", options), r.publisher("applied")
		r.subscribe(r.client("listener", bus.ClientOptions{}), "applied", collect(&r.committed))
		test(r)
	})
}

// onBothSchedulers runs the test with one worker and with several. Each event gets one attempt.
func onBothSchedulers(t *testing.T, test func(*groupRig), middleware ...bus.Middleware) {
	for _, workers := range []int{1, 4} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			withGroups(t, bus.ClientOptions{Workers: workers, Retry: bus.Retry{Attempts: 1}}, test, middleware...)
		})
	}
}

// around returns middleware for the handlers of "c".
func around(wrapper func(context.Context, bus.Event[any], bus.Handler) error) bus.Middleware {
	return bus.Middleware{Handle: func(client string, next bus.Handler) bus.Handler {
		if client != "c" {
			return next
		}
		return func(ctx context.Context, e bus.Event[any]) error { return wrapper(ctx, e, next) }
	}}
}

// handleInTx subscribes a handler that applies its event, and then calls then.
func (r *groupRig) handleInTx(then handler) {
	_, err := bus.SubscribeTx(r.ctx, r.c, r.db, keyed, func(ctx context.Context, tx *sql.Tx, e bus.Event[int]) error {
		r.mu.Lock()
		if !slices.Contains(r.txs, tx) {
			r.txs, r.groups = append(r.txs, tx), append(r.groups, nil)
		}
		i := slices.Index(r.txs, tx)
		r.groups[i] = append(r.groups[i], e.Payload)
		r.mu.Unlock()
		if err := r.applied.Publish(ctx, e.Payload); err != nil {
			return err
		}
		return then(ctx, e)
	})
	require.NoError(r, err)
}

func (r *groupRig) queue(numbers ...int) {
	p, err := bus.NewPublisher(r.producer, keyed)
	require.NoError(r, err)
	for _, n := range numbers {
		require.NoError(r, p.Publish(r.ctx, n))
	}
}

// run queues the numbers, starts the bus if need be, and waits until they are handled.
func (r *groupRig) run(numbers ...int) {
	r.Helper()
	require.NoError(r, r.Pause(r.ctx, "c"))
	r.queue(numbers...)
	require.NoError(r, r.Resume(r.ctx, "c"))
	require.NoError(r, r.Start(r.ctx))
	r.flush()
}

func (r *groupRig) sizes() (sizes []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, group := range r.groups {
		sizes = append(sizes, len(group))
	}
	return sizes
}

func upTo(n int) (numbers []int) {
	for i := range n {
		numbers = append(numbers, i)
	}
	return numbers
}

func noMore(context.Context, bus.Event[int]) error { return nil }

func TestASharedTransactionIsBounded(t *testing.T) {
	for name, c := range map[string]struct {
		each func(context.Context, *sql.DB) error
		most int
	}{
		"in events":     {func(context.Context, *sql.DB) error { return nil }, 256},
		"in time":       {func(context.Context, *sql.DB) error { time.Sleep(10 * time.Millisecond); return nil }, 10},
		"in savepoints": {func(ctx context.Context, db *sql.DB) error { return bus.Transact(ctx, db, nothing) }, 32},
	} {
		t.Run(name, func(t *testing.T) {
			withGroups(t, bus.ClientOptions{}, func(r *groupRig) {
				r.handleInTx(func(ctx context.Context, _ bus.Event[int]) error { return c.each(ctx, r.db) })
				r.run(upTo(300)...)
				require.Equal(r, c.most, slices.Max(r.sizes()))
				require.Equal(r, upTo(300), r.committed, "an event beyond the bound keeps no mark")
			})
		})
	}
}

func TestEventsOnAnotherPoolShareNoTransaction(t *testing.T) {
	onBothSchedulers(t, func(r *groupRig) {
		r.handleInTx(noMore)
		_, err := bus.SubscribeTx(r.ctx, r.c, testenv.SQLite(r.T), bus.NewTopic[int]("other"), func(_ context.Context, tx *sql.Tx, _ bus.Event[int]) error {
			r.mu.Lock()
			defer r.mu.Unlock()
			assert.NotContains(r, r.txs, tx)
			return nil
		})
		require.NoError(r, err)
		r.queue(0, 1)
		r.publish("other", 2)
		r.run(2, 3)
		require.Equal(r, upTo(4), r.committed)
	})
}

func TestEachEventOfAGroupHasItsOwnLoggerAndTimeout(t *testing.T) {
	withGroups(t, bus.ClientOptions{Timeout: 30 * time.Millisecond, Retry: bus.Retry{Attempts: 1}}, func(r *groupRig) {
		r.handleInTx(func(ctx context.Context, e bus.Event[int]) error {
			var log testenv.Log
			bus.Logger(ctx, slog.New(slog.NewTextHandler(&log, nil))).Info("x")
			assert.Contains(r, log.String(), "event="+e.ID.String())
			time.Sleep(20 * time.Millisecond)
			if e.Payload == 3 {
				<-ctx.Done() // and its nil must not commit
			}
			return nil
		})
		r.run(upTo(5)...)
		require.Equal(r, []int{0, 1, 2, 3}, r.groups[0])
		require.Equal(r, []int{0, 1, 2, 4}, r.committed)
		require.Equal(r, 1, r.stats("c").Dead)
	})
}

func TestASlowEventMakesItsGroupGiveWay(t *testing.T) {
	// Two workers share four keys. The one that has 0 and 100 comes to 101 last, and the other finishes at once.
	withGroups(t, bus.ClientOptions{Workers: 2, Retry: bus.Retry{Attempts: 1}}, func(r *groupRig) {
		release := make(chan struct{})
		r.handleInTx(func(_ context.Context, e bus.Event[int]) error {
			if e.Payload == 101 {
				<-release // it ignores its context
			}
			return nil
		})
		r.queue(0, 100, 101, 1, 200, 300)
		require.NoError(r, r.Start(r.ctx))
		time.Sleep(time.Second)
		synctest.Wait()
		assert.ElementsMatch(r, []int{0, 1, 200, 300}, slices.DeleteFunc(slices.Clone(r.committed), func(n int) bool { return n == 100 }))

		close(release)
		r.flush()
		require.ElementsMatch(r, []int{0, 1, 100, 101, 200, 300}, r.committed)
		require.EqualValues(r, 6, r.stats("c").Handled)
	})
}

func TestAfterGivingWayEventsRunAloneForAWhile(t *testing.T) {
	for name, second := range map[string]func() error{
		"a slow event": func() error { time.Sleep(time.Second); return nil },
		"a deadlock":   func() error { return errors.New("deadlock detected") },
	} {
		t.Run(name, func(t *testing.T) {
			onBothSchedulers(t, func(r *groupRig) {
				var calls atomic.Int64
				r.handleInTx(func(context.Context, bus.Event[int]) error {
					if calls.Add(1) == 2 {
						return second()
					}
					return nil
				})
				r.run(0, 1, 2)
				require.Equal(r, 1, r.log.Count("none has spent an attempt"))
				time.Sleep(10 * time.Second)
				r.run(3, 4, 5)
				require.Equal(r, [][]int{{0, 1}, {0}, {1}, {2}, {3, 4, 5}}, r.groups)
				require.Equal(r, upTo(6), r.committed)
			})
		})
	}
}

func TestASlowFirstEventKeepsItsTransaction(t *testing.T) {
	onBothSchedulers(t, func(r *groupRig) {
		r.handleInTx(func(ctx context.Context, e bus.Event[int]) error {
			if e.Payload == 0 {
				time.Sleep(time.Minute)
			}
			return ctx.Err()
		})
		r.run(0, 1, 2)
		require.Equal(r, [][]int{{0}, {1, 2}}, r.groups)
	})
}

// awkwardMiddleware is what a group must not change the result of. The handler fails for 2, and at first for 4; it panics for 6.
func awkwardMiddleware(r *groupRig) map[string]func(context.Context, bus.Event[any], bus.Handler) error {
	return map[string]func(context.Context, bus.Event[any], bus.Handler) error{
		"swallows errors": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			_ = next(ctx, e)
			return nil
		},
		"filters": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			if e.Payload.(int)%2 == 0 {
				return nil
			}
			return next(ctx, e)
		},
		"refuses": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			if e.Payload == 1 {
				return errBroken
			}
			return next(ctx, e)
		},
		"fails afterwards": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			if err := next(ctx, e); err != nil || e.Payload != 1 {
				return err
			}
			return errBroken
		},
		"retries": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			if next(ctx, e) == nil {
				return nil
			}
			return next(context.WithValue(ctx, secondTry{}, true), e)
		},
		"recovers": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			defer func() { _ = recover() }()
			return next(ctx, e)
		},
		"uses the only connection": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			if _, err := r.db.ExecContext(context.WithoutCancel(ctx), "SELECT 1"); err != nil {
				return err
			}
			return next(ctx, e)
		},
		"records failures": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			err := next(ctx, e)
			if err == nil {
				return nil
			}
			return errors.Join(err, bus.Transact(ctx, r.db, func(ctx context.Context, _ *sql.Tx) error {
				return r.applied.Publish(ctx, -e.Payload.(int))
			}))
		},
		"keeps a transaction open": func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
			return bus.Transact(ctx, r.db, func(ctx context.Context, _ *sql.Tx) error { return next(ctx, e) })
		},
	}
}

type secondTry struct{}

func awkwardResult(ctx context.Context, e bus.Event[int]) error {
	switch {
	case e.Payload == 2, e.Payload == 4 && ctx.Value(secondTry{}) == nil:
		return errBroken
	case e.Payload == 6:
		panic("boom")
	}
	return nil
}

// requireSameAsOnce runs the numbers through each middleware, with Once and with the other subscription.
func requireSameAsOnce(t *testing.T, subscribe func(*groupRig), except ...string) {
	once := func(r *groupRig) {
		_, err := bus.Subscribe(r.ctx, r.c, keyed, func(ctx context.Context, e bus.Event[int]) error {
			return bus.Once(ctx, r.db, func(ctx context.Context, _ *sql.Tx) error {
				return errors.Join(r.applied.Publish(ctx, e.Payload), awkwardResult(ctx, e))
			})
		})
		require.NoError(r, err)
	}
	for name := range awkwardMiddleware(nil) {
		if slices.Contains(except, name) {
			continue
		}
		t.Run(name, func(t *testing.T) {
			result := func(subscribe func(*groupRig)) (result []any) {
				var wrapper func(context.Context, bus.Event[any], bus.Handler) error
				middleware := around(func(ctx context.Context, e bus.Event[any], next bus.Handler) error { return wrapper(ctx, e, next) })
				withGroups(t, bus.ClientOptions{Retry: bus.Retry{Attempts: 2}}, func(r *groupRig) {
					wrapper = awkwardMiddleware(r)[name]
					r.db.SetMaxOpenConns(1)
					subscribe(r)
					r.run(0, 1, 2, 3, 5, 4, 7, 9, 6, 11)
					result = []any{r.committed, r.stats("c")}
				}, middleware)
				return result
			}
			require.Equal(t, result(once), result(subscribe))
		})
	}
}

func TestMiddlewareHasTheSameResultInAGroupAsWithOnce(t *testing.T) {
	requireSameAsOnce(t, func(r *groupRig) { r.handleInTx(awkwardResult) })
}

func TestAnEventThatMiddlewareLeavesOutOfAGroupKeepsNoMark(t *testing.T) {
	filter := around(func(ctx context.Context, e bus.Event[any], next bus.Handler) error {
		if e.Header("skip") != "" {
			return nil
		}
		return next(ctx, e)
	})
	onBothSchedulers(t, func(r *groupRig) {
		r.handleInTx(noMore)
		p, err := bus.NewPublisher(r.producer, keyed)
		require.NoError(r, err)
		id := bus.NewID()
		r.queue(0)
		require.NoError(r, p.Publish(r.ctx, 1, bus.WithID(id), bus.WithHeader("skip", "yes")))
		r.run(2)
		require.NoError(r, p.Publish(r.ctx, 1, bus.WithID(id)))
		r.flush()
		require.Equal(r, []int{0, 2, 1}, r.committed)
	}, filter)
}

type ledger struct {
	db      *sql.DB
	entries []int
}

func (l *ledger) DB() *sql.DB { return l.db }

func (l *ledger) enter(_ context.Context, _ *sql.Tx, e bus.Event[int]) error {
	l.entries = append(l.entries, e.Payload)
	return nil
}

func (l *ledger) enterAll(_ context.Context, events []bus.Event[int]) error {
	l.entries = append(l.entries, -len(events))
	return nil
}

func TestAManifestDeclaresBothKindsOfGroup(t *testing.T) {
	withGroups(t, bus.ClientOptions{}, func(r *groupRig) {
		client, err := r.Register(bus.NewManifest("ledger",
			bus.SubscribesTx(keyed, (*ledger).enter),
			bus.SubscribesBatch(bus.NewTopic[int]("bulk"), (*ledger).enterAll, bus.BatchSize(3)),
		))
		require.NoError(r, err)
		require.ErrorContains(r, client.Bind(&ledger{}), "the DB method of its *bus_test.ledger returns nil")
		l := &ledger{db: r.db}
		require.NoError(r, client.Bind(l))
		r.publish("bulk", 5)
		r.run(1, 2)
		require.Equal(r, []int{-3, -2, 1, 2}, l.entries)
	})
}

func TestSubscribeTxRefusesWhatIsNil(t *testing.T) {
	withGroups(t, bus.ClientOptions{}, func(r *groupRig) {
		_, err := bus.SubscribeTx(r.ctx, r.c, nil, keyed, new(ledger).enter)
		require.ErrorContains(r, err, `client "c" for "keyed" needs a database`)
		_, err = bus.SubscribeTx(r.ctx, r.c, r.db, keyed, nil)
		require.ErrorContains(r, err, "handler")
		_, err = bus.SubscribeTx(r.ctx, nil, r.db, keyed, new(ledger).enter)
		require.ErrorContains(r, err, "the client is nil")
	})
}
