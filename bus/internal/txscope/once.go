package txscope

import (
	"context"
	"errors"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

var errOnceOutsideHandler = errors.New("bus: Once needs the context of a running handler, to know the event; elsewhere use Transact, and in a test bustest.Deliver")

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

// MarkOnce marks the handler's event in the context's transaction, and reports whether it had no mark yet.
func MarkOnce(ctx context.Context) (first bool, err error) {
	s, attempt := around(ctx)
	if attempt == nil {
		return false, errOnceOutsideHandler
	}
	found, err := s.inInnermost(func(t *transaction) (err error) {
		first, err = t.markOnce(ctx)
		return err
	})
	switch {
	case err != nil:
		return false, err
	case !found:
		return false, errors.New("bus: MarkOnce needs the context of an open transaction, whose commit stores the mark; call it inside Join or TransactWith")
	}
	attempt.RecordOnce(first)
	return first, nil
}
