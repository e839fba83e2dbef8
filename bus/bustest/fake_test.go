package bustest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/goleak"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type placed struct{ Order string }
type shipped struct{ Order string }

var (
	placedTopic  = bus.NewTopic[placed]("order-placed").KeyedBy(func(e placed) string { return e.Order })
	shippedTopic = bus.NewTopic[shipped]("order-shipped").KeyedBy(func(e shipped) string { return e.Order })
	numbers      = bus.NewTopic[int]("numbers")
	errBoom      = errors.New("boom")

	shippingManifest = bus.NewManifest("shipping", bus.Publishes(shippedTopic), bus.Subscribes(placedTopic, (*shipping).onPlaced))
	shippingModule   = busfx.NewModule(shippingManifest, fx.Provide(newShipping))
)

type shipping struct {
	db      *sql.DB
	shipped *bus.Publisher[shipped]
}

func newShipping(db *sql.DB, p *bus.Publisher[shipped]) *shipping { return &shipping{db, p} }

func (s *shipping) onPlaced(ctx context.Context, e bus.Event[placed]) error {
	return bus.Once(ctx, s.db, func(ctx context.Context, _ *sql.Tx) error {
		return s.shipped.Publish(ctx, shipped(e.Payload))
	})
}

func startShipping(t testing.TB, options ...fx.Option) *bustest.Fake {
	return bustest.Start(t, busfx.Register(shippingModule), fx.Supply(testenv.SQLite(t)), fx.Options(options...))
}

func newClient(t testing.TB, fake *bustest.Fake, name string, options bus.ClientOptions) *bus.Client {
	client, err := fake.Bus().NewClient(name, options)
	require.NoError(t, err)
	return client
}

func on[T any](t testing.TB, client *bus.Client, topic bus.Topic[T], handler func(context.Context, bus.Event[T]) error) *bus.Subscription {
	subscription, err := bus.Subscribe(t.Context(), client, topic, handler)
	require.NoError(t, err)
	return subscription
}

func publisherOf[T any](t testing.TB, client *bus.Client, topic bus.Topic[T]) *bus.Publisher[T] {
	publisher, err := bus.NewPublisher(client, topic)
	require.NoError(t, err)
	return publisher
}

// collect returns the payloads that a new client has received.
func collect[T any](t testing.TB, fake *bustest.Fake, topic bus.Topic[T]) *[]T {
	var got []T
	on(t, newClient(t, fake, "collector", bus.ClientOptions{}), topic, func(_ context.Context, e bus.Event[T]) error {
		got = append(got, e.Payload)
		return nil
	})
	return &got
}

// spy is a test whose failure does not fail the real one.
type spy struct {
	testing.TB
	mu     sync.Mutex
	output strings.Builder
	failed bool
}

func (s *spy) Log(args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	fmt.Fprintln(&s.output, args...)
}

func (s *spy) Errorf(format string, args ...any) {
	s.Log(fmt.Sprintf(format, args...))
	s.failed = true
}

func (s *spy) Fatalf(format string, args ...any) { s.Errorf(format, args...); s.FailNow() }
func (s *spy) FailNow()                          { s.failed = true; runtime.Goexit() }
func (s *spy) Failed() bool                      { return s.failed }

// failureOf runs a test that must fail, and returns its output.
func failureOf(t *testing.T, test func(testing.TB)) string {
	t.Helper()
	s := &spy{}
	t.Run("spied", func(t *testing.T) {
		s.TB = t
		var wg sync.WaitGroup
		wg.Go(func() { test(s) })
		wg.Wait()
	})
	require.True(t, s.failed, "the test passed")
	return s.output.String()
}

func TestModuleIsTestedAlone(t *testing.T) {
	fake := startShipping(t)
	require.NoError(t, bustest.Deliver(fake, placedTopic, placed{"93"}))
	require.Equal(t, []shipped{{"93"}}, bustest.Published(fake, shippedTopic))
	require.Empty(t, bustest.Published(fake, placedTopic), "what the test delivered is not listed")
}

