package sqlstore

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// ackWithin is how long the row of a handled event may stay. A crash within it repeats the event.
const ackWithin = 25 * time.Millisecond

// acknowledge settles an item whose attempt left nothing to store, without waiting for the database.
func (w *worker) acknowledge() {
	q, s := w.queue, w.queue.store
	s.mu.Lock()
	defer s.mu.Unlock()
	w.item.stage, q.acks = handled, append(q.acks, w.item.entry)
	q.stored.load.step(-1)
	q.stored.load.unsure++
	s.room.fire()
	w.moveOn()
	if len(q.acks) == 1 {
		q.ackBy = time.Now().Add(ackWithin)
	}
	if len(q.acks) == 1 || len(q.acks) == readBatch {
		q.readNow.ring()
	}
}

// settle commits a write together with the deletion of the given rows, and of
// those of all handled events. So no event of a key is recorded while an
// earlier one could still come again.
func (q *queue) settle(ctx context.Context, w *write, rows ...entry) error {
	s := q.store
	var acks []entry
	more := w.settle
	w.settle = func(tx sqldb.Session) error {
		// Writes of one commit run in turn, and commits too, so each ack is taken once.
		s.mu.Lock()
		acks = slices.Clone(q.acks[q.acking:])
		q.acking = len(q.acks)
		s.mu.Unlock()
		if err := q.deleteRows(tx, slices.Concat(acks, rows)); err != nil || more == nil {
			return err
		}
		return more(tx)
	}
	w.after = func(err error) { q.acked(len(acks), err == nil) }
	return s.noteOutage(s.settlements.do(ctx, w))
}

// acked ends the writing of the first n acknowledgements.
func (q *queue) acked(n int, stored bool) {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	if q.acking -= n; !stored || n == 0 {
		return
	}
	for _, e := range q.acks[:n] {
		q.window.finish(e)
	}
	q.acks, q.ackBy = slices.Delete(q.acks, 0, n), time.Now().Add(ackWithin)
	q.stored.load.unsure -= n
	q.wakeIfHungry()
}

func (q *queue) deleteRows(tx sqldb.Session, rows []entry) error {
	byRevision := map[int64][]int64{}
	for _, e := range rows {
		byRevision[e.revision] = append(byRevision[e.revision], e.seq)
	}
	// Given a list for the key's second column, PostgreSQL may scan the client's whole backlog instead.
	listed := tx.Pick(`client = $1 AND `+tx.In("seq", "$3"),
		`ctid = ANY(ARRAY(SELECT (SELECT ctid FROM plugbus_queue WHERE client = $1 AND seq = n) FROM unnest($3::text::bigint[]) n))`)
	for revision, seqs := range byRevision {
		if err := tx.Exec(`DELETE FROM plugbus_queue WHERE revision = $2 AND `+listed, q.id, revision, tx.List(seqs)); err != nil {
			return err
		}
	}
	return nil
}

// storeAcks returns once the rows of all events handled so far are gone.
func (q *queue) storeAcks(ctx context.Context) error {
	q.store.mu.Lock()
	none := len(q.acks) == 0
	q.store.mu.Unlock()
	if none {
		return nil
	}
	return q.settle(ctx, &write{})
}

func (s *store) storeAcks(ctx context.Context) (err error) {
	s.mu.Lock()
	queues := slices.Collect(maps.Values(s.queues))
	s.mu.Unlock()
	for _, q := range queues {
		err = errors.Join(err, q.storeAcks(ctx))
	}
	return err
}
