package conformance

import (
	"context"
	"database/sql"
	"maps"
	"slices"
	"sync"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// journal is a world with a client, "c", whose handlers write a row for each event.
//
// Where a group ends depends on the store and on the machine's speed. So the cases
// check what must hold for any grouping, and give a group every chance to form.
type journal struct {
	*world
	workers int
	calls   recorder // each event that a handler has had, whatever came of it

	openedEarly bool // see whileHeld

	mu      sync.Mutex
	written int
	txs     map[*sql.Tx]bool
	sizes   []int // of the batches
}

type (
	txHandler    = func(context.Context, *sql.Tx, event) error
	batchHandler = func(context.Context, []event) error
)

// withOneAndSeveralWorkers runs each case on both of memory's schedulers. A durable store
// has only one, so there the cases take turns, which halves the time of the suite.
func withOneAndSeveralWorkers(durable bool, cases map[string]func(*journal)) map[string]func(*world) {
	all := map[string]func(*world){}
	for i, name := range slices.Sorted(maps.Keys(cases)) {
		if !durable || i%2 == 0 {
			all[name] = func(w *world) { cases[name](w.journal(1)) }
		}
		if !durable || i%2 == 1 {
			all[name+"WithSeveralWorkers"] = func(w *world) { cases[name](w.journal(3)) }
		}
	}
	return all
}

func (w *world) journal(workers int) *journal {
	w.Helper()
	_, err := w.DB.ExecContext(w.ctx, "CREATE TABLE journal (n INTEGER NOT NULL, k TEXT NOT NULL, words TEXT NOT NULL)")
	require.NoError(w, err)
	return &journal{world: w, workers: workers, txs: map[*sql.Tx]bool{}}
}

// writer makes the client "c".
func (j *journal) writer(options bus.ClientOptions) *bus.Client {
	j.Helper()
	options.Workers = j.workers
	return j.client("c", options)
}

func (j *journal) subscribeTx(c *bus.Client, topic bus.Topic[note], h txHandler) *bus.Subscription {
	j.Helper()
	s, err := bus.SubscribeTx(j.ctx, c, j.DB, topic, h)
	require.NoError(j, err)
	return s
}

func (j *journal) subscribeBatch(c *bus.Client, topic bus.Topic[note], h batchHandler, options ...bus.SubscribeOption) *bus.Subscription {
	j.Helper()
	s, err := bus.SubscribeBatch(j.ctx, c, topic, func(ctx context.Context, events []event) error {
		j.mu.Lock()
		j.sizes = append(j.sizes, len(events))
		j.mu.Unlock()
		return h(ctx, events)
	}, options...)
	require.NoError(j, err)
	return s
}

// write is a handler for SubscribeTx.
func (j *journal) write(ctx context.Context, tx *sql.Tx, e event) error {
	_ = j.calls.record(ctx, e) // it cannot fail
	j.mu.Lock()
	j.written++
	j.txs[tx] = true
	n := j.written
	j.mu.Unlock()
	_, err := tx.ExecContext(ctx, "INSERT INTO journal VALUES ($1, $2, $3)", n, e.Key, e.Payload.Text)
	return err
}

// writeOnce is a handler for Subscribe.
func (j *journal) writeOnce(ctx context.Context, e event) error { return j.writeAll(ctx, []event{e}) }

// writeAll is a handler for SubscribeBatch.
func (j *journal) writeAll(ctx context.Context, events []event) error {
	return bus.Once(ctx, j.DB, func(ctx context.Context, tx *sql.Tx) error {
		for _, e := range events {
			if err := j.write(ctx, tx, e); err != nil {
				return err
			}
		}
		return nil
	})
}

// rows returns the texts that have been committed for the key, in the order of their writes.
func (j *journal) rows(key string) (texts []string) {
	j.Helper()
	rows, err := j.DB.QueryContext(j.ctx, "SELECT words FROM journal WHERE k = $1 ORDER BY n", key)
	require.NoError(j, err)
	defer rows.Close()
	for rows.Next() {
		var text string
		require.NoError(j, rows.Scan(&text))
		texts = append(texts, text)
	}
	require.NoError(j, rows.Err())
	return texts
}

func (j *journal) batchSizes() []int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return slices.Clone(j.sizes)
}

func (j *journal) transactions() int {
	j.mu.Lock()
	defer j.mu.Unlock()
	return len(j.txs)
}

// counts is the part of Stats that groups must keep exact.
type counts struct{ handled, retried, dropped, dead, backlog int }

func (j *journal) requireCounts(want counts) {
	j.Helper()
	s := j.stats("c")
	require.Equal(j, want, counts{int(s.Handled), int(s.Retried), int(s.Dropped), s.Dead, s.Backlog})
}

func (j *journal) queue(topic bus.Topic[note], key string, texts ...string) {
	j.Helper()
	p := publisherOf(j.world, topic)
	for _, text := range texts {
		require.NoError(j, p.Publish(j.ctx, note{key, text}))
	}
}

// run starts the bus, and waits until the queues are empty.
func (j *journal) run() {
	j.Helper()
	j.start()
	j.flush()
}

// untilHandled is for cases with a RetryAfter, whose wait a fake's Flush does not end.
func (j *journal) untilHandled(n int) {
	j.Helper()
	j.until("the events are handled", func() bool {
		if j.fake != nil {
			require.NoError(j, j.bus.Pause(j.ctx, "c")) // or Advance would run them, with one attempt each
			j.advanceFake(10 * fakeStep)
			require.NoError(j, j.bus.Resume(j.ctx, "c"))
			j.flush()
		}
		return int(j.stats("c").Handled) >= n
	})
	j.flush()
}

// brokenMemos is the topic "notes", on which the events of "memos" cannot be read.
func brokenMemos() bus.Topic[note] {
	return bus.UpgradedFrom(topic("notes"), memoTopic(), func(memo) (note, error) { return note{}, errBroken })
}

func has(events []event, text string) bool {
	return slices.ContainsFunc(events, func(e event) bool { return e.Payload.Text == text })
}