func TestNewWorksStartedOrNot(t *testing.T) {
	for _, when := range []string{"never", "before wiring", "after wiring"} {
		t.Run(when, func(t *testing.T) {
			db := testenv.SQLite(t)
			fake := bustest.New(t)
			if when == "before wiring" {
				require.NoError(t, fake.Bus().Start(t.Context()))
			}
			client, err := fake.Bus().Register(shippingManifest)
			require.NoError(t, err)
			require.NoError(t, client.Bind(newShipping(db, publisherOf(t, client, shippedTopic))))
			if when == "after wiring" {
				require.NoError(t, fake.Bus().Start(t.Context()))
			}
			require.NoError(t, bustest.Deliver(fake, placedTopic, placed{"93"}))
			require.Equal(t, []shipped{{"93"}}, bustest.Published(fake, shippedTopic))
		})
	}
}

func TestUnboundReceiverIsReported(t *testing.T) {
	fake := bustest.New(t)
	_, err := fake.Bus().Register(shippingManifest)
	require.NoError(t, err)
	require.ErrorContains(t, bustest.Deliver(fake, placedTopic, placed{}), `module "shipping" for "order-placed" has no receiver`)

	late := bustest.New(t)
	require.NoError(t, late.Bus().Start(t.Context()))
	client, err := late.Bus().Register(shippingManifest)
	require.NoError(t, err)
	require.ErrorContains(t, bustest.Deliver(late, placedTopic, placed{}), "has no receiver")
	require.NoError(t, client.Bind(newShipping(nil, nil)))
}

func TestStartFailsTheTestOnAMistake(t *testing.T) {
	require.Contains(t, failureOf(t, func(t testing.TB) { bustest.Start(t) }), "give Start a busfx.Register")
	require.Contains(t, failureOf(t, func(t testing.TB) {
		bustest.Start(t, busfx.Register(shippingModule, shippingModule))
	}), `module "shipping" is registered twice`)
	require.Contains(t, failureOf(t, func(t testing.TB) {
		startShipping(t, fx.Invoke(func(lc fx.Lifecycle) { lc.Append(fx.StopHook(func() error { return errBoom })) }))
	}), "stopping: boom")
}

func TestStartKeepsTheAppsMiddleware(t *testing.T) {
	var handled []string
	fake := startShipping(t, fx.Supply(bus.Options{Middleware: []bus.Middleware{{
		Handle: func(client string, next bus.Handler) bus.Handler {
			return func(ctx context.Context, e bus.Event[any]) error {
				handled = append(handled, client+" "+e.Header("tenant"))
				return next(ctx, e)
			}
		},
	}}}))
	require.NoError(t, bustest.Deliver(fake, placedTopic, placed{"93"}, bus.WithHeader("tenant", "mugshop")))
	require.Equal(t, []string{"shipping mugshop"}, handled)
}

func TestModuleElsewhereGetsNothing(t *testing.T) {
	fake := bustest.Start(t, busfx.Register(shippingModule.Elsewhere()))
	require.NoError(t, bustest.Deliver(fake, placedTopic, placed{"93"}))
	require.NoError(t, fake.Bus().Flush(t.Context()))
	require.Empty(t, bustest.Published(fake, shippedTopic))
}

