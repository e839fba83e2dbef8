package sqlstore

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const maxGroup = 256

// write is one caller's part of a shared commit.
type write struct {
	rows     []newRow
	settle   func(sqldb.Session) error // changes queued events; may be nil
	lease    int64                     // unless zero, the write needs this lease
	onlyAcks bool                      // it is simply tried again, so it may be cut off
	after    func(error)               // gets the outcome before the next commit begins; may be nil
	done     chan error
}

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
	refused := map[int64]error{0: nil}
	connected := false
	err := w.store.db.WithConn(ctx, func(conn sqldb.Conn) error {
		connected, group = true, w.takeGroup()
		return w.commit(ctx, conn, group, refused)
	})
	if !connected {
		if ctx.Err() != nil {
			return // the others have contexts of their own
		}
		group = w.takeGroup()
	}
	for _, each := range group {
		outcome := cmp.Or(err, refused[each.lease])
		if each.after != nil {
			each.after(outcome)
		}
		each.done <- outcome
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

func (w *writer) commit(ctx context.Context, conn sqldb.Conn, group []*write, refused map[int64]error) error {
	s := w.store
	if slices.ContainsFunc(group, func(each *write) bool { return !each.onlyAcks }) {
		ctx = context.WithoutCancel(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, stepLimit)
	defer cancel()
	if rows, ok := oneStatement(s.db, group); ok {
		return appendOutbox(conn.Session(ctx), rows)
	}
	var seen lease
	err := conn.Write(ctx, func(tx sqldb.Session) (err error) {
		if seen, err = s.fenceGroup(tx, group, refused); err != nil {
			return err
		}
		return apply(tx, group, refused)
	}, sqldb.ShareQueues)
	if err == nil {
		s.advance(seen)
	}
	return err
}

// oneStatement returns the group's rows if they need no transaction around them.
func oneStatement(db *sqldb.DB, group []*write) (rows []newRow, ok bool) {
	for _, each := range group {
		if each.settle != nil || db.OneWriter {
			return nil, false
		}
		rows = append(rows, each.rows...)
	}
	keyed := slices.ContainsFunc(rows, func(r newRow) bool { return r.IdempotencyKey != "" })
	return rows, !keyed && len(rows) <= sqldb.RowsPerInsert
}

// fenceGroup notes which of the writes' leases are lost, and returns the one that holds, if any.
func (s *store) fenceGroup(tx sqldb.Session, group []*write, refused map[int64]error) (seen lease, err error) {
	for _, each := range group {
		if _, checked := refused[each.lease]; checked {
			continue
		}
		fenced, err := s.fenceWrite(tx, each.lease)
		if err == nil {
			seen = fenced
		} else if !errors.Is(err, errClaimLost) {
			return seen, err
		}
		refused[each.lease] = err
	}
	return seen, nil
}

// apply makes the writes whose lease holds.
func apply(tx sqldb.Session, group []*write, refused map[int64]error) error {
	var rows []newRow
	for _, each := range group {
		if refused[each.lease] != nil {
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
