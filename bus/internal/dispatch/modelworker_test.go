package dispatch_test

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// This file is the model test's workers, which do what the bus would, one step at a time.

// attempt is a worker's turn, which waits for the test to say what comes next. machine.mu guards it.
type attempt struct {
	worker  driver.Worker
	group   []*driver.Delivery // those without an outcome
	overdue bool               // it has yielded during a later event, so none may be settled
	held    []*driver.Delivery // those that no other worker may have
	steps   chan step
}

type step struct {
	outcome *driver.Outcome // nil gives the group back
	goesOn  bool            // to the rest of the group, after an Ack
}

func rowOf(d *driver.Delivery) *row { return d.Claim.(*message).Ref }

func (a *attempt) yield(slow int) {
	key := rowOf(a.group[slow]).key
	a.worker.Yield(a.group[slow])
	a.held = slices.DeleteFunc(slices.Clone(a.held), func(d *driver.Delivery) bool { return rowOf(d).key != key })
	a.group, a.overdue = a.group[slow:][:1], slow > 0
}

func (m *machine) work(ctx context.Context, w driver.Worker) {
	for d := w.Next(ctx); d != nil; d = w.Next(ctx) {
		a := m.begin(ctx, w, d)
		for goesOn := a != nil; goesOn; {
			goesOn = m.takeStep(ctx, a)
		}
	}
}

// begin checks the delivery and those that join it. It returns nil if the group is interrupted.
func (m *machine) begin(ctx context.Context, w driver.Worker, first *driver.Delivery) *attempt {
	key := rowOf(first).key
	m.mu.Lock()
	m.checkDelivery(first, nil)
	m.extending[key] = true
	m.mu.Unlock()

	group, interrupted := []*driver.Delivery{first}, false
	if grouping := first.Subscription.Grouping; grouping != nil {
		group = append(group, w.Extend(ctx, grouping.Size)...)
		interrupted = w.Interrupted()
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	delete(m.extending, key)
	if interrupted && !m.options.AtMostOnce {
		return nil
	}
	for i, d := range group {
		if i > 0 {
			m.checkDelivery(d, group[:i])
		}
	}
	a := &attempt{worker: w, group: group, held: group, steps: make(chan step)}
	m.running = append(m.running, a)
	return a
}

// takeStep reports whether the attempt goes on.
func (m *machine) takeStep(ctx context.Context, a *attempt) (goesOn bool) {
	var next step
	select {
	case next = <-a.steps:
	case <-ctx.Done():
	}
	m.mu.Lock()
	settles := next.outcome != nil && !a.overdue
	if settles {
		countDeliveries(a.group[:1+next.outcome.More])
	}
	m.mu.Unlock()
	if settles {
		err := a.worker.Settle(ctx, *next.outcome)
		goesOn = err == nil && next.outcome.Action == driver.Ack && (next.goesOn || m.options.AtMostOnce)
	}

	m.mu.Lock()
	defer m.mu.Unlock()
	if goesOn {
		a.group = a.group[1+next.outcome.More:]
	}
	if !goesOn || len(a.group) == 0 {
		m.running = slices.DeleteFunc(m.running, func(other *attempt) bool { return other == a })
		return false
	}
	return true
}

// countDeliveries leaves out the rows that have been replayed since.
func countDeliveries(handled []*driver.Delivery) {
	for _, d := range handled {
		if r := rowOf(d); r.version == d.Claim.(*message).Version[0] {
			r.deliveries++
		}
	}
}

// checkDelivery needs m.mu. The earlier deliveries are those before it in its group.
func (m *machine) checkDelivery(d *driver.Delivery, earlier []*driver.Delivery) {
	r, now := rowOf(d), time.Now()
	expectedNumber := r.attempts + 1
	if m.options.AtMostOnce {
		expectedNumber = r.attempts // it is recorded beforehand
	}
	isNext := !r.removed && r.version == d.Claim.(*message).Version[0]
	for _, other := range m.rows[:r.seq-1] {
		inGroup := slices.ContainsFunc(earlier, func(d *driver.Delivery) bool { return rowOf(d) == other })
		isNext = isNext && (other.key != r.key || other.removed || inGroup)
	}
	fits := len(earlier) == 0 ||
		d.Subscription == earlier[0].Subscription && len(earlier) < d.Subscription.GroupSize() && d.Attempt == 1 && earlier[0].Attempt == 1
	for rule, holds := range map[string]bool{
		"it is the next of its key":       isNext,
		"it fits its group":               fits,
		"no other worker has its key":     !m.isRunning(r.key) && !m.extending[r.key],
		"its partition is owned":          m.owned[r.partition()],
		"its wait is over":                !now.Before(r.retryAt),
		"it has the stored attempt count": d.Attempt == expectedNumber,
		"the client is not paused":        !m.paused,
		"the lease is valid":              now.Before(m.leaseUntil),
		"AtMostOnce delivers it once":     !m.options.AtMostOnce || r.deliveries == 0,
	} {
		if !holds {
			m.broken = append(m.broken, fmt.Sprintf("attempt %d at %+v breaks the rule that %s", d.Attempt, *r, rule))
		}
	}
}

func (m *machine) isRunning(key int) bool {
	return slices.ContainsFunc(m.running, func(a *attempt) bool {
		return slices.ContainsFunc(a.held, func(d *driver.Delivery) bool { return rowOf(d).key == key })
	})
}