func TestDeliverReturnsEveryFailureAfterOneAttempt(t *testing.T) {
	fake := bustest.New(t)
	errPanic, errLossy, calls := errors.New("panic"), errors.New("lossy"), 0
	add := func(name string, options bus.ClientOptions, fail func() error) {
		on(t, newClient(t, fake, name, options), numbers, func(context.Context, bus.Event[int]) error { calls++; return fail() })
	}
	add("fails", bus.ClientOptions{Workers: 4}, func() error { return errBoom })
	add("panics", bus.ClientOptions{}, func() error { panic(errPanic) })
	add("exits", bus.ClientOptions{}, func() error { runtime.Goexit(); return nil })
	add("lossy", bus.ClientOptions{AtMostOnce: true}, func() error { return errLossy })

	err := bustest.Deliver(fake, numbers, 1)
	require.ErrorIs(t, err, errBoom)
	require.ErrorIs(t, err, errPanic)
	require.ErrorIs(t, err, errLossy)
	require.ErrorContains(t, err, `"exits" for "numbers" failed: the handler called runtime.Goexit`)
	require.NoError(t, fake.Bus().Flush(t.Context()))
	require.Equal(t, 4, calls)
	all, err := fake.Bus().Stats(t.Context())
	require.NoError(t, err)
	for _, s := range all {
		require.Zero(t, s.Retried, s.Client)
	}
}

func TestFollowOnsRunInOrderAndReportErrors(t *testing.T) {
	fake := bustest.New(t)
	var seen []string
	for _, name := range []string{"b", "a"} {
		client := newClient(t, fake, name, bus.ClientOptions{})
		next := publisherOf(t, client, numbers)
		on(t, client, numbers, func(ctx context.Context, e bus.Event[int]) error {
			seen = append(seen, fmt.Sprint(name, e.Payload))
			if name == "a" {
				return nil
			}
			assert.NoError(t, next.Publish(ctx, e.Payload+1))
			if e.Payload == 3 {
				return errBoom
			}
			return nil
		})
	}
	require.ErrorIs(t, bustest.Deliver(fake, numbers, 1), errBoom)
	require.Equal(t, []string{"b1", "a1", "b2", "a2", "b3", "a3"}, seen)
	require.Equal(t, []int{2, 3}, bustest.Published(fake, numbers), "the failed attempt published nothing")
}

func TestPublishedListsOnlyReleasedEvents(t *testing.T) {
	db := testenv.SQLite(t)
	var service *shipping
	fake := startShipping(t, fx.Populate(&service))
	require.NoError(t, service.shipped.Publish(t.Context(), shipped{"direct"}))
	for order, result := range map[string]error{"committed": nil, "aborted": errBoom} {
		require.Equal(t, result, bus.Transact(t.Context(), db, func(ctx context.Context, _ *sql.Tx) error {
			require.NoError(t, service.shipped.Publish(ctx, shipped{order}))
			require.NotContains(t, bustest.Published(fake, shippedTopic), shipped{order})
			return result
		}))
	}
	require.Equal(t, []shipped{{"direct"}, {"committed"}}, bustest.Published(fake, shippedTopic))
}

func TestFlushRunsWhatIsQueuedWithRetries(t *testing.T) {
	fake := bustest.New(t)
	client := newClient(t, fake, "stubborn", bus.ClientOptions{Retry: bus.Retry{Attempts: bus.Forever, Min: time.Hour}})
	attempts := map[int]int{}
	on(t, client, numbers, func(_ context.Context, e bus.Event[int]) error {
		if attempts[e.Payload]++; e.Attempt < e.Payload {
			return errBoom
		}
		return nil
	})
	publisher := publisherOf(t, client, numbers)
	require.NoError(t, publisher.Publish(t.Context(), 3))
	require.NoError(t, publisher.Publish(t.Context(), 1000))
	require.Empty(t, attempts)

	require.NoError(t, fake.Bus().Flush(t.Context()))
	require.Equal(t, map[int]int{3: 3, 1000: 100}, attempts)
	letters, err := fake.Bus().DeadLetters(t.Context(), "stubborn", bus.Page{})
	require.NoError(t, err)
	require.Len(t, letters, 1)
	require.Equal(t, "1000", string(letters[0].Payload))
}

