package sqlstore

import (
	"context"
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
	messages []*message
	bytes    int
	lastSeq  int64 // of the client's whole queue, if other processes own some of its partitions
	revision int64
	paused   bool
}

// Fetch implements dispatch.Consumer. One query reads all partitions, so rewinding one rewinds them all.
func (q *queue) Fetch(life context.Context, request dispatch.Request) (batch dispatch.Batch[rowRef], err error) {
	s, c := q.store, &q.cursor
	if !notify.Sleep(life, time.Until(c.notBefore)) {
		return batch, life.Err()
	}
	s.mu.Lock()
	if len(request.Rewind) > 0 {
		c.seq, c.handled = 0, map[rowID]bool{}
		for _, a := range q.pendingAcks() {
			c.handled[a.rowID] = true
		}
	}
	id, parts, current, acksBehind := q.id, q.owned, s.lease, len(s.acks) >= maxPendingAcks
	s.mu.Unlock()
	if parts == 0 {
		return batch, nil
	}

	var p page
	err = s.step("reading events", func(ctx context.Context) error {
		if acksBehind {
			if err := s.storeAcks(ctx); err != nil {
				return err
			}
		}
		return s.DB.Read(ctx, func(tx sqldb.Session) error { return p.read(tx, id, parts, c, &current) })
	})
	if err != nil {
		return batch, err
	}
	s.advanceCheckpoint(current)
	batch.More = c.advance(p)

	s.mu.Lock()
	defer s.mu.Unlock()
	if current.id != s.lease.id {
		return batch, dispatch.ErrClaimLost // the page's revision may be from before a restore
	}
	q.applyRevision(p.revision, p.paused)
	for _, m := range p.messages {
		m.Version, m.Ref.stored, m.Ref.lease = [2]int64{current.id, m.Ref.revision}, q.stored, current.id
		m.Subscription = q.handlers.For(m.Event.Topic)
		m.Unroutable = m.Subscription == nil
		skipped := m.Unroutable && q.stored.skips(m.Event.Topic)
		if !skipped && !c.handled[m.Ref.rowID] {
			batch.Messages = append(batch.Messages, m)
		}
	}
	return batch, nil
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

// read reads the rows after the cursor, and moves the lease's checkpoint up to them.
func (p *page) read(tx sqldb.Session, client int64, parts partitions, c *cursor, current *lease) (err error) {
	if parts.size() < partitionCount {
		// The cursor can move up to this row, and so skip other processes' backlog. It
		// must be read before the page, or it could skip rows that were added in between.
		if err := tx.Row("LastQueued", client).Scan(&p.lastSeq); err != nil {
			return err
		}
	}
	if err := p.readRows(tx, client, parts, c); err != nil {
		return err
	}
	// Verify an empty page too: the connection may lead to a standby that is behind.
	*current, err = current.verifyRead(tx)
	if err != nil || len(p.messages) == 0 {
		return err
	}
	// Read the revision after the page, so that it shows any pause or replay that came before those rows.
	return tx.Row("ReadRevision", client).Scan(&p.revision, &p.paused)
}

func (p *page) readRows(tx sqldb.Session, client int64, parts partitions, c *cursor) error {
	return tx.Each(func(rows driver.Rows) error {
		m := &message{}
		var retryAt int64
		var row sqldb.EventRow
		if err := rows.Scan(&m.Seq, &m.Ref.revision, &m.Partition, &m.Attempts, &retryAt, &row.ID, &row.Topic, &row.Envelope); err != nil {
			return err
		}
		m.Event, m.Err = row.Decode()
		m.OrderKey, m.Size, m.RetryAt = m.Event.Key, len(row.Envelope), time.UnixMicro(retryAt)
		m.Ref.client, m.Ref.seq = client, m.Seq
		p.messages = append(p.messages, m)
		p.bytes += m.Size
		if p.bytes > maxReadBytes {
			return sqldb.ErrSkipRest
		}
		return nil
	}, "ReadQueue", client, c.seq, int64(parts), c.limit)
}
