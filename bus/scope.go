package bus

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

// scope is the work that a context belongs to. Either part may be nil, and may have ended.
type scope struct {
	level   *level // the innermost Transact
	attempt *attempt
}

type scopeKey struct{}

func scopeOf(ctx context.Context) scope {
	switch work := ctx.Value(scopeKey{}).(type) {
	case *attempt:
		return scope{attempt: work}
	case *level:
		return scope{level: work, attempt: work.attempt}
	}
	return scope{}
}

// state is how far an attempt or a level has come.
type state uint8

const (
	open      state = iota
	holding         // an open attempt that has published or begun a transaction
	succeeded       // what is published now goes to the work around it
	failed          // what is published now gets ErrAborted
)

// handling reports whether the scope is within a running handler of b.
func (s scope) handling(b *Bus) bool {
	return s.attempt != nil && s.attempt.client().bus == b && s.attempt.running()
}

// transaction returns the innermost open transaction of the scope, or nil.
func (s scope) transaction() *seam.Work {
	for l := s.level; l != nil; l = l.enclosing {
		l.tx.mu.Lock()
		state := l.state
		l.tx.mu.Unlock()
		if state == open {
			return &l.tx.work
		}
	}
	return nil
}

// holding reports whether the scope is within a transaction that holds events of b.
func (s scope) holding(b *Bus) bool {
	for l := s.level; l != nil; l = l.enclosing {
		if l.tx.holds(b) {
			return true
		}
	}
	return false
}
