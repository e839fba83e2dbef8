package txscope

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Within runs work in a transaction that the app has begun, and then prepares its commit.
type Within func(tx driver.Tx, work func() error) error

// Join calls transact, which begins a transaction, calls within and ends the
// transaction. What it returns is that transaction's outcome.
func Join(ctx context.Context, transact func(context.Context, Within) error) (err error) {
	switch {
	case transact == nil:
		return errNoWork
	case ctx.Err() != nil:
		return cannotBegin(ctx.Err())
	}
	place, err := admitJoin(ctx)
	if err != nil {
		return err
	}
	defer place.Leave()
	untilCommit, cancel := context.WithCancelCause(context.WithoutCancel(ctx))
	defer cancel(nil)
	j := &join{Context: ctx, untilCommit: untilCommit, cancel: cancel, place: place}
	j.attach()

	notBegun := &Scope{Context: ctx, transaction: new(transaction), state: suspended}
	notBegun.enclosing, notBegun.attempt = around(ctx)
	j.scope.Store(notBegun)

	outcome := driver.ErrAborted // stays if transact panics
	defer func() { err = j.end(outcome) }()
	outcome = transact(j, j.within)
	return outcome
}

// join is the context of one call of Join. The app begins its transaction with it, so
// it stands for a scope that does not exist yet, and it does not end during the commit:
// one that is cut off halfway may still succeed, and its events would be lost.
type join struct {
	context.Context // the caller's
	untilCommit     context.Context
	cancel          context.CancelCauseFunc
	place           driver.Place
	scope           atomic.Pointer[Scope]

	mu      sync.Mutex // guards the rest
	step    joinStep
	detach  func() bool // undoes attach, and reports whether that was in time
	failure error       // of the latest call of within
	before  position    // of the enclosing transaction, if the work is nested in one
}

type joinStep uint8

const (
	idle     joinStep = iota // within has not been called, or has failed
	working                  // within is running
	prepared                 // within has succeeded
	ended                    // Join has returned
)

func (j *join) Done() <-chan struct{} { return j.untilCommit.Done() }
func (j *join) Err() error            { return context.Cause(j.untilCommit) }

func (j *join) Value(key any) any { return j.scope.Load().Value(key) }

// attach makes the context end with the caller's.
func (j *join) attach() {
	j.detach = context.AfterFunc(j.Context, func() { j.cancel(j.Context.Err()) })
}

// beginCommit undoes attach, unless the caller's context has ended. It needs j.mu.
func (j *join) beginCommit() (inTime bool) {
	if j.Context.Err() != nil {
		return false
	}
	return j.detach() || j.Context.Err() == nil // it is detached already if an earlier try got this far
}

func (j *join) within(tx driver.Tx, work func() error) (err error) {
	s, err := j.beginWork(tx, work)
	if err != nil {
		return err
	}
	result := driver.ErrAborted // stays if work panics
	defer func() { err = j.endWork(s, result) }()
	if s.depth > 0 {
		result = s.runSavepoint(func(context.Context, driver.Tx) error { return j.nestedWork(work) })
	} else {
		result = work()
	}
	return result
}

// nestedWork fails if the context has ended. The library could then neither
// release its own savepoint nor roll back to it, and the rows would stay.
func (j *join) nestedWork(work func() error) error {
	if err := work(); err != nil {
		return err
	}
	j.mu.Lock()
	defer j.mu.Unlock()
	if !j.beginCommit() {
		return cannotCommit(j.Context.Err())
	}
	return nil
}

