package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// beyondReadAhead is more events than a client keeps in memory.
const beyondReadAhead = 6000

var errDependency = errors.New("the dependency is down")

// publishMany publishes n events on topic "a", in one transaction.
func (p *process) publishMany(db *sql.DB, n int, each func(i int) note) {
	p.Helper()
	publisher := p.publisher("a")
	require.NoError(p, bus.Transact(p.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
		for i := range n {
			if err := publisher.Publish(ctx, each(i)); err != nil {
				return err
			}
		}
		return nil
	}))
}

func numbered(key string) func(int) note {
	return func(i int) note { return note{key, strconv.Itoa(i)} }
}

func ownKey(text string) func(int) note {
	return func(i int) note { return note{strconv.Itoa(i), text} }
}

func TestOtherKeysPassAFailingOneHoweverManyEventsAreBehindIt(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		var mended atomic.Bool
		var failing, others list
		policy := bus.ClientOptions{Retry: bus.Retry{Attempts: bus.Forever, Min: time.Microsecond, Max: 10 * time.Millisecond}}
		p := boot(t, db).handle("c", policy, func(ctx context.Context, e event) error {
			switch {
			case e.Key != "failing":
				return others.record(ctx, e)
			case !mended.Load(), e.Attempt == 1 && strings.HasSuffix(e.Payload.Text, "500"):
				return errDependency
			}
			return failing.record(ctx, e)
		}, "a")
		p.publishMany(db, beyondReadAhead, numbered("failing"))
		p.publishMany(db, 160, ownKey("x"))
		p.start()
		until(t, "the other keys are handled", func() bool { return len(others.all()) == 160 })
		require.Empty(t, failing.all())

		mended.Store(true)
		p.flush()
		require.Equal(t, upTo(beyondReadAhead), failing.all())
	})
}

func TestKeysInALongBackoffLeaveAllWorkersFree(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db).handle("c", bus.ClientOptions{Workers: 4, Retry: bus.Retry{Min: 30 * time.Minute}}, func(_ context.Context, e event) error {
			if e.Payload.Text == "bad" {
				return errDependency
			}
			return nil
		}, "a")
		p.start().publishMany(db, 4, func(i int) note { return note{"bad " + strconv.Itoa(i), "bad"} })
		until(t, "the four wait", func() bool { return p.stats("c").Waiting == 4 })
		p.publishMany(db, 20, ownKey("good"))
		until(t, "the others are handled", func() bool { return p.stats("c").Handled == 20 })
	})
}

func TestOtherKeysPassAHungHandlerHoweverManyEventsAreBehindIt(t *testing.T) {
	t.Parallel()
	db := testenv.SQLite(t)
	var hung, others list
	p := boot(t, db)
	opened, open := gate(t)
	p.handle("c", bus.ClientOptions{Workers: 2}, func(ctx context.Context, e event) error {
		if e.Key != "hung" {
			return others.record(ctx, e)
		}
		<-opened
		return hung.record(ctx, e)
	}, "a")
	p.publishMany(db, beyondReadAhead, numbered("hung"))
	p.publish("a", "passes")
	p.start()
	until(t, "the other key is handled", func() bool { return len(others.all()) == 1 })
	open()
	p.flush()
	require.Equal(t, upTo(beyondReadAhead), hung.all())
}

// It reads the size of the heap, so it runs before the parallel tests.
func TestWaitingEventsAndThoseBehindThemStayInTheDatabase(t *testing.T) {
	heap := func() int {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int(m.HeapAlloc)
	}
	const keys, perKey, size = 240, 2, 100 << 10
	db, text := testenv.SQLite(t), strings.Repeat("x", size)
	var mended atomic.Bool
	p := boot(t, db).handle("c", bus.ClientOptions{}, func(_ context.Context, e event) error {
		if e.Key != "k" && (!mended.Load() || e.Payload.Text != text) {
			return bus.RetryAfter(time.Hour, errDependency)
		}
		return nil
	}, "a")
	for range perKey {
		p.publishMany(db, keys, ownKey(text))
	}
	p.publish("a", "passes")
	before := heap()
	p.start()
	until(t, "the last event is handled", func() bool { return p.stats("c").Handled == 1 })
	require.Less(t, heap()-before, 16<<20, "of %d bytes that are queued", keys*perKey*size)

	mended.Store(true)
	waiting, err := p.WaitingEvents(p.ctx, "c", bus.Page{Limit: keys + 1})
	require.NoError(t, err)
	require.Len(t, waiting, keys)
	var ids []bus.ID
	for _, w := range waiting {
		ids = append(ids, w.ID)
	}
	_, err = p.RetryNow(p.ctx, "c", ids...)
	require.NoError(t, err)
	p.flush()
	require.EqualValues(t, keys*perKey+1, p.stats("c").Handled)
}

func TestErrorsOfSettledEventsArePruned(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := bootWith(t, db, sqlstore.Options{Retention: time.Nanosecond}).handle("c", tries(2), func(_ context.Context, e event) error {
			if e.Payload.Text == "waits" {
				return bus.RetryAfter(time.Hour, errDependency)
			}
			return errDependency
		}, "a")
		p.start().publish("a", "dies", "waits")
		until(t, "one is dead and one waits", func() bool { s := p.stats("c"); return s.Dead == 1 && s.Waiting == 1 })
		until(t, "only the waiting one's error is left", func() bool { return number(t, db, `SELECT count(*) FROM plugbus_failures`) == 1 })
		require.Equal(t, 1, p.stats("c").Waiting)
	})
}

func TestAnOutageOfTenMinutesCostsOneWorkerAtMostSixtyEvents(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		db, mended := oneConnection(t), time.Now().Add(10*time.Minute)
		p := boot(t, db)
		p.ctx = context.Background() // the usual patience would run out on this clock
		defer p.stop()
		p.abandoned = true
		p.handle("c", bus.ClientOptions{}, func(context.Context, event) error {
			if time.Now().Before(mended) {
				return errDependency
			}
			return nil
		}, "a")
		p.publishMany(db, 500, ownKey("x"))
		p.start()
		time.Sleep(time.Until(mended) - time.Second)
		require.True(t, p.stats("c").Probing)
		p.flush()
		s := p.stats("c")
		require.LessOrEqual(t, s.Dead, 60)
		require.GreaterOrEqual(t, s.Dead, 42, "as many as if each had kept the worker")
		require.EqualValues(t, 500-s.Dead, s.Handled)
	})
}