func TestFlushGivesUpOnAStuckHandler(t *testing.T) {
	fake := bustest.New(t)
	ctx, cancel := context.WithCancel(t.Context())
	client, free, got := newClient(t, fake, "slow", bus.ClientOptions{Workers: 2}), make(chan struct{}), []int{}
	on(t, client, numbers, func(_ context.Context, e bus.Event[int]) error {
		cancel()
		<-free
		got = append(got, e.Payload)
		return nil
	})
	require.NoError(t, publisherOf(t, client, numbers).Publish(ctx, 1))
	require.ErrorIs(t, fake.Bus().Flush(ctx), context.Canceled)
	close(free)
	require.NoError(t, bustest.Deliver(fake, numbers, 2))
	require.Equal(t, []int{1, 2}, got)
}

func TestAHandlerThatDeliversGetsAnErrorInsteadOfHanging(t *testing.T) {
	fake, other := bustest.New(t), bustest.New(t)
	got := collect(t, other, numbers)
	on(t, newClient(t, fake, "eager", bus.ClientOptions{}), numbers, func(_ context.Context, e bus.Event[int]) error {
		if e.Payload == 0 {
			panic("the next event gets a new goroutine")
		}
		assert.NoError(t, bustest.Deliver(other, numbers, e.Payload))
		assert.ErrorContains(t, fake.Advance(1), "a handler cannot call")
		assert.ErrorContains(t, fake.Bus().Flush(context.Background()), "a handler cannot call")
		return bustest.Deliver(fake, shippedTopic, shipped{})
	})
	require.ErrorContains(t, bustest.Deliver(fake, numbers, 0), "panic")
	require.ErrorContains(t, bustest.Deliver(fake, numbers, 1), "publish through a bus.Publisher")
	require.Equal(t, []int{1}, *got)
}

func TestFailedPublishCanBeRedriven(t *testing.T) {
	fake := startShipping(t)
	bustest.FailNextPublish(fake, shippedTopic, bus.ErrFull)
	require.ErrorIs(t, bustest.Deliver(fake, placedTopic, placed{"93"}), bus.ErrFull)
	require.Empty(t, bustest.Published(fake, shippedTopic))

	n, err := fake.Bus().RedriveAll(t.Context(), "shipping")
	require.NoError(t, err)
	require.Equal(t, 1, n)
	require.NoError(t, fake.Bus().Flush(t.Context()))
	require.Equal(t, []shipped{{"93"}}, bustest.Published(fake, shippedTopic), "the aborted Once left no mark")
}

func TestRedriveSaysWhyLettersStay(t *testing.T) {
	fake := bustest.New(t)
	ending, err := bus.Subscribe(t.Context(), newClient(t, fake, "c", bus.ClientOptions{}), numbers,
		func(context.Context, bus.Event[int]) error { return errBoom })
	require.NoError(t, err)
	require.ErrorIs(t, bustest.Deliver(fake, numbers, 1), errBoom)
	require.NoError(t, ending.Unsubscribe(t.Context()))
	_, err = fake.Bus().RedriveAll(t.Context(), "c")
	require.ErrorContains(t, err, `no longer subscribes to "numbers"`)
}

func TestDeliverTwiceRepeatsOneID(t *testing.T) {
	fake := startShipping(t)
	var ids []bus.ID
	on(t, newClient(t, fake, "naive", bus.ClientOptions{}), placedTopic, func(_ context.Context, e bus.Event[placed]) error {
		ids = append(ids, e.ID)
		return nil
	})
	require.NoError(t, bustest.DeliverTwice(fake, placedTopic, placed{"93"}, bus.IdempotencyKey("93")))
	require.Equal(t, []bus.ID{ids[0], ids[0]}, ids)
	require.Len(t, bustest.Published(fake, shippedTopic), 1)
}

func TestAdvanceHaltsAtEachDueTime(t *testing.T) {
	fake := bustest.New(t)
	client := newClient(t, fake, "reminders", bus.ClientOptions{})
	again := publisherOf(t, client, numbers)
	var times []time.Time
	on(t, client, numbers, func(ctx context.Context, e bus.Event[int]) error {
		times = append(times, e.PublishedAt)
		return again.Publish(ctx, e.Payload+1, bus.After(time.Hour))
	})
	require.NoError(t, bustest.Deliver(fake, numbers, 1, bus.After(time.Hour)))
	require.NoError(t, fake.Advance(time.Hour-1))
	require.Empty(t, times)
	require.NoError(t, fake.Advance(1))
	require.Len(t, times, 1)
	require.NoError(t, fake.Advance(150*time.Minute))
	require.Equal(t, []time.Time{times[0], times[0].Add(time.Hour), times[0].Add(2 * time.Hour)}, times)
	require.ErrorContains(t, fake.Advance(-1), "cannot go back")
}

