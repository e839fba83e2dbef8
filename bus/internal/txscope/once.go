package txscope

import (
	"context"
	"errors"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

var errOnceOutsideHandler = errors.New("bus: Once needs the context of a running handler, to know the event; elsewhere use Transact, and in a test bustest.Deliver")

// ErrMixed is the error of Once for a batch that is partly done.
var ErrMixed = errors.New("bus: Once has already committed for some of this batch's events, so the batch comes again in parts")

// Once is [Transact] that skips fn if the handler's event already has a mark.
func Once(ctx context.Context, source Source, fn Func) error {
	switch _, attempt := around(ctx); {
	case attempt == nil:
		return errOnceOutsideHandler
	case fn == nil:
		return errNoWork
	}
	return Transact(ctx, source, func(ctx context.Context, tx driver.Tx) error {
		first, err := MarkOnce(ctx)
		if !first {
			return err
		}
		return fn(ctx, tx)
	})
}

// MarkOnce marks the handler's events in the context's transaction, and reports whether they had no mark yet.
func MarkOnce(ctx context.Context) (first bool, err error) {
	s, attempt := around(ctx)
	if attempt == nil {
		return false, errOnceOutsideHandler
	}
	deliveries, _, _ := attempt.Deliveries() // inInnermost reports an attempt that has failed
	var marked []*driver.Delivery
	found, err := s.inInnermost(func(t *transaction) (err error) {
		marked, err = t.mark(ctx, deliveries)
		if 0 < len(marked) && len(marked) < len(deliveries) {
			t.mixed = true
			return ErrMixed
		}
		return err
	})
	if errors.Is(err, ErrMixed) {
		attempt.RecordMixed()
	}
	switch {
	case err != nil:
		return false, err
	case !found:
		return false, errors.New("bus: MarkOnce needs the context of an open transaction, whose commit stores the mark; call it inside Join or TransactWith")
	}
	first = len(marked) > 0
	attempt.RecordOnce(first)
	return first, nil
}
