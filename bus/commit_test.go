package bus_test

import (
	"context"
	"database/sql"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

type transactFunc = func(context.Context, *sql.DB, func(context.Context, *sql.Tx) error) error

func transactWith(ctx context.Context, db *sql.DB, fn func(context.Context, *sql.Tx) error) error {
	tx, err := db.Begin()
	if err != nil {
		return err
	}
	return bus.TransactWith(ctx, tx, fn)
}

func join(ctx context.Context, db *sql.DB, fn func(context.Context, *sql.Tx) error) error {
	return joinAs(ctx, db, asItIs, fn)
}

// commits runs transactions that each publish a number.
type commits struct {
	*rig
	transact transactFunc
	running  sync.WaitGroup
	seen     []int
}

func withCommits(t *testing.T, kinds map[string]transactFunc, test func(*commits)) {
	for name, transact := range kinds {
		t.Run(name, func(t *testing.T) {
			inBubble(t, func(r *rig) {
				c := &commits{rig: r, transact: transact}
				r.subscribe(r.client("c", bus.ClientOptions{}), "a", collect(&c.seen))
				test(c)
			})
		})
	}
}

// database returns one whose first commit takes that long.
func (c *commits) database(first time.Duration) *sql.DB {
	delays := make(chan time.Duration, 1)
	delays <- first
	close(delays)
	db := sql.OpenDB(slowCommits{delays: delays})
	c.Cleanup(func() { _ = db.Close() })
	return db
}

// commit returns how long the transaction took.
func (c *commits) commit(ctx context.Context, db *sql.DB, n int) time.Duration {
	began := time.Now()
	assert.NoError(c, c.transact(ctx, db, func(ctx context.Context, _ *sql.Tx) error { return c.publisher("a").Publish(ctx, n) }))
	return time.Since(began)
}

func (c *commits) begin(db *sql.DB, n int) {
	c.running.Go(func() { c.commit(c.ctx, db, n) })
	synctest.Wait()
}

func (c *commits) released() []int {
	c.running.Wait()
	c.flush()
	return c.seen
}

var allKinds = map[string]transactFunc{"Transact": bus.Transact, "TransactWith": transactWith, "Join": join}

func TestACommitThatHangsHoldsUpNoOtherDatabase(t *testing.T) {
	withCommits(t, allKinds, func(c *commits) {
		hanging, other := c.database(time.Hour), c.database(0)
		c.begin(hanging, 0)
		assert.LessOrEqual(c, c.commit(c.ctx, other, 1), 100*time.Millisecond)
		c.begin(hanging, 2) // which waits for the first
		assert.Zero(c, c.commit(c.ctx, other, 3))
		require.Equal(c, []int{1, 3}, c.released()[:2])
	})
}

func TestTwoPoolsThatMayShareADatabaseKeepTheOrderOfCommits(t *testing.T) {
	withCommits(t, allKinds, func(c *commits) {
		c.begin(c.database(50*time.Millisecond), 0)
		c.commit(c.ctx, c.database(0), 1)
		require.Equal(c, []int{0, 1}, c.released())
	})
}

func TestBehindACommitThatHangsATransactionKeepsItsDeadlineAndItsPlace(t *testing.T) {
	withCommits(t, map[string]transactFunc{"Transact": bus.Transact, "TransactWith": transactWith}, func(c *commits) {
		db := c.database(time.Hour)
		c.begin(db, 0)
		ctx, cancel := context.WithTimeout(c.ctx, time.Minute)
		defer cancel()
		assert.Equal(c, time.Minute, c.commit(ctx, db, 1))
		c.flush()
		assert.Equal(c, []int{0, 1}, c.seen)
		c.running.Wait()
	})
}
