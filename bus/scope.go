package bus

import "context"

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

// transacting reports whether the scope is within an open transaction.
func (s scope) transacting() bool {
	for l := s.level; l != nil; l = l.enclosing {
		l.tx.mu.Lock()
		state := l.state
		l.tx.mu.Unlock()
		if state == open {
			return true
		}
	}
	return false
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
