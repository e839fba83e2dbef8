package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"
)

// ledger checks that every subscriber gets each of its events once, and those
// of one publisher and topic in order: the most that all ordered peers promise.
type ledger struct {
	handlers   []handler
	unfinished atomic.Int64  // streams that still expect events
	settled    chan struct{} // closed when all has arrived, or at the first fault
	settle     func()
	fault      atomic.Pointer[error]
}

// stream is what one subscriber has had of one topic. It needs no lock, as an
// ordered system hands those events over one at a time.
type stream struct {
	next [maxPublishers]int
	left int
	_    [120]byte // keeps streams that different cores write out of one cache line
}

// newLedger expects each publisher to send that many events on each topic.
func newLedger(s shape, each int, unordered bool) *ledger {
	l := &ledger{settled: make(chan struct{})}
	l.settle = sync.OnceFunc(func() { close(l.settled) })
	for subscriber := range s.subscribers {
		topics := s.topicsOf(subscriber)
		streams := make([]stream, len(topics))
		for i := range streams {
			streams[i].left = each * s.publishers
		}
		l.unfinished.Add(int64(len(streams)))
		handle := func(o order) {
			i := o.topic() - topics[0]
			if i < 0 || i >= len(streams) {
				l.fail("subscriber %d got an event of topic %d, which is not its own", subscriber, o.topic())
				return
			}
			stream := &streams[i]
			next := &stream.next[o.publisher()]
			if !unordered && o.position() != *next {
				l.fail("subscriber %d got event %d of publisher %d on topic %d, and expected event %d",
					subscriber, o.position(), o.publisher(), o.topic(), *next)
				return
			}
			*next++
			if stream.left--; stream.left == 0 && l.unfinished.Add(-1) == 0 {
				l.settle()
			}
		}
		if unordered {
			handle = l.withoutRepeats(subscriber, handle)
		}
		l.handlers = append(l.handlers, handle)
	}
	return l
}

// withoutRepeats makes a handler fit for a system that calls it in any order, and concurrently.
func (l *ledger) withoutRepeats(subscriber int, handle handler) handler {
	var mu sync.Mutex
	seen := map[int64]bool{}
	return func(o order) {
		mu.Lock()
		defer mu.Unlock()
		if seen[o.Serial] {
			l.fail("subscriber %d got event %d of publisher %d twice", subscriber, o.position(), o.publisher())
			return
		}
		seen[o.Serial] = true
		handle(o)
	}
}

func (l *ledger) fail(format string, args ...any) {
	l.fault.CompareAndSwap(nil, new(fmt.Errorf(format, args...)))
	l.settle()
}

// patience is how long events may take to arrive after the last publish.
const patience = 2 * time.Minute

var errLost = errors.New("some events never arrived")

// wait returns when the last handler has run, or at the first fault; see err.
func (l *ledger) wait(ctx context.Context) error {
	select {
	case <-l.settled:
		return nil
	case <-time.After(patience):
		return errLost
	case <-ctx.Done():
		return ctx.Err()
	}
}

// err returns the first fault so far.
func (l *ledger) err() error {
	if fault := l.fault.Load(); fault != nil {
		return *fault
	}
	return nil
}
