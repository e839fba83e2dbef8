package bulk

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"hash/crc32"
	"slices"
)

// Work is what a caller does in a transaction.
type Work = func(context.Context, *sql.Tx) error

// errRunAlone tells a caller that its group has rolled back.
var errRunAlone = errors.New("the shared transaction has rolled back")

// Transactor runs the work of several callers in one transaction.
type Transactor struct {
	transact func(context.Context, Work) error
	queues   []queue[*call]
}

type call struct {
	ctx     context.Context
	key     string
	work    Work
	outcome chan error
}

// NewTransactor shares the transactions that transact begins and commits, as
// bus.Transact does. Up to parallel groups run at a time, for different keys.
func NewTransactor(transact func(context.Context, Work) error, parallel int) *Transactor {
	t := &Transactor{transact: transact}
	for range parallel {
		t.queues = append(t.queues, newQueue[*call]())
	}
	return t
}

// Transact returns nil once the work is committed. The key names the row that
// the work locks, and ctx must not belong to a handler or another transaction.
//
// If any work of a group fails, each runs again alone, so it should do nothing
// outside its transaction. A failed commit fails them all: it may have
// succeeded, and then a second run would do everything twice.
func (t *Transactor) Transact(ctx context.Context, key string, work Work) error {
	q := t.queues[crc32.ChecksumIEEE([]byte(key))%uint32(len(t.queues))]
	mine := &call{ctx: ctx, key: key, work: work, outcome: make(chan error, 1)}
	leads, err := q.wait(ctx, mine)
	if err != nil {
		return err
	}
	if leads {
		t.lead(q, mine)
	}
	err = <-mine.outcome
	if errors.Is(err, errRunAlone) {
		return t.transact(ctx, work)
	}
	return err
}

// lead runs one group, and tells each of its calls the outcome.
func (t *Transactor) lead(q queue[*call], mine *call) {
	defer q.stepDown()
	group := []*call{mine}
	outcome := errRunAlone // stays after a panic
	defer func() {
		for _, c := range group {
			c.outcome <- outcome
		}
	}()

	// The transaction has none of the leader's values, such as its trace, but ends with its context.
	shared, cancel := context.WithCancel(context.Background())
	defer cancel()
	detach := context.AfterFunc(mine.ctx, cancel)
	defer detach()

	committing := false
	err := t.transact(shared, func(ctx context.Context, tx *sql.Tx) error {
		group = append(group, q.gather()...)
		if err := runAll(ctx, tx, group); err != nil {
			return err
		}
		// From here on, a leader that gives up must not fail the others.
		committing = detach()
		if !committing {
			return mine.ctx.Err()
		}
		return nil
	})
	if committing || len(group) == 1 {
		outcome = err
	}
}

// runAll goes in the order of the keys, so that groups in different processes cannot deadlock.
func runAll(ctx context.Context, tx *sql.Tx, group []*call) error {
	slices.SortStableFunc(group, func(a, b *call) int { return cmp.Compare(a.key, b.key) })
	for _, c := range group {
		if err := c.work(callContext{c.ctx, context.WithoutCancel(ctx)}, tx); err != nil {
			return err
		}
	}
	return nil
}

// callContext is a caller's context with the values of the shared transaction's.
// What it publishes follows that transaction, and stays in the caller's trace.
type callContext struct {
	context.Context
	transaction context.Context
}

func (c callContext) Value(key any) any {
	if value := c.transaction.Value(key); value != nil {
		return value
	}
	return c.Context.Value(key)
}
