package sqlstore

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const maxGroup = 256

// write is one caller's part of a shared commit.
type write struct {
	rows   []newRow
	lease  int64                     // unless zero, the write needs this lease, and takes the pending acks along
	settle func(sqldb.Session) error // changes queued events; may be nil
	done   chan error
}

// onlyAcks reports whether the write is simply tried again if it fails, and so may be cut off.
func (w *write) onlyAcks() bool { return len(w.rows) == 0 && w.settle == nil }

// writer commits the writes of concurrent callers together, so that they share
// the wait for the disk. It has no goroutine: the callers take turns.
type writer struct {
	store *store
	turn  chan struct{} // full while a caller is committing

	mu      sync.Mutex
	waiting []*write
}

func newWriter(s *store) *writer { return &writer{store: s, turn: make(chan struct{}, 1)} }

// do returns once the write is durable. The context counts until its commit begins.
func (w *writer) do(ctx context.Context, mine *write) error {
	mine.done = make(chan error, 1)
	w.mu.Lock()
	w.waiting = append(w.waiting, mine)
	w.mu.Unlock()
	for len(mine.done) == 0 {
		if ctx.Err() != nil {
			if w.withdraw(mine) {
				return ctx.Err()
			}
			break
		}
		select {
		case err := <-mine.done:
			return err
		case <-ctx.Done():
		case w.turn <- struct{}{}:
			if len(mine.done) == 0 {
				w.lead(ctx)
			}
			<-w.turn
		}
	}
	return <-mine.done
}

func (w *writer) withdraw(mine *write) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	i := slices.Index(w.waiting, mine)
	if i >= 0 {
		w.waiting = slices.Delete(w.waiting, i, i+1)
	}
	return i >= 0
}

// lead commits the writes that are waiting once it has a connection.
func (w *writer) lead(ctx context.Context) {
	var group []*write
	var validLease int64
	connected := false
	err := w.store.DB.WithConn(ctx, func(conn sqldb.Conn) (err error) {
		connected, group = true, w.takeGroup()
		validLease, err = w.commit(ctx, conn, group)
		return err
	})
	if !connected {
		if ctx.Err() != nil {
			return // the others have contexts of their own
		}
		group = w.takeGroup()
	}
	if isOutage(err) && slices.ContainsFunc(group, needsLease) {
		// The outage may end with a new lease, under which all that is handled meanwhile would come again.
		w.store.mu.Lock()
		w.store.setLeaseEnd(time.Time{})
		w.store.mu.Unlock()
	}
	for _, each := range group {
		if err == nil && !each.allowedUnder(validLease) {
			each.done <- dispatch.ErrClaimLost
		} else {
			each.done <- err
		}
	}
}

func needsLease(w *write) bool { return w.lease != 0 }

func (w *write) allowedUnder(lease int64) bool { return w.lease == 0 || w.lease == lease }

func (w *writer) takeGroup() []*write {
	runtime.Gosched() // lets the callers of the last commit join this one
	w.mu.Lock()
	defer w.mu.Unlock()
	group := slices.Clone(w.waiting[:min(len(w.waiting), maxGroup)])
	w.waiting = slices.Delete(w.waiting, 0, len(group))
	return group
}

// commit makes the writes that are allowed, and returns the lease that it found valid, if any.
func (w *writer) commit(ctx context.Context, conn sqldb.Conn, group []*write) (validLease int64, err error) {
	s := w.store
	if slices.ContainsFunc(group, func(each *write) bool { return !each.onlyAcks() }) {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	if rows, ok := oneStatement(s.DB, group); ok {
		return 0, appendOutbox(conn.Session(ctx), rows)
	}

	var seen lease
	var acks []rowID
	err = conn.Write(ctx, func(tx sqldb.Session) (err error) {
		if slices.ContainsFunc(group, needsLease) {
			current, _ := s.currentLease()
			seen, err = s.fenceWrite(tx, current.id)
			if errors.Is(err, dispatch.ErrClaimLost) {
				seen = lease{} // the writes that need no lease still go ahead
			} else if err != nil {
				return err
			}
			acks = s.ackRows(seen.id)
		}
		return apply(tx, acks, group, seen.id)
	}, sqldb.ShareQueues)
	if err != nil {
		return 0, err
	}
	s.advance(seen)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease.id == seen.id { // else join has dropped them
		s.removeAcks(len(acks))
	}
	return seen.id, nil
}

// oneStatement returns the group's rows if they need no transaction around them.
func oneStatement(db *sqldb.DB, group []*write) (rows []newRow, ok bool) {
	for _, each := range group {
		if needsLease(each) || db.OneWriter {
			return nil, false
		}
		rows = append(rows, each.rows...)
	}
	keyed := slices.ContainsFunc(rows, func(r newRow) bool { return r.IdempotencyKey != "" })
	return rows, !keyed && len(rows) <= sqldb.RowsPerInsert
}

// apply deletes the rows of the acks, and makes the writes that the lease allows.
func apply(tx sqldb.Session, acks []rowID, group []*write, lease int64) error {
	if err := deleteRows(tx, acks); err != nil {
		return err
	}
	var rows []newRow
	for _, each := range group {
		if !each.allowedUnder(lease) {
			continue
		}
		rows = append(rows, each.rows...)
		if each.settle == nil {
			continue
		}
		if err := each.settle(tx); err != nil {
			return err
		}
	}
	return appendRows(tx, rows)
}