func TestDelayedEventsArriveByDueTime(t *testing.T) {
	fake := bustest.New(t)
	got := collect(t, fake, numbers)
	for i, delay := range []time.Duration{2, 1, 2, 1} {
		require.NoError(t, bustest.Deliver(fake, numbers, i, bus.After(delay)))
	}
	require.NoError(t, fake.Advance(2))
	require.Equal(t, []int{1, 3, 0, 2}, *got)
}

func TestStopDrainsAndReportsWhatIsNotDue(t *testing.T) {
	var service *shipping
	fake := startShipping(t, fx.Populate(&service))
	got := collect(t, fake, shippedTopic)
	require.NoError(t, service.shipped.Publish(t.Context(), shipped{"now"}))
	require.NoError(t, service.shipped.Publish(t.Context(), shipped{"later"}, bus.After(time.Hour)))
	require.ErrorContains(t, fake.Bus().Stop(t.Context()), `1 delayed events were not yet due and are lost, the next on "order-shipped"`)
	require.Equal(t, []shipped{{"now"}}, *got)
	require.ErrorIs(t, bustest.Deliver(fake, placedTopic, placed{}), bus.ErrStopped)
}

func TestIdempotencyKeyLastsADay(t *testing.T) {
	fake := bustest.New(t)
	got := collect(t, fake, numbers)
	publisher := publisherOf(t, newClient(t, fake, "source", bus.ClientOptions{}), numbers)
	for i, wait := range []time.Duration{24*time.Hour - 1, 1, 0} {
		require.NoError(t, publisher.Publish(t.Context(), i, bus.IdempotencyKey("k")))
		require.NoError(t, fake.Advance(wait))
	}
	require.Equal(t, []int{0, 2}, *got)
	require.Equal(t, []int{0, 2}, bustest.Published(fake, numbers))
}

func TestJSONDamageShows(t *testing.T) {
	type lossy struct {
		Kept, lost int
		Number     any
	}
	topic := bus.NewTopic[lossy]("lossy")
	fake := bustest.New(t)
	got := collect(t, fake, topic)
	require.NoError(t, bustest.Deliver(fake, topic, lossy{Kept: 1, lost: 2, Number: 3}))
	require.Equal(t, []lossy{{Kept: 1, Number: 3.0}}, *got)
	require.ErrorContains(t, bustest.Deliver(fake, bus.NewTopic[func()]("code"), func() {}), "does not encode")

	// Its methods write a negative amount, and refuse to read it.
	amounts := bus.NewTopic[amount]("amounts")
	require.Contains(t, failureOf(t, func(t testing.TB) {
		fake := bustest.New(t)
		collect(t, fake, amounts)
		require.ErrorContains(t, bustest.Deliver(fake, amounts, -1), "does not decode")
		publisher := publisherOf(t, newClient(t, fake, "source", bus.ClientOptions{}), amounts)
		require.NoError(t, publisher.Publish(t.Context(), -1))
		bustest.Published(fake, amounts)
	}), "does not come back from JSON")
}

func TestWrongTopicDoesNotPassSilently(t *testing.T) {
	fake := startShipping(t)
	require.EqualError(t, bustest.Deliver(fake, bus.NewTopic[placed]("order-plaecd"), placed{}),
		`bustest: nobody subscribes to "order-plaecd"; did you mean "order-placed"?`)
	require.ErrorContains(t, bustest.Deliver(fake, bus.NewTopic[int]("order-placed"), 1), "has the payload type")
	require.NoError(t, bustest.Deliver(fake, shippedTopic, shipped{}), "a topic needs no subscriber")
	require.Contains(t, failureOf(t, func(t testing.TB) {
		bustest.Published(startShipping(t), bus.NewTopic[placed]("order-shipped"))
	}), "share one Topic value")
}

