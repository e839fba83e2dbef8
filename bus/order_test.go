package bus_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func TestClientsWithOneWorkerSeeOneOrderWithCausesFirst(t *testing.T) {
	const publishers, each = 4, 2000
	r := newRig(t)
	effects := r.publisher("effects")
	relay := r.client("relay", bus.ClientOptions{Workers: 3})
	seen := make([][]int, 3)
	for i := range seen {
		c := r.client("listener"+strconv.Itoa(i), bus.ClientOptions{})
		r.subscribe(c, "effects", collect(&seen[i]))
		for topic := range publishers {
			r.subscribe(c, strconv.Itoa(topic), collect(&seen[i]))
		}
	}
	require.NoError(t, r.Start(r.ctx))
	var group sync.WaitGroup
	for topic := range publishers {
		r.subscribe(relay, strconv.Itoa(topic), func(ctx context.Context, e bus.Event[int]) error { return effects.Publish(ctx, -e.Payload) })
		p := r.publisher(strconv.Itoa(topic))
		group.Go(func() {
			for i := range each {
				assert.NoError(t, p.Publish(r.ctx, 1+topic*each+i))
			}
		})
	}
	group.Wait()
	r.flush()

	require.Len(t, seen[0], 2*publishers*each)
	require.Equal(t, seen[0], seen[1])
	require.Equal(t, seen[0], seen[2])
	before := map[int]bool{}
	for _, n := range seen[0] {
		require.True(t, n > 0 || before[-n], "effect %d came before its cause", n)
		before[n] = true
	}
}

func TestAStuckKeyHoldsUpNoOtherKey(t *testing.T) {
	inBubble(t, func(r *rig) {
		byValue := bus.NewTopic[int]("a").KeyedBy(strconv.Itoa)
		open := make(chan struct{})
		_, err := bus.Subscribe(r.ctx, r.client("c", bus.ClientOptions{Workers: 2}), byValue, func(_ context.Context, e bus.Event[int]) error {
			if e.Payload == 0 {
				<-open
			}
			return nil
		})
		require.NoError(r, err)
		p, err := bus.NewPublisher(r.producer, byValue)
		require.NoError(r, err)
		for i := range 100 {
			require.NoError(r, p.Publish(r.ctx, i%10))
		}
		synctest.Wait()
		require.EqualValues(r, 90, r.stats("c").Handled)

		require.NoError(r, r.Pause(r.ctx, "c"))
		close(open)
		synctest.Wait()
		require.EqualValues(r, 91, r.stats("c").Handled)
		require.NoError(r, r.Stop(r.ctx), "Stop resumes and drains")
		require.EqualValues(r, 100, r.stats("c").Handled)
	})
}

// slowCommits is a database whose commits take effect at once, but are reported after a delay.
type slowCommits struct {
	driver.Conn
	driver.Connector
	delays chan time.Duration
}

func (s slowCommits) Connect(context.Context) (driver.Conn, error) { return s, nil }
func (s slowCommits) Begin() (driver.Tx, error)                    { return s, nil }
func (s slowCommits) Close() error                                 { return nil }
func (s slowCommits) Rollback() error                              { return nil }

func (s slowCommits) Commit() error {
	time.Sleep(<-s.delays)
	return nil
}

func TestATransactionThatCommitsSecondIsNotReleasedFirst(t *testing.T) {
	inBubble(t, func(r *rig) {
		delays := make(chan time.Duration, 2)
		delays <- time.Second
		delays <- 0
		db := sql.OpenDB(slowCommits{delays: delays})
		defer db.Close()
		var seen []int
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&seen))
		p := r.publisher("a")

		var group sync.WaitGroup
		for i := range 2 {
			group.Go(func() {
				assert.NoError(r, bus.Transact(r.ctx, db, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, i) }))
			})
			synctest.Wait()
		}
		group.Wait()
		r.flush()
		require.Equal(r, []int{0, 1}, seen)
	})
}

func TestDelayedEventsArriveByDueTimeAndKeysExpire(t *testing.T) {
	inBubble(t, func(r *rig) {
		var seen []int
		r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&seen))
		p := r.publisher("a")
		for i, delay := range []time.Duration{3, 1, 1, -1, 2} {
			require.NoError(r, p.Publish(r.ctx, i, bus.After(delay*time.Hour)))
		}
		require.NoError(r, p.Publish(r.ctx, 10, bus.IdempotencyKey("k")))
		time.Sleep(2 * time.Hour)
		r.flush()
		require.EqualValues(r, 5, r.stats("c").Handled)

		time.Sleep(22*time.Hour - 1)
		require.NoError(r, p.Publish(r.ctx, 11, bus.IdempotencyKey("k")))
		time.Sleep(time.Nanosecond)
		require.NoError(r, p.Publish(r.ctx, 12, bus.IdempotencyKey("k")))
		require.NoError(r, r.Stop(r.ctx))
		require.Equal(r, []int{3, 10, 1, 2, 4, 0, 12}, seen)
	})
}
