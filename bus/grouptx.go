package bus

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// A shared transaction starts no further event at any of these bounds.
const (
	maxTxEvents = 256
	maxTxTime   = 100 * time.Millisecond
	// maxTxSavepoints is well below the 64 from which PostgreSQL's other sessions slow down.
	maxTxSavepoints = 32
)

var (
	errOverdue  = fmt.Errorf("a handler or a middleware kept the transaction of other events open for %v, as when it waits for a lock or a connection", groupPatience)
	errTxEnded  = errors.New("bus: a handler of SubscribeTx has committed or rolled back its transaction")
	errRunAlone = errors.New("bus: this event cannot run in its group's transaction, and comes again by itself")
)

// sharedTx is one try of a group in one transaction. Each event's middleware and handler run in turn, inside it.
type sharedTx struct {
	*group
	attempt    *attempt
	deliveries []*driver.Delivery
	cancel     context.CancelFunc // ends the transaction, and the handlers' contexts
	onSQLite   bool

	scope  *txscope.Scope
	tx     driver.Tx
	result tryResult
	spent  time.Duration // in the events that have run
	called time.Duration // in their middleware and handlers
	ended  bool          // a handler has committed or rolled back

	mu      sync.Mutex                // guards the rest, and the members' states
	toRun   map[*driver.Delivery]bool // marked in this transaction, with their work not begun
	worked  time.Duration             // in the handlers
	yielded bool
	overdue bool
}

func (g *group) tryTransaction(a *attempt, deliveries []*driver.Delivery) tryResult {
	ctx, cancel := context.WithCancel(a)
	defer cancel()
	s := &sharedTx{group: g, attempt: a, deliveries: deliveries, cancel: cancel, toRun: map[*driver.Delivery]bool{}}
	database := deliveries[0].Subscription.Grouping.Database
	s.onSQLite = isSQLite(database.Pool)
	err := txscope.Transact(ctx, database, func(ctx context.Context, tx driver.Tx) error {
		s.scope, s.tx = ctx.(*txscope.Scope), tx
		err := s.runAll()
		if s.result.own && s.result.tried > 1 {
			s.result.own = !s.mayBeOthersFault(err)
		}
		return err
	})
	if s.ended {
		s.removeMarksNotRun(database)
	}

	result := s.result
	result.tried = max(result.tried, 1)
	result.failure.Err = err
	result.givesWay = s.overdue || txscope.IsDeadlock(err)
	return result
}

// runAll runs the events until one fails, or a bound is reached.
func (s *sharedTx) runAll() error {
	began, timeLimit := s.now(), maxTxTime
	if s.suspects > 0 {
		timeLimit *= 2 // these have fitted once
	}
	// The first is marked by itself. If it proves slow, the others can still go to other workers.
	for _, part := range [][]*driver.Delivery{s.deliveries[:1], s.deliveries[1:]} {
		for i, d := range part {
			if s.result.tried > 0 && (s.spent >= timeLimit || !s.mayGoOn()) {
				return s.conclude()
			}
			if i == 0 {
				if err := s.mark(part); err != nil {
					return err
				}
			}
			s.result.tried++
			if err := s.runOne(d); err != nil {
				s.result.lastOnly = true
				return err
			}
			s.spent = s.now().Sub(began)
		}
	}
	return s.conclude()
}

func (s *sharedTx) mayGoOn() bool {
	return !s.yielded && s.scope.Savepoints() < maxTxSavepoints && !s.interrupted()
}

func (s *sharedTx) mark(deliveries []*driver.Delivery) error {
	first, err := s.scope.Mark(deliveries)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, d := range first {
		s.toRun[d] = true
	}
	return err
}

// notRun returns the deliveries that have a mark and no work: they came after a bound, or middleware left them out.
func (s *sharedTx) notRun() []*driver.Delivery {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(s.deliveries), func(d *driver.Delivery) bool { return !s.toRun[d] })
}

func (s *sharedTx) conclude() error {
	if s.spent > 0 {
		// Aim a little below the time bound, as marks that were made in vain cost a statement.
		fit := int(maxTxTime * 4 / 5 * time.Duration(s.result.tried) / s.spent)
		s.pace.setFit(fit)
	}
	if s.middlewareWaits() {
		s.pace.runAlone(s.now())
	}
	s.scope.Conclude(s.deliveries[:s.result.tried])
	return s.scope.Unmark(s.notRun())
}