func TestEndlessLoopHitsTheLimit(t *testing.T) {
	t.Parallel()
	test := &spy{TB: t}
	fake := bustest.New(test)
	client := newClient(t, fake, "echo", bus.ClientOptions{})
	again := publisherOf(t, client, numbers)
	on(t, client, numbers, func(ctx context.Context, e bus.Event[int]) error {
		return errors.Join(again.Publish(ctx, e.Payload), again.Publish(ctx, e.Payload))
	})
	require.ErrorContains(t, bustest.Deliver(fake, numbers, 1), `endless loop: one call led to over 100,000 deliveries, with "numbers" for "echo"`)
	require.Equal(t, 1, strings.Count(test.output.String(), `cycle="echo handles numbers and publishes numbers"`))
}

func TestBacklogLimitAndPauseApply(t *testing.T) {
	fake := bustest.New(t)
	ctx, handled := t.Context(), 0
	subscription := on(t, newClient(t, fake, "small", bus.ClientOptions{MaxBacklog: 2}), numbers,
		func(context.Context, bus.Event[int]) error { handled++; return nil })
	require.NoError(t, fake.Bus().Pause(ctx, "small"))
	require.NoError(t, bustest.DeliverTwice(fake, numbers, 1))
	require.ErrorIs(t, bustest.Deliver(fake, numbers, 2), bus.ErrFull)
	require.ErrorContains(t, fake.Bus().Flush(ctx), "is paused")

	require.NoError(t, fake.Bus().Resume(ctx, "small"))
	require.NoError(t, fake.Bus().Flush(ctx))
	require.Equal(t, 2, handled)

	require.NoError(t, fake.Bus().Pause(ctx, "small"))
	require.NoError(t, bustest.Deliver(fake, numbers, 3))
	require.NoError(t, subscription.Unsubscribe(ctx))
	require.NoError(t, fake.Bus().Flush(ctx))
	require.Equal(t, 2, handled)
}

func TestParallelFakesSeeOnlyTheirOwnEvents(t *testing.T) {
	for i := range 8 {
		order := fmt.Sprint(i)
		t.Run(order, func(t *testing.T) {
			t.Parallel()
			fake := startShipping(t)
			var wg sync.WaitGroup
			for range 3 {
				wg.Go(func() { assert.NoError(t, bustest.Deliver(fake, placedTopic, placed{order})) })
			}
			wg.Wait()
			require.Equal(t, []shipped{{order}, {order}, {order}}, bustest.Published(fake, shippedTopic))
		})
	}
}

func TestADeadLetterIsACopyWithTheHeaders(t *testing.T) {
	fake := bustest.New(t)
	var seen []string
	on(t, newClient(t, fake, "c", bus.ClientOptions{}), numbers, func(_ context.Context, e bus.Event[int]) error {
		seen = append(seen, fmt.Sprint(e.Header("tenant"), " ", e.Payload))
		return bus.Permanent(errBoom)
	})
	require.ErrorIs(t, bustest.Deliver(fake, numbers, 7, bus.WithHeader("tenant", "acme")), errBoom)
	letters, err := fake.Bus().DeadLetters(t.Context(), "c", bus.Page{})
	require.NoError(t, err)
	require.Equal(t, map[string]string{"tenant": "acme"}, letters[0].Headers)

	letters[0].Headers["tenant"] = "globex"
	letters[0].Payload[0] = '8'
	_, err = fake.Bus().RedriveAll(t.Context(), "c")
	require.NoError(t, err)
	require.NoError(t, fake.Bus().Flush(t.Context()))
	require.Equal(t, []string{"acme 7", "acme 7"}, seen)
}
