package bus

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// scope is the work that a context belongs to. Either part may be nil, and may have ended.
type scope struct {
	tx      *txscope.Scope // the innermost transaction
	attempt *attempt
}

func scopeOf(ctx context.Context) scope {
	switch work := ctx.Value(txscope.Key{}).(type) {
	case *attempt:
		return scope{attempt: work}
	case *txscope.Scope:
		a, _ := work.Attempt().(*attempt)
		return scope{tx: work, attempt: a}
	}
	return scope{}
}

// inHandlerOf reports whether the scope is within a running handler of b.
func (s scope) inHandlerOf(b *Bus) bool {
	return s.attempt != nil && s.attempt.client().bus == b && s.attempt.running()
}

func (s scope) inTransaction() bool { return s.tx.OpenWork() != nil }
