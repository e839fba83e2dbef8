package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// maxGroup is the most writes that share one commit.
const maxGroup = 256

// write is one caller's part of a group commit.
type write struct {
	rows    []newRow
	lease   int64               // unless zero, the write needs this lease, and the commit also stores the pending acks
	settle  func(sqldb.Session) // changes queued events; may be nil
	refused error               // why the commit left this write out
	done    chan error
}

func (w *write) needsLease() bool { return w.lease != 0 }

// mustFinish reports whether the caller has to learn the write's true outcome. A write
// of nothing but pending acks may be interrupted, as it is simply tried again.
func (w *write) mustFinish() bool { return len(w.rows) > 0 || w.settle != nil }

// writer commits the writes of concurrent callers together, so that they share
// the wait for the disk. It has no goroutine: the callers take turns.
type writer struct {
	store *store
	turn  chan struct{} // full while a caller is committing

	mu      sync.Mutex
	waiting []*write
}

func newWriter(s *store) *writer { return &writer{store: s, turn: make(chan struct{}, 1)} }

// do returns once the write is durable. The context can cancel it only until its commit begins.
func (w *writer) do(ctx context.Context, mine *write) error {
	mine.done = make(chan error, 1)
	w.mu.Lock()
	w.waiting = append(w.waiting, mine)
	w.mu.Unlock()
	for len(mine.done) == 0 {
		select {
		case err := <-mine.done:
			return err
		case <-ctx.Done():
			return w.cancel(mine, ctx.Err())
		case w.turn <- struct{}{}:
			if len(mine.done) == 0 {
				w.commitWaiting(ctx)
			}
			<-w.turn
		}
	}
	return <-mine.done
}

// cancel withdraws a write and returns the cause. If the write's commit has begun, it returns the outcome of that.
func (w *writer) cancel(mine *write, cause error) error {
	w.mu.Lock()
	if i := slices.Index(w.waiting, mine); i >= 0 {
		w.waiting = slices.Delete(w.waiting, i, i+1)
		mine.done <- cause
	}
	w.mu.Unlock()
	return <-mine.done
}

// commitWaiting gets a connection, and then commits the writes that are waiting.
func (w *writer) commitWaiting(ctx context.Context) {
	var group []*write
	connected := false
	err := w.store.DB.WithConn(ctx, func(conn sqldb.Conn) error {
		connected, group = true, w.takeGroup()
		return w.store.commitGroup(ctx, conn, group)
	})
	if !connected {
		if ctx.Err() != nil {
			return // only this caller has given up, so another takes the next turn
		}
		group = w.takeGroup()
	}
	if isOutage(err) && slices.ContainsFunc(group, (*write).needsLease) {
		// Start no attempt until the lease is renewed. If the outage ends with
		// a new lease, every event that was handled meanwhile comes again.
		w.store.mu.Lock()
		w.store.setLeaseEnd(time.Time{})
		w.store.mu.Unlock()
	}
	for _, each := range group {
		each.done <- cmp.Or(err, each.refused)
	}
}

func (w *writer) takeGroup() []*write {
	runtime.Gosched() // lets the callers of the last commit join this one
	w.mu.Lock()
	defer w.mu.Unlock()
	group := slices.Clone(w.waiting[:min(len(w.waiting), maxGroup)])
	w.waiting = slices.Delete(w.waiting, 0, len(group))
	return group
}

// commitGroup makes the writes in one transaction, except those whose lease is lost.
func (s *store) commitGroup(ctx context.Context, conn sqldb.Conn, group []*write) error {
	if slices.ContainsFunc(group, (*write).mustFinish) {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, stepTimeout)
	defer cancel()
	if rows, ok := oneStatement(s.DB, group); ok {
		return appendRows(conn.Session(ctx), rows)
	}
	if !slices.ContainsFunc(group, (*write).needsLease) {
		return conn.Write(ctx, func(tx sqldb.Session) error { return applyWrites(tx, group, 0) })
	}
	// A long change of a queue, such as a replay, may have one of the rows and need another. If the
	// outcomes kept theirs, it would have to begin again, and for a busy client it would never end.
	for {
		err := s.commitOutcomes(ctx, conn, group)
		if !sqldb.GaveWay(err) || !notify.Sleep(ctx, giveWayPause) {
			return err
		}
	}
}

// commitOutcomes is one try of commitGroup, for a group that needs the lease.
func (s *store) commitOutcomes(ctx context.Context, conn sqldb.Conn, group []*write) error {
	var fenced lease
	var acks []ack
	err := conn.Write(ctx, func(tx sqldb.Session) (err error) {
		current, _ := s.currentLease()
		fenced, err = current.fenceWrite(tx)
		if errors.Is(err, dispatch.ErrClaimLost) {
			fenced = lease{} // the writes that need no lease still go ahead
		} else if err != nil {
			return err
		}
		acks = s.acksUnder(fenced.id)
		writeAcks(tx, acks)
		return applyWrites(tx, group, fenced.id)
	}, "LimitOutcomeWaits")
	if err != nil {
		return err
	}
	s.advanceCheckpoint(fenced)
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.lease.id == fenced.id { // otherwise join has dropped them
		s.removeAcks(len(acks))
	}
	return nil
}

// oneStatement returns the group's rows if one INSERT, without a transaction around it, can store them.
func oneStatement(db *sqldb.DB, group []*write) (rows []newRow, ok bool) {
	for _, each := range group {
		if each.needsLease() || db.OneWriter {
			return nil, false
		}
		rows = append(rows, each.rows...)
	}
	otherTables := slices.ContainsFunc(rows, func(r newRow) bool { return r.IdempotencyKey != "" || r.ChangesTimer() })
	return rows, !otherTables && len(rows) <= sqldb.RowsPerInsert
}

// applyWrites makes the writes that need no lease or the fenced one, and refuses the others.
func applyWrites(tx sqldb.Session, group []*write, fenced int64) error {
	var rows []newRow
	for _, each := range group {
		if each.needsLease() && each.lease != fenced {
			each.refused = dispatch.ErrClaimLost
			continue
		}
		rows = append(rows, each.rows...)
		if each.settle != nil {
			each.settle(tx)
		}
	}
	return appendRows(tx, rows)
}
