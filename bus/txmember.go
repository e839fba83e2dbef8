package bus

import (
	"context"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// txMember is the context of one event in a sharedTx.
type txMember struct {
	member
	shared    *sharedTx
	state     memberState
	workEnded time.Time // by the real clock, which times the group's patience
}

type memberState uint8

const (
	inMiddleware memberState = iota
	working
	workDone
	workFailed
	needsOwnTx // its middleware did what only a transaction of its own can honour
	returned   // from the middleware
)

// RunInGroup implements txscope.Member.
func (m *txMember) RunInGroup(ctx context.Context, fn txscope.Func) error {
	runs, err := m.beginWork(ctx)
	if !runs {
		return err
	}
	m.RecordOnce(true)
	err = errRunAlone // stays after a panic
	began := m.shared.now()
	defer func() { m.endWork(began, err) }()
	err = fn(ctx, m.shared.tx)
	if err == nil && ctx.Err() != nil {
		err = fmt.Errorf("bus: committing: %w", ctx.Err()) // as under Once
	}
	return err
}

// beginWork reports whether the handler is to run. It is not if the event has a mark.
func (m *txMember) beginWork(ctx context.Context) (runs bool, err error) {
	s := m.shared
	inOtherTx := scopeOf(ctx).tx.OpenWork() != s.scope.OpenWork()
	s.mu.Lock()
	defer s.mu.Unlock()
	switch {
	case m.state == returned:
		return false, ErrAborted
	case m.state == workDone:
		return false, nil
	case m.state != inMiddleware || inOtherTx:
		m.state = needsOwnTx
		return false, errRunAlone
	case !s.toRun[m.delivery]:
		m.state = workDone
		return false, nil
	}
	m.state = working
	delete(s.toRun, m.delivery)
	return true, nil
}

func (m *txMember) endWork(began time.Time, err error) {
	s := m.shared
	s.mu.Lock()
	defer s.mu.Unlock()
	m.workEnded = time.Now()
	s.worked += s.now().Sub(began)
	switch {
	case m.state != working:
	case err != nil:
		m.state = workFailed
	default:
		m.state = workDone
	}
}
