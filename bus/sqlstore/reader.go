package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// keepReading is the queue's goroutine. It fills the window, and stores acknowledgements.
func (q *queue) keepReading() {
	s := q.store
	for limit, wait := 16, time.Duration(0); s.sleep(wait, q.readNow); {
		s.mu.Lock()
		q.window.sweep()
		read, ack := q.wantsRead(), len(q.acks) >= readBatch || len(q.acks) > 0 && !time.Now().Before(q.ackBy)
		if wait = time.Hour; len(q.acks) > 0 {
			wait = time.Until(q.ackBy)
		}
		s.mu.Unlock()

		ok, got := true, 0
		if ack {
			wait, ok = 0, s.step("acknowledging events", q.storeAcks)
		}
		if read {
			wait, ok = 0, s.step("reading events", func(ctx context.Context) (err error) {
				got, err = q.read(ctx, &limit)
				return err
			}) && ok
		}
		if !ok {
			s.sleep(afterFailure, nil)
		} else if got > 1 {
			s.sleep(gather(got), nil)
		}
	}
}

// read adds the next rows to the window, and fits the limit to their size. If
// it reached the end of the queue, it returns how many there were.
func (q *queue) read(ctx context.Context, limit *int) (int, error) {
	s := q.store
	s.mu.Lock()
	id, after, parts, resets, held := q.id, q.readTo, q.owned, q.resets, s.lease
	q.unread = false
	s.mu.Unlock()

	var items []*item
	var revision, last int64
	var paused bool
	bytes := 0
	err := s.db.Read(ctx, func(tx sqldb.Session) (err error) {
		if parts.size() < partitionCount {
			// Read first, this lets the next read skip the backlog of other processes.
			if err := tx.Row("LastQueued", id).Scan(&last); err != nil {
				return err
			}
		}
		items, bytes, err = readItems(tx, id, after, parts, *limit)
		if err != nil {
			return err
		}
		// Even the absence of rows needs this, as the connection may lead to a standby that is behind.
		if held, err = held.verifyRead(tx); err != nil || len(items) == 0 {
			return err
		}
		// Read second, this shows any pause or replay that came before those rows.
		return tx.Row("ReadRevision", id).Scan(&revision, &paused)
	})
	if err == nil {
		s.advance(held)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	if err != nil || resets != q.resets || q.stored.observe(revision, paused) {
		q.unread = true
		return 0, err
	}
	q.fill(items)
	switch {
	case bytes > windowBytes/2:
		*limit = len(items)
	case len(items) == *limit:
		*limit = min(2**limit, readBatch)
	default:
		q.readTo = max(q.readTo, last)
		return len(items), nil
	}
	q.unread = true
	return 0, nil
}

// readItems stops at the limit, or once it has half a window's bytes.
func readItems(tx sqldb.Session, client, after int64, parts partitions, limit int) (items []*item, bytes int, err error) {
	err = tx.Each(func(rows driver.Rows) error {
		it, err := scanItem(rows)
		if items, bytes = append(items, it), bytes+it.size; err == nil && bytes > windowBytes/2 {
			return sqldb.ErrSkipRest
		}
		return err
	}, "ReadQueue", client, after, int64(parts), limit)
	return items, bytes, err
}

func (q *queue) fill(items []*item) {
	for _, it := range items {
		q.readTo, it.handler = it.seq, q.handlerOf(it.event.Topic)
		it.lease, it.client, it.load = q.store.lease.id, q.id, &q.stored.load
		if (it.handler != nil || !q.stored.setAside(it.event.Topic)) && q.window.add(it) {
			q.lead(it)
		}
	}
}

func scanItem(rows driver.Rows) (*item, error) {
	it := &item{}
	var part, retryAt int64
	var row eventRow
	if err := rows.Scan(&it.seq, &it.revision, &part, &it.attempts, &retryAt, &row.id, &row.topic, &row.envelope); err != nil {
		return it, err
	}
	it.part, it.retryAt, it.size = 1<<part, time.UnixMicro(retryAt), len(row.envelope)
	it.event, it.damage = row.decode()
	it.eventID = it.event.ID
	return it, nil
}
