package bustest_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

type scenario = func(testing.TB) func()

func placeOrders(t testing.TB, fake *bustest.Fake, orders ...string) {
	for _, order := range orders {
		require.NoError(t, bustest.Deliver(fake, placedTopic, placed{order}))
	}
}

// openStats returns a database whose one count is zero.
func openStats(t testing.TB) *sql.DB {
	db, err := sql.Open("sqlite", ":memory:")
	require.NoError(t, err)
	db.SetMaxOpenConns(1)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	_, err = db.Exec("CREATE TABLE stats AS SELECT 0 AS placed")
	require.NoError(t, err)
	return db
}

// counting has a double count, unless it uses Once.
func counting(correct bool) scenario {
	return func(t testing.TB) func() {
		db := openStats(t)
		transact := bus.Transact
		if correct {
			transact = bus.Once
		}
		fake := bustest.New(t)
		on(t, newClient(t, fake, "analytics", bus.ClientOptions{}), placedTopic, func(ctx context.Context, _ bus.Event[placed]) error {
			return transact(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "UPDATE stats SET placed = placed + 1")
				return err
			})
		})
		placeOrders(t, fake, "1", "2")
		return func() {
			var n int
			require.NoError(t, db.QueryRow("SELECT placed FROM stats").Scan(&n))
			require.Equal(t, 2, n)
		}
	}
}

// mailing relies on another module having run first, unless it asks for a retry.
func mailing(correct bool) scenario {
	return func(t testing.TB) func() {
		fake := bustest.New(t)
		addresses, mailed := map[string]string{}, map[string]bool{}
		on(t, newClient(t, fake, "accounts", bus.ClientOptions{}), placedTopic, func(_ context.Context, e bus.Event[placed]) error {
			addresses[e.Payload.Order] = "a@example.com"
			return nil
		})
		on(t, newClient(t, fake, "mail", bus.ClientOptions{}), placedTopic, func(_ context.Context, e bus.Event[placed]) error {
			address := addresses[e.Payload.Order]
			if correct && address == "" {
				return errors.New("no address yet")
			}
			mailed[address] = true
			return nil
		})
		placeOrders(t, fake, "1")
		return func() { require.Equal(t, map[string]bool{"a@example.com": true}, mailed) }
	}
}

// newest relies on order across keys, unless it compares.
func newest(correct bool) scenario {
	return func(t testing.TB) func() {
		fake := bustest.New(t)
		var last string
		on(t, newClient(t, fake, "dashboard", bus.ClientOptions{}), placedTopic, func(_ context.Context, e bus.Event[placed]) error {
			if !correct || e.Payload.Order > last {
				last = e.Payload.Order
			}
			return nil
		})
		placeOrders(t, fake, "1", "2")
		return func() { require.Equal(t, "2", last) }
	}
}

func TestChaosFindsPlantedBugsAndReplaysThem(t *testing.T) {
	for name, plant := range map[string]func(bool) scenario{
		"double count": counting, "another module first": mailing, "order across keys": newest,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			plant(false)(t)() // the ordinary fake hides the bug

			report := regexp.MustCompile(`(?s)chaos failed with seed (\d+);.* <- order-placed #1, key .*`)
			found := report.FindStringSubmatch(failureOf(t, func(t testing.TB) {
				bustest.Chaos(t, bustest.ChaosOptions{Runs: 100}, plant(false))
			}))
			require.NotNil(t, found)
			t.Log(found[0])

			seed, err := strconv.Atoi(found[1])
			require.NoError(t, err)
			require.Equal(t, found[0], report.FindString(failureOf(t, func(t testing.TB) {
				bustest.Chaos(t, bustest.ChaosOptions{Seed: seed}, plant(false))
			})))

			bustest.Chaos(t, bustest.ChaosOptions{Runs: 300}, plant(true))
		})
	}
}

// TestChaosMakesExactlyTheAllowedOrders gives two clients a1 and a2, on two topics
// with one key, and b1. That allows 3 orders for each, and 20 ways to interleave them.
func TestChaosMakesExactlyTheAllowedOrders(t *testing.T) {
	t.Parallel()
	seen := map[string]bool{}
	bustest.Chaos(t, bustest.ChaosOptions{Runs: 6000}, func(t testing.TB) func() {
		fake := bustest.New(t)
		var all []string
		for _, name := range []string{"x", "y"} {
			client := newClient(t, fake, name, bus.ClientOptions{})
			on(t, client, placedTopic, func(_ context.Context, e bus.Event[placed]) error { all = append(all, name+e.Key+"1"); return nil })
			on(t, client, shippedTopic, func(_ context.Context, e bus.Event[shipped]) error { all = append(all, name+e.Key+"2"); return nil })
		}
		placeOrders(t, fake, "a", "b")
		require.NoError(t, bustest.Deliver(fake, shippedTopic, shipped{"a"}))
		return func() {
			var firsts []string
			for _, step := range all {
				if !slices.Contains(firsts, step) {
					firsts = append(firsts, step)
				}
			}
			require.Len(t, firsts, 6)
			require.NotContains(t, all[slices.Index(all, "xa2"):], "xa1")
			require.NotContains(t, all[slices.Index(all, "ya2"):], "ya1")
			seen[strings.Join(firsts, " ")] = true
		}
	})
	require.Len(t, seen, 3*3*20)
}

