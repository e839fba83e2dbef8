package bus

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// scope is the work that a context belongs to. Either part may be nil, and may have ended.
type scope struct {
	tx      *txScope // the innermost Transact
	attempt *attempt
}

type scopeKey struct{}

func scopeOf(ctx context.Context) scope {
	switch work := ctx.Value(scopeKey{}).(type) {
	case *attempt:
		return scope{attempt: work}
	case *txScope:
		return scope{tx: work, attempt: work.attempt}
	}
	return scope{}
}

// state is how far an attempt or a txScope has come.
type state uint8

const (
	open      state = iota
	staging         // an open attempt that has published or begun a transaction
	succeeded       // a later Publish goes to the enclosing transaction or attempt, if any
	failed          // a later Publish gets ErrAborted
)

// inHandlerOf reports whether the scope is within a running handler of b.
func (s scope) inHandlerOf(b *Bus) bool {
	return s.attempt != nil && s.attempt.client().bus == b && s.attempt.running()
}

// openTransaction returns the innermost open transaction of the scope, or nil.
func (s scope) openTransaction() *driver.UnitOfWork {
	for tx := s.tx; tx != nil; tx = tx.enclosing {
		if tx.currentState() == open {
			return &tx.transaction.work
		}
	}
	return nil
}

// delaysStopOf reports whether the scope is within a transaction that b.Stop waits for.
func (s scope) delaysStopOf(b *Bus) bool {
	for tx := s.tx; tx != nil; tx = tx.enclosing {
		if tx.transaction.delaysStopOf(b) {
			return true
		}
	}
	return false
}
