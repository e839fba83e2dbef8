// Package notify has the ways in which the bus's goroutines wake each other.
// Unlike those of package sync, each wait can end with a context.
package notify

import (
	"context"
	"math"
	"sync"
	"time"
)

// Forever is a wait without a time limit.
const Forever time.Duration = math.MaxInt64

// Signal wakes one goroutine. If that is not waiting, its next wait ends at once.
type Signal chan struct{}

// NewSignal returns a signal that has not been sent.
func NewSignal() Signal { return make(Signal, 1) }

// Send never blocks.
func (s Signal) Send() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Wait reports whether the signal came before the time or the context ran out.
func (s Signal) Wait(ctx context.Context, limit time.Duration) bool {
	return Wait(ctx, s, limit) && ctx.Err() == nil
}

// Wait reports whether the channel gave a value, or was closed, before the time or the context ran out.
func Wait(ctx context.Context, c <-chan struct{}, limit time.Duration) bool {
	var timeUp <-chan time.Time
	if limit != Forever {
		timeUp = time.After(limit)
	}
	select {
	case <-c:
		return true
	case <-timeUp:
	case <-ctx.Done():
	}
	select {
	case <-c: // the channel wins a tie
		return true
	default:
		return false
	}
}

// Sleep waits for the time to pass, and reports whether the context is still alive.
func Sleep(ctx context.Context, d time.Duration) bool {
	if d > 0 {
		Wait(ctx, nil, d)
	}
	return ctx.Err() == nil
}

// Notifier wakes all who are waiting at that moment. Its owner's lock guards it.
type Notifier struct{ next chan struct{} }

// Next returns a channel that the next Notify closes.
func (n *Notifier) Next() <-chan struct{} {
	if n.next == nil {
		n.next = make(chan struct{})
	}
	return n.next
}

// Awaited reports whether Next has been called since the last Notify.
func (n *Notifier) Awaited() bool { return n.next != nil }

// Notify wakes the waiters.
func (n *Notifier) Notify() {
	if n.next != nil {
		close(n.next)
		n.next = nil
	}
}

// Wait gives up the owner's lock until Notify is called, or the time or the context runs out.
func (n *Notifier) Wait(ctx context.Context, lock sync.Locker, limit time.Duration) {
	next := n.Next()
	lock.Unlock()
	defer lock.Lock()
	Wait(ctx, next, limit)
}

// WaitGroup is a [sync.WaitGroup] whose wait can be given up without leaving a goroutine.
type WaitGroup struct {
	mu   sync.Mutex
	n    int
	zero Notifier
}

// Add changes the count.
func (g *WaitGroup) Add(delta int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.n += delta
	if g.n == 0 {
		g.zero.Notify()
	}
}

// Count returns the count.
func (g *WaitGroup) Count() int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.n
}

// Wait waits until the count is zero.
func (g *WaitGroup) Wait(ctx context.Context) error {
	g.mu.Lock()
	done, zero := g.n == 0, g.zero.Next()
	g.mu.Unlock()
	if done || Wait(ctx, zero, Forever) {
		return nil
	}
	return ctx.Err()
}

// Mutex is a lock that a caller may give up waiting for.
type Mutex chan struct{}

// NewMutex returns an unlocked mutex.
func NewMutex() Mutex { return make(Mutex, 1) }

// Do runs fn with the lock, unless the context ends first.
func (m Mutex) Do(ctx context.Context, fn func() error) error {
	select {
	case m <- struct{}{}:
		defer func() { <-m }()
		return fn()
	case <-ctx.Done():
		return ctx.Err()
	}
}
