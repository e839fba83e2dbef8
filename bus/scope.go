package bus

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// scope is the work that a context belongs to. Any part may be nil, and may have ended.
type scope struct {
	tx      *txscope.Scope // the innermost transaction
	attempt *attempt
	member  *member // nil unless the attempt is a group's
}

func scopeOf(ctx context.Context) (s scope) {
	work := ctx.Value(txscope.Key{})
	if tx, ok := work.(*txscope.Scope); ok {
		s.tx, work = tx, tx.Attempt()
	}
	switch work := work.(type) {
	case nil:
	case *attempt:
		s.attempt = work
	case interface{ asMember() *member }:
		s.member = work.asMember()
		s.attempt = s.member.attempt
	}
	return s
}

// cause returns the event whose handler the scope is in. There must be one.
func (s scope) cause() *driver.Event {
	if s.member != nil {
		return s.member.delivery.Event
	}
	return s.attempt.event
}

// inHandlerOf reports whether the scope is within a running handler of b.
func (s scope) inHandlerOf(b *Bus) bool {
	return s.attempt != nil && s.attempt.client().bus == b && s.attempt.running()
}

func (s scope) inTransaction() bool { return s.tx.OpenWork() != nil }
