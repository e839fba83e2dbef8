package sqlstore

import (
	"context"
	"math"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	// A client keeps this much of its queue in memory, whatever its backlog.
	readAheadRows, readAheadBytes = 4096, 8 << 20
	// A read grows from firstRead to maxRead rows, unless they are large.
	firstRead, maxRead, maxReadBytes = 16, 512, 4 << 20
	// So many queues are read at a time. At a start all are due, and the pool may have no limit.
	maxReaders = 16
)

// cursor is how far Fetch has come.
type cursor struct {
	seq       int64          // of the last row that was read, or skipped because another process owns it
	limit     int            // rows for the next read
	notBefore time.Time      // see batchPause
	handled   map[rowID]bool // the pending acks at the last rewind, whose rows must not be delivered again
}

// page is the result of one read.
type page struct {
	messages    []*message
	deliverable []*message // those of them that are for the dispatcher
	bytes       int
	lastSeq     int64 // of all events, if other processes own some of the client's partitions
	revision    int64
	paused      bool
}

// rowReader reads rows of the client's queue, in the given partitions, onto a page.
type rowReader func(tx sqldb.Session, p *page, client int64, parts partitions) error

// Fetch implements dispatch.Consumer. One query reads all partitions, so rewinding one rewinds them all.
func (q *queue) Fetch(life context.Context, request dispatch.Request) (batch dispatch.Batch[rowRef], err error) {
	c := &q.cursor
	if !notify.Sleep(life, time.Until(c.notBefore)) {
		return batch, life.Err()
	}
	p, err := q.readPage(len(request.Rewind) > 0, func(tx sqldb.Session, p *page, client int64, parts partitions) error {
		if parts.size() < partitionCount {
			// The cursor can move up to this event, and so skip other processes' backlog. It
			// must be read before the page, or it could skip rows that were added in between.
			if err := tx.Row("NewestSeq").Scan(&p.lastSeq); err != nil {
				return err
			}
		}
		return p.scan(tx, maxReadBytes, "ReadQueue", client, c.seq, int64(parts), c.limit)
	})
	if err != nil {
		return batch, err
	}
	batch.More = c.advance(p)
	batch.Messages = p.deliverable
	return batch, nil
}

// refetch is the dispatcher's Refetch. That knows the rows' sizes, so the page needs no limit.
func (q *queue) refetch(_ context.Context, seqs []int64) ([]*message, error) {
	p, err := q.readPage(false, func(tx sqldb.Session, p *page, client int64, parts partitions) error {
		return p.scan(tx, math.MaxInt, "ReadListed", client, sqldb.List(seqs), int64(parts))
	})
	return p.deliverable, err
}

// readPage reads rows under the current lease, and prepares them for the dispatcher.
func (q *queue) readPage(rewind bool, readRows rowReader) (p page, err error) {
	s, c := q.store, &q.cursor
	s.mu.Lock()
	if rewind {
		c.seq, c.handled = 0, map[rowID]bool{}
		for _, a := range q.pendingAcks() {
			c.handled[a.rowID] = true
		}
	}
	id, parts, current, acksBehind := q.id, q.owned, s.lease, len(s.acks) >= maxPendingAcks
	s.mu.Unlock()
	if parts == 0 {
		return p, nil
	}

	err = s.step("reading events", func(ctx context.Context) error {
		if acksBehind {
			if err := s.storeAcks(ctx); err != nil {
				return err
			}
		}
		s.reading <- struct{}{}
		defer func() { <-s.reading }()
		if rewind { // as it is after each new claim
			if err := q.recoverCrashed(ctx, id, parts); err != nil {
				return err
			}
		}
		return s.DB.Read(ctx, func(tx sqldb.Session) error {
			if err := readRows(tx, &p, id, parts); err != nil {
				return err
			}
			return p.verify(tx, id, &current)
		})
	})
	if err != nil {
		return p, err
	}
	s.advanceCheckpoint(current)

	s.mu.Lock()
	defer s.mu.Unlock()
	if current.id != s.lease.id {
		return p, dispatch.ErrClaimLost // the page's revision may be from before a restore
	}
	q.applyRevision(p.revision, p.paused)
	for _, m := range p.messages {
		m.Version, m.Ref.client, m.Ref.stored, m.Ref.lease = [2]int64{current.id, m.Ref.revision}, id, q.stored, current.id
		m.Subscription = q.handlers.For(m.Event.Topic)
		m.Unroutable = m.Subscription == nil
		skipped := m.Unroutable && q.stored.skips(m.Event.Topic)
		if !skipped && !c.handled[m.Ref.rowID] {
			p.deliverable = append(p.deliverable, m)
		}
	}
	return p, nil
}

// advance moves past the page, fits the limit to its rows' size, and reports whether the queue may have more.
func (c *cursor) advance(p page) (more bool) {
	n := len(p.messages)
	if n > 0 {
		c.seq = p.messages[n-1].Seq
	}
	switch {
	case p.bytes > maxReadBytes:
		c.limit = n
	case n == c.limit:
		c.limit = min(2*n, maxRead)
	default:
		c.seq, c.notBefore = max(c.seq, p.lastSeq), time.Now().Add(batchPause(n))
		return false
	}
	return true
}

// verify checks the lease after the rows were read, and moves its checkpoint up to them.
func (p *page) verify(tx sqldb.Session, client int64, current *lease) (err error) {
	// Verify an empty page too: the connection may lead to a standby that is behind.
	*current, err = current.verifyRead(tx)
	if err != nil || len(p.messages) == 0 {
		return err
	}
	// Read the revision after the page, so that it shows any pause or replay that came before those rows.
	return tx.Row("ReadRevision", client).Scan(&p.revision, &p.paused)
}

// scan adds the query's rows to the page, until they exceed maxBytes.
func (p *page) scan(tx sqldb.Session, maxBytes int, query sqldb.Query, args ...any) error {
	return tx.Each(func(rows driver.Rows) error {
		m := &message{}
		var retryAt int64
		var row sqldb.EventRow
		if err := rows.Scan(&m.Seq, &m.Ref.revision, &m.Partition, &m.Attempts, &retryAt, &row.ID, &row.Topic, &row.Envelope); err != nil {
			return err
		}
		m.Event, m.Err = row.Decode()
		m.OrderKey, m.Size, m.Ref.seq = m.Event.Key, len(row.Envelope), m.Seq
		m.RetryAt, m.Crashes = decodeRetryAt(retryAt)
		p.messages = append(p.messages, m)
		p.bytes += m.Size
		if p.bytes > maxBytes {
			return sqldb.ErrSkipRest
		}
		return nil
	}, query, args...)
}
