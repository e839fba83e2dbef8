package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

func (p *process) tracer() driver.Tracer { return observe.Of(p.Bus).Store.(driver.Tracer) }

func (p *process) lookUp(term driver.Term, limit int) driver.Found {
	p.Helper()
	found, err := p.tracer().Lookup(p.ctx, term, limit)
	require.NoError(p, err)
	return found
}

// states returns the state of each of the key's events at its one subscriber, oldest first.
func (p *process) states(key string) (states []driver.State) {
	p.Helper()
	events := p.lookUp(driver.KeyTerm(key), 100).Events
	fates, err := p.tracer().Fates(p.ctx, events)
	require.NoError(p, err)
	for _, e := range events {
		require.Len(p, fates[e.ID], 1)
		states = append([]driver.State{fates[e.ID][0].State}, states...)
	}
	return states
}

// publishNumbered publishes n events, whose keys are the prefix and a number from 0 on.
func (p *process) publishNumbered(db *sql.DB, prefix string, n int) {
	p.Helper()
	publisher := p.publisher("a")
	require.NoError(p, bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
		for i := range n {
			require.NoError(p, publisher.Publish(ctx, note{Key: prefix + strconv.Itoa(i)}))
		}
		return nil
	}))
	p.flush()
}

func positions(found driver.Found) (all []int64) {
	for _, e := range found.Events {
		all = append(all, e.Position)
	}
	return all
}

func TestIndexIsKeptOnlyForAProcessThatLooksEventsUp(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		const lists = `SELECT count(*) FROM plugbus_tags`
		p := boot(t, db)
		p.listen("c", "a")
		p.start()
		for _, prefix := range []string{"x/", "y/", "z/"} {
			p.publishNumbered(db, prefix, 1_500)
		}
		require.Zero(t, number(t, db, lists))
		p.tracer().PrepareLookups()
		until(t, "two blocks are indexed", func() bool { return number(t, db, lists) == 6 })

		// These are in the first block, in the second, and beyond the index.
		require.Equal(t, []int64{4_201, 2_701, 1_201}, positions(p.lookUp(driver.KeyTerm("1200"), 10)))
		require.Equal(t, []int64{4_201, 2_701}, positions(p.lookUp(driver.KeyTerm("1200"), 2)))
		for key, seq := range map[string]int64{"x/0": 1, "Y/498": 1_999, "y/499": 2_000, "z/998": 3_999, "z/999": 4_000} {
			found := p.lookUp(driver.KeyTerm(key), 10)
			require.Equal(t, []int64{seq}, positions(found), key)
			require.Equal(t, []int64{seq}, positions(p.lookUp(driver.IDTerm(driver.ByFlow, found.Events[0].ID), 10)), key)
		}
	})
}

func TestLookupSaysSoUntilTheIndexHasCaughtUp(t *testing.T) {
	t.Parallel()
	db := testenv.SQLite(t)
	p := boot(t, db)
	p.publish("a", "first")
	execute(t, db, `WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 50000)
		INSERT INTO plugbus_events (event_id, topic, part, dated, missed_by, envelope) SELECT zeroblob(16), 'damaged', 0, 9e15, '', '' FROM n`)
	found := p.lookUp(driver.KeyTerm("k"), 10)
	require.True(t, found.Unsearched)
	require.Empty(t, found.Events)

	p.tracer().PrepareLookups()
	p.start()
	until(t, "the index has caught up", func() bool { return !p.lookUp(driver.KeyTerm("k"), 10).Unsearched })
	require.Equal(t, []int64{1}, positions(p.lookUp(driver.KeyTerm("k"), 10)))
}

func TestHealthyDeliveriesLeaveNoRecordAndTheOthersGoWithTheirEvents(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		count := func(table string) int { return number(t, db, `SELECT count(*) FROM plugbus_`+table) }
		p := boot(t, db)
		p.handle("c", tries(1), func(_ context.Context, e event) error {
			if e.Payload.Text == "bad" {
				return errors.New("broken")
			}
			return nil
		}, "a")
		p.tracer().PrepareLookups()
		p.start().publish("a", "bad")
		p.publishNumbered(db, "", 2_000)
		require.Equal(t, []int{0, 1}, []int{count("fates"), count("spans")})
		_, err := p.DiscardAll(p.ctx, "c")
		require.NoError(t, err)
		require.NoError(t, p.Replay(p.ctx, "c", time.Now().Add(time.Hour)))
		require.Equal(t, []int{1, 1}, []int{count("fates"), count("spans")})
		until(t, "a block is indexed", func() bool { return count("tags") == 3 })
		p.stop()

		p = bootWith(t, db, tinyRetention)
		p.listen("c", "b")
		_, err = p.start().Forget(p.ctx, "c")
		require.NoError(t, err)
		until(t, "only the span of the new subscription is left", func() bool {
			return count("events")+count("fates")+count("tags") == 0 && count("spans") == 1
		})
	})
}

