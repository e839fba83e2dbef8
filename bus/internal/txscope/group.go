package txscope

import (
	"context"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// deadlockTries is how often [Handle] runs work that a deadlock has ended, within one attempt.
const deadlockTries = 4

// Member is the Attempt of an event whose transaction is its group's.
type Member interface {
	Attempt
	// RunInGroup runs the handler's work in that transaction, unless the event has a mark.
	RunInGroup(context.Context, Func) error
}

// Handle is [Once] around a whole handler, which may be part of a group.
func Handle(ctx context.Context, source Source, fn Func) error {
	_, attempt := around(ctx)
	if member, ok := attempt.(Member); ok {
		return member.RunInGroup(ctx, fn)
	}
	err := Once(ctx, source, fn)
	for tries := 1; tries < deadlockTries && IsDeadlock(err) && hasGroups(attempt); tries++ {
		err = Once(ctx, source, fn) // the other party may be a group, and that is not this event's fault
	}
	return err
}

// hasGroups is false for an AtMostOnce client, whose handler must not run again.
func hasGroups(attempt Attempt) bool {
	if attempt == nil {
		return false
	}
	deliveries, _, _ := attempt.Deliveries()
	return len(deliveries) > 0 && deliveries[0].Subscription.Grouping != nil
}

// IsDeadlock reports whether the database ended a transaction to break a deadlock.
func IsDeadlock(err error) bool {
	if err == nil {
		return false
	}
	defer func() { _ = recover() }() // the methods of a handler's error may panic
	if state := driver.SQLState(err); state != "" {
		return state == "40P01"
	}
	// A handler may keep only the text. These are PostgreSQL's and MySQL's words.
	text := err.Error()
	return strings.Contains(text, "deadlock detected") || strings.Contains(text, "Deadlock found")
}

// The methods below are for the scope of a group's whole transaction.

// Share calls fn with the scope of one member, within this one. It is no savepoint: if the member fails, so must the group.
func (s *Scope) Share(ctx context.Context, member Member, fn func(context.Context) error) error {
	shared := &Scope{Context: ctx, transaction: s.transaction, enclosing: s, attempt: member}
	defer func() {
		s.transaction.mu.Lock()
		defer s.transaction.mu.Unlock()
		s.transaction.work.Shared = true
		shared.state = succeeded // so its context now goes by the group's outcome
	}()
	return fn(shared)
}

// Mark marks the deliveries as done, and returns those that had no mark yet.
func (s *Scope) Mark(deliveries []*driver.Delivery) (first []*driver.Delivery, err error) {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	return s.transaction.mark(s, deliveries)
}

// Savepoints returns how many the bus has seen in the transaction.
func (s *Scope) Savepoints() int {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	return s.transaction.savepoints
}

// Unmark takes back marks whose work was not done. No statement of the app's may follow it.
func (s *Scope) Unmark(deliveries []*driver.Delivery) error {
	if len(deliveries) == 0 {
		return nil
	}
	t := s.transaction
	t.mu.Lock()
	defer t.mu.Unlock()
	if err := t.bus.Store.UndoOnce(s, &t.work, deliveries); err != nil {
		return err
	}
	t.work.Marks = slices.DeleteFunc(t.work.Marks, func(d *driver.Delivery) bool { return slices.Contains(deliveries, d) })
	return nil
}

// Abort drops the staged events and marks now, and lets nothing more be staged or committed.
func (s *Scope) Abort() {
	t := s.transaction
	t.mu.Lock()
	defer t.mu.Unlock()
	t.rolledBack = true
	t.abortSince(position{})
}

// Conclude names the deliveries whose handlers the commit ends.
func (s *Scope) Conclude(handled []*driver.Delivery) {
	s.transaction.mu.Lock()
	defer s.transaction.mu.Unlock()
	s.transaction.work.Deliveries, s.transaction.work.Handles = handled, true
}