// beginWork makes the scope that the context stands for from now on.
func (j *join) beginWork(tx driver.Tx, work func() error) (s *Scope, err error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if previous := j.scope.Load(); j.step == prepared && previous.depth == 0 && !previous.txIsOpen() {
		// The app tries again after a failed commit, as for a serialization failure.
		previous.lockAndEnd(errors.New("within was called again"))
		j.attach()
		j.step = idle
	}
	switch {
	case j.step == ended:
		return nil, errors.New("bus: within was called after Join had returned, so nothing would report the outcome; end the transaction inside Join")
	case j.step != idle:
		return nil, errors.New("bus: within was called twice in one transaction; put all the work in one call")
	case tx == nil:
		err = errors.New("bus: within needs a transaction, and tx is nil")
	case work == nil:
		err = errNoWork
	default:
		s, err = newJoinedScope(j.Context, tx)
	}
	j.failure = err
	if err != nil {
		return nil, err
	}
	if s.depth > 0 {
		j.before = s.currentPosition()
	} else {
		s.transaction.work.Tx, s.transaction.work.Joined = tx, true
		j.place.Adopt(tx)
	}
	j.scope.Store(s)
	j.step = working
	return s, nil
}

// savepointTx is a driver.Tx that may be a savepoint, and then hides
// from checkCommitted that the transaction around it is still open.
type savepointTx interface{ IsSavepoint() bool }

func newJoinedScope(ctx context.Context, tx driver.Tx) (*Scope, error) {
	s, err := newScope(ctx, Source{Given: tx})
	if err != nil {
		return nil, err
	}
	if nested, ok := tx.(savepointTx); ok && s.depth == 0 && nested.IsSavepoint() {
		return nil, errors.New("bus: within got a savepoint of a transaction that its context does not know; put Join around the outermost transaction, and pass its context on")
	}
	return s, nil
}

// endWork prepares the commit if the work has succeeded, and returns the result of within.
func (j *join) endWork(s *Scope, result error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.step == ended {
		return errors.Join(result, errStillWorking)
	}
	if s.depth == 0 {
		result = j.prepareOrAbort(s, result)
	}
	j.step, j.failure = prepared, result
	if result != nil {
		j.step = idle
	}
	return result
}

var errStillWorking = errors.New("bus: the function of Join returned while within was running, so nothing was published; wait for within")

func (j *join) prepareOrAbort(s *Scope, result error) error {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	if result == nil {
		result = s.prepareCommit(func() bool { return s.Err() == nil })
	}
	if result == nil && !j.beginCommit() {
		result = cannotCommit(s.Err())
	}
	if result != nil {
		s.end(result)
	}
	return result
}

// end passes the outcome that the app reports on to the events, and returns the result of Join.
func (j *join) end(outcome error) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if outcome == nil {
		outcome = j.checkCommitted()
	}
	step := j.step
	j.step = ended
	j.detach()
	s := j.scope.Load()
	t := s.transaction
	t.mu.Lock()
	defer t.mu.Unlock()
	switch {
	case s.depth == 0:
		s.end(outcome)
	case step == working, step == prepared && outcome != nil && t.position() != j.before:
		// The bus cannot undo the rows any more, and cannot see whether the app has.
		t.inDoubt = true
	}
	return outcome
}

// checkCommitted returns an error if the app cannot have committed the transaction with its events.
func (j *join) checkCommitted() error {
	s := j.scope.Load()
	switch {
	case j.step == working:
		return errStillWorking
	case j.failure != nil:
		return fmt.Errorf("bus: the function of Join returned nil after within had failed, so nothing was published; roll back, and return the error: %w", j.failure)
	case j.step == idle || s.depth > 0 || !s.txIsOpen():
		return nil
	}
	_ = s.transaction.work.Tx.Rollback(context.WithoutCancel(s)) // or it might yet commit, and in memory without its events
	return errors.New("bus: the function of Join returned nil while its transaction was still open, so that was rolled back; put Join around the outermost transaction, with its commit")
}

// txIsOpen costs no round trip if the transaction has ended, as its library then refuses the statement.
func (s *Scope) txIsOpen() bool {
	_, err := s.transaction.work.Tx.Exec(context.WithoutCancel(s), "SELECT 1")
	return err == nil
}