func TestChaosRepeatsWithAndWithoutFollowOns(t *testing.T) {
	outcomes := map[string]bool{}
	bustest.Chaos(t, bustest.ChaosOptions{}, func(t testing.TB) func() {
		fake := bustest.New(t)
		client, calls, lossyCalls := newClient(t, fake, "naive", bus.ClientOptions{}), 0, 0
		publisher := publisherOf(t, client, shippedTopic)
		on(t, client, placedTopic, func(ctx context.Context, _ bus.Event[placed]) error {
			calls++
			return publisher.Publish(ctx, shipped{})
		})
		on(t, newClient(t, fake, "lossy", bus.ClientOptions{AtMostOnce: true}), placedTopic,
			func(context.Context, bus.Event[placed]) error { lossyCalls++; return nil })
		placeOrders(t, fake, "1")
		return func() {
			require.Equal(t, 1, lossyCalls)
			outcomes[fmt.Sprintf("%d calls, %d published", calls, len(bustest.Published(fake, shippedTopic)))] = true
		}
	})
	require.Subset(t, outcomes, map[string]bool{"1 calls, 1 published": true, "2 calls, 1 published": true, "2 calls, 2 published": true})
}

func TestChaosLetsDelayedEventsLeaveTheOrder(t *testing.T) {
	firsts := map[int]bool{}
	bustest.Chaos(t, bustest.ChaosOptions{}, func(t testing.TB) func() {
		fake := bustest.New(t)
		got := collect(t, fake, numbers)
		require.NoError(t, bustest.Deliver(fake, numbers, 1))
		require.NoError(t, bustest.Deliver(fake, numbers, 2, bus.After(time.Second)))
		require.NoError(t, fake.Advance(time.Second))
		return func() { firsts[(*got)[0]] = true }
	})
	require.Len(t, firsts, 2)
}

func TestChaosGivesEachRunAFreshApp(t *testing.T) {
	runs, open := 0, 0
	bustest.Chaos(t, bustest.ChaosOptions{Runs: 20}, func(t testing.TB) func() {
		require.Zero(t, open, "the last run's cleanups have run")
		runs, open = runs+1, open+1
		t.Cleanup(func() { open--; require.Error(t, t.Context().Err()) })
		fake := startShipping(t)
		placeOrders(t, fake, "1", "2")
		return func() { require.ElementsMatch(t, []shipped{{"1"}, {"2"}}, bustest.Published(fake, shippedTopic)) }
	})
	require.Equal(t, 20, runs)
}

func TestChaosFailsOnADeadLetterWithAShortTrace(t *testing.T) {
	failing := func(discard bool) scenario {
		return func(t testing.TB) func() {
			fake := bustest.New(t)
			on(t, newClient(t, fake, "broken", bus.ClientOptions{}), placedTopic, func(context.Context, bus.Event[placed]) error { return errBoom })
			placeOrders(t, fake, "1", "2", "3", "4", "5", "6")
			return func() {
				if discard {
					_, err := fake.Bus().DiscardAll(t.Context(), "broken")
					require.NoError(t, err)
				}
			}
		}
	}
	output := failureOf(t, func(t testing.TB) { bustest.Chaos(t, bustest.ChaosOptions{}, failing(false)) })
	require.Contains(t, output, `"broken" gave up on an event of "order-placed": boom`)
	require.Contains(t, output, "the last 40 of 48 deliveries")
	bustest.Chaos(t, bustest.ChaosOptions{Runs: 3}, failing(true))
}

func TestChaosRefusesToTestNothing(t *testing.T) {
	require.Contains(t, failureOf(t, func(outer testing.TB) {
		bustest.Chaos(outer, bustest.ChaosOptions{}, func(testing.TB) func() { bustest.New(outer); return nil })
	}), "pass the scenario's own t")
	require.Contains(t, failureOf(t, func(t testing.TB) {
		bustest.Chaos(t, bustest.ChaosOptions{Runs: -1}, newest(true))
	}), "use positive numbers")
}

func TestASeedReplaysAfterUnsubscribe(t *testing.T) {
	orders := map[string]bool{}
	for range 10 {
		bustest.Chaos(t, bustest.ChaosOptions{Seed: 3}, func(t testing.TB) func() {
			client := newClient(t, bustest.New(t), "c", bus.ClientOptions{})
			var order string
			ended := on(t, client, placedTopic, func(context.Context, bus.Event[placed]) error { return nil })
			on(t, client, shippedTopic, func(_ context.Context, e bus.Event[shipped]) error { order += e.Key; return nil })
			for i := range 10 {
				require.NoError(t, publisherOf(t, client, placedTopic).Publish(t.Context(), placed{strconv.Itoa(i)}))
				require.NoError(t, publisherOf(t, client, shippedTopic).Publish(t.Context(), shipped{strconv.Itoa(i)}))
			}
			require.NoError(t, ended.Unsubscribe(t.Context()))
			return func() { orders[order] = true }
		})
	}
	require.Len(t, orders, 1)
}
