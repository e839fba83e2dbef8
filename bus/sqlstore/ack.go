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
func (w *worker) acknowledge() error {
	q, s := w.queue, w.queue.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.item.lease != s.lease.id {
		return errClaimLost
	}
	w.item.stage, q.acks = handled, append(q.acks, w.item)
	w.item.load.step(-1)
	w.item.load.unsure++
	s.room.fire()
	w.moveOn()
	if len(q.acks) == 1 {
		q.ackBy = time.Now().Add(ackWithin)
	}
	if len(q.acks) == 1 || len(q.acks) == readBatch {
		q.readNow.ring()
	}
	return nil
}

// settle commits a write together with the deletion of the given rows, and of
// those of all handled events. So no event of a key is recorded while an
// earlier one could still come again.
func (q *queue) settle(ctx context.Context, w *write, rows ...entry) error {
	s := q.store
	var acks []*item
	more := w.settle
	w.settle = func(tx sqldb.Session) error {
		// Writes of one commit run in turn, and commits too, so each ack is taken once.
		s.mu.Lock()
		acks = slices.Clone(q.acks[q.acking:])
		q.acking = len(q.acks)
		s.mu.Unlock()
		if err := deleteRows(tx, slices.Concat(entriesUnder(w.lease, acks), rows)); err != nil || more == nil {
			return err
		}
		return more(tx)
	}
	w.after = func(err error) { q.acked(len(acks), err) }
	return s.noteOutage(s.settlements.do(ctx, w))
}

// entriesUnder leaves out the items of other leases. Their events come again, if the database still has them.
func entriesUnder(lease int64, items []*item) (entries []entry) {
	for _, it := range items {
		if it.lease == lease {
			entries = append(entries, it.entry)
		}
	}
	return entries
}

// acked ends the writing of the first n acknowledgements.
func (q *queue) acked(n int, err error) {
	s := q.store
	s.mu.Lock()
	defer s.mu.Unlock()
	q.acking -= n
	if isOutage(err) {
		// The outage may end with a new lease, under which all that is handled meanwhile would come again.
		s.lease.until = time.Time{}
	}
	if err != nil || n == 0 {
		return
	}
	for _, it := range q.acks[:n] {
		q.window.finish(it.entry)
		it.load.unsure--
	}
	q.acks, q.ackBy = slices.Delete(q.acks, 0, n), time.Now().Add(ackWithin)
	q.wakeIfHungry()
}

func deleteRows(tx sqldb.Session, rows []entry) error {
	type clientRevision struct{ client, revision int64 }
	groups := map[clientRevision][]int64{}
	for _, e := range rows {
		key := clientRevision{e.client, e.revision}
		groups[key] = append(groups[key], e.seq)
	}
	for key, seqs := range groups {
		if err := tx.Exec("Acknowledge", key.client, key.revision, sqldb.List(seqs)); err != nil {
			return err
		}
	}
	return nil
}

// storeAcks returns once the rows of all events handled so far are gone.
func (q *queue) storeAcks(ctx context.Context) error {
	q.store.mu.Lock()
	none, lease := len(q.acks) == 0, q.store.lease.id
	q.store.mu.Unlock()
	if none {
		return nil
	}
	return q.settle(ctx, &write{lease: lease, onlyAcks: true})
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