// middlewareWaits reports whether middleware has kept the transaction idle, as a rate
// limit does. That holds its locks in vain, where a lone event's would begin after the wait.
func (s *sharedTx) middlewareWaits() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.worker.client.bus.onEvent) > 0 && s.called-s.worked >= maxTxTime/2
}

// runOne calls the event's middleware and handler. After an error the transaction must not commit.
func (s *sharedTx) runOne(d *driver.Delivery) error {
	m := &txMember{member: member{Context: s.scope, attempt: s.attempt, delivery: d}, shared: s}
	savepoints, began := s.scope.Savepoints(), s.now()
	stopWatching := s.watch(m)
	defer stopWatching() // for runtime.Goexit
	failure := catch(func() error {
		return s.scope.Share(&m.member, m, func(ctx context.Context) error { return call(ctx, d, s.worker.client.options.Timeout) })
	})
	state := stopWatching()
	s.called += s.now().Sub(began)

	s.result.failure.Stack = failure.Stack
	switch {
	case s.overdue:
		return errOverdue
	case s.hasEnded():
		s.ended = true
		return errTxEnded
	case failure.Err == nil && s.rolledBackByDatabase():
		return errRunAlone
	case state == inMiddleware, state == workDone:
		return failure.Err
	}
	// A savepoint may be a middleware's Transact, which commits by itself only if the event runs again alone.
	s.result.own = failure.Err != nil && state == workFailed && s.scope.Savepoints() == savepoints
	return cmp.Or(failure.Err, errRunAlone) // middleware may hide a failure, whose writes must not stand
}

// watch keeps a slow event from holding up the others. Its result ends the call, and returns the state that it had.
func (s *sharedTx) watch(m *txMember) (stop func() memberState) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var timer *time.Timer
	timer = time.AfterFunc(groupPatience, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		if m.state == returned {
			return
		}
		inHandler := m.state == working || time.Since(m.workEnded) < groupPatience // it may have returned this very moment
		if m.delivery == s.deliveries[0] && inHandler {
			timer.Reset(groupPatience) // the transaction has only its own work, as under Once
		} else {
			s.abandon()
		}
		s.worker.source.Yield(m.delivery)
		s.yielded = true
	})
	return func() memberState {
		s.mu.Lock()
		defer s.mu.Unlock()
		timer.Stop()
		state := m.state
		m.state = returned
		return state
	}
}

// abandon ends the transaction while a handler may still be running. It needs s.mu.
func (s *sharedTx) abandon() {
	s.overdue = true
	s.cancel()
	if tx, ok := s.tx.(interface{ Abandon() }); ok {
		tx.Abandon()
	}
	s.scope.Abort() // or, in memory, other workers would find the group's marks and skip its events
}

// hasEnded reports whether a handler has ended the transaction. With pgx, none can commit it.
func (s *sharedTx) hasEnded() bool {
	tx, ok := s.tx.(driver.SQLTx)
	return ok && tx.Ended() && s.scope.Err() == nil
}

// rolledBackByDatabase reports whether SQLite has ended the transaction, after an error that the handler
// has ignored. Each statement of the later events would then commit by itself, without their marks.
func (s *sharedTx) rolledBackByDatabase() bool {
	if !s.onSQLite {
		return false
	}
	_, err := s.tx.Exec(context.WithoutCancel(s.scope), "BEGIN") // which fails inside a transaction
	return err == nil
}

// isSQLite goes by the name of the driver's type, as database/sql has no call that tells.
func isSQLite(pool driver.Pool) bool {
	db, ok := pool.(*sql.DB)
	return ok && strings.Contains(strings.ToLower(fmt.Sprintf("%T", db.Driver())), "sqlite")
}

// mayBeOthersFault reports whether earlier events may have caused a handler's error: it is from
// a backlog that their events have filled, or from the database, which has failed the transaction.
func (s *sharedTx) mayBeOthersFault(failure error) bool {
	if isError(failure, ErrFull) {
		return true
	}
	_, err := s.tx.Exec(s.scope, "SELECT 1")
	return err != nil
}

// removeMarksNotRun keeps a handler's own commit from losing the events after it, whose marks that has stored.
func (s *sharedTx) removeMarksNotRun(database driver.Source) {
	err := txscope.Transact(s.attempt, database, func(ctx context.Context, _ driver.Tx) error {
		return ctx.(*txscope.Scope).Unmark(s.notRun())
	})
	s.worker.client.bus.log.Error("a handler of SubscribeTx has committed or rolled back its transaction, which loses what its group has published; leave that to the bus",
		"client", s.worker.client.name, "error", err)
}