func TestWhatFormat1SettledIsUnknown(t *testing.T) {
	onFormat1(t, func(t *testing.T, db *sql.DB) {
		p := bootWith(t, db, sqlstore.Options{Retention: 200 * 365 * 24 * time.Hour})
		p.listen("c", "a")
		require.Equal(t, []driver.State{driver.Unknown, driver.Unknown, driver.Dead, driver.Retrying, driver.Waiting, driver.Waiting}, p.states("k"))

		_, err := p.RedriveAll(p.ctx, "c")
		require.NoError(t, err)
		require.NoError(t, p.Resume(p.ctx, "c"))
		p.start().publish("a", "new")
		p.flush()
		states := p.states("k")
		require.Equal(t, []driver.State{driver.Unknown, driver.Unknown, driver.Handled}, states[:3])
		require.Equal(t, driver.Handled, states[6])
	})
}

func TestProcessOfFormat1ThatComesBackMakesItsTimeUnknown(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		isOpen := func() bool {
			return number(t, db, `SELECT count(*) FROM plugbus_unrecorded WHERE last_seq > 1000`) == 1
		}
		p := boot(t, db)
		p.listen("c", "a")
		p.start()
		execute(t, db, `INSERT INTO plugbus_leases (id, expires_at) VALUES (7, 9000000000000000)`)
		p.publish("a", "meanwhile")
		p.flush()
		require.Equal(t, []driver.State{driver.Unknown}, p.states("k"))
		until(t, "the process is noticed", isOpen)

		execute(t, db, `DELETE FROM plugbus_leases WHERE id = 7`)
		until(t, "its end is noticed", func() bool { return !isOpen() })
		p.publish("a", "after")
		p.flush()
		require.Equal(t, []driver.State{driver.Unknown, driver.Handled}, p.states("k"))
	})
}

func TestAttemptThatOutlastsItsSubscriptionIsUnknown(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db)
		c, err := p.NewClient("c", bus.ClientOptions{})
		require.NoError(t, err)
		entered, enter := gate(t)
		proceed, letGo := gate(t)
		subscription, err := bus.Subscribe(p.ctx, c, topic("a"), func(context.Context, event) error {
			enter()
			<-proceed
			return errors.New("broken")
		})
		require.NoError(t, err)
		p.start().publish("a", "running", "queued")
		receive(t, entered)
		require.NoError(t, subscription.Unsubscribe(p.ctx))
		letGo()
		p.flush()
		require.Equal(t, []driver.State{driver.Unknown, driver.Lost}, p.states("k"))
	})
}

func TestEventThatAMergeQueuesAgainIsNoLongerDiscarded(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db)
		p.handle("old", tries(1), func(context.Context, event) error { return errors.New("broken") }, "a")
		p.listen("new", "a")
		require.NoError(t, p.Pause(p.ctx, "new"))
		p.start().publish("a", "x")
		until(t, "it is discarded", func() bool {
			n, err := p.DiscardAll(p.ctx, "old")
			require.NoError(t, err)
			return n == 1
		})
		p.stop()

		p = boot(t, db)
		p.renamed("new", (&list{}).record, "old")
		require.NoError(t, p.Resume(p.ctx, "new"))
		p.start().flush()
		require.Equal(t, []driver.State{driver.Handled}, p.states("k"))
	})
}

// SQLite is left out, as there Unsubscribe would wait for the group's transaction.
func TestGroupThatOutlastsItsSubscriptionIsHandled(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	c, err := p.NewClient("c", bus.ClientOptions{})
	require.NoError(t, err)
	entered, enter := gate(t)
	proceed, letGo := gate(t)
	subscription, err := bus.SubscribeTx(p.ctx, c, db, topic("a"), func(_ context.Context, _ *sql.Tx, e event) error {
		if e.Payload.Text == "last" {
			enter()
			<-proceed
		}
		return nil
	})
	require.NoError(t, err)
	p.publish("a", append(upTo(9), "last")...)
	p.start()
	receive(t, entered)
	require.NoError(t, subscription.Unsubscribe(p.ctx))
	letGo()
	until(t, "the group has ended", func() bool { return p.stats("c").Handled == 10 })
	require.Equal(t, slices.Repeat([]driver.State{driver.Handled}, 10), p.states("k"))
}
