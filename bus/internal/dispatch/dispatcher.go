package dispatch

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// Dispatcher hands one client's messages to its workers. All its methods may be called at the same time.
type Dispatcher[R any] struct {
	consumer Consumer[R]
	options  Options[R]
	fetchNow notify.Signal

	mu        sync.Mutex // guards the rest, and the messages' private fields
	keys      map[string]keyQueue[R]
	workers   []*Worker[R]
	running   int          // workers that have messages
	searching []*Worker[R] // those that are in Extend
	leader    *Worker[R]   // one that is about to wait for a batch; no other starts meanwhile, or it would begin a second

	invalidations int // counts the calls that may have made a running message gone, or in need of a reload

	// The first message of each key is running, is unroutable, or is in one of these.
	ready     messageHeap[R] // oldest first
	waiting   messageHeap[R] // for a retry, soonest first
	postponed messageHeap[R] // because the store failed, soonest first
	suspects  messageHeap[R] // to run alone, oldest first
	toRefetch []*Message[R]  // placeholders

	retriesInARow int  // the latest attempts that came from waiting
	keptBack      bool // by Options.Isolation
	breaker       breaker
	recovery      *recovery               // nil unless attempts are being marked
	marked        map[int64]Settlement[R] // by Seq, the Unmark for each mark that no outcome has removed

	partitions    []partition
	inReadAhead   usage
	inWaiting     usage
	more          bool // the store may have messages that are not fetched yet
	fetching      bool
	refetchedLast bool

	paused, stopped bool
	leased          bool
	leaseUntil      time.Time

	work        sync.Cond       // wakes idle workers
	changed     notify.Notifier // wakes those that wait to fill a group
	noneRunning notify.Notifier
	stopTimer   func() bool // of the timer for nextChange
	timerAt     time.Time   // when that timer fires; zero if none is set
}

// New returns a dispatcher. It starts no goroutine; see [Dispatcher.Run].
func New[R any](consumer Consumer[R], options Options[R]) *Dispatcher[R] {
	if options.Clock == nil {
		options.Clock = driver.RealClock{}
	}
	d := &Dispatcher[R]{
		consumer: consumer, options: options, fetchNow: notify.NewSignal(),
		keys: map[string]keyQueue[R]{}, partitions: make([]partition, max(options.Partitions, 1)),
		breaker: breaker{workers: options.Workers, report: options.Probing}, marked: map[int64]Settlement[R]{},
	}
	d.ready.less = func(x, y *Message[R]) bool { return x.Seq < y.Seq }
	d.suspects.less = d.ready.less
	d.waiting.less = func(x, y *Message[R]) bool {
		return cmp.Or(x.RetryAt.Compare(y.RetryAt), cmp.Compare(x.Seq, y.Seq)) < 0
	}
	d.postponed.less = func(x, y *Message[R]) bool { return x.postponedTo.Before(y.postponedTo) }
	d.work.L = &d.mu
	return d
}

// SetPaused stops or resumes fetching and starting attempts. Those under way finish.
func (d *Dispatcher[R]) SetPaused(paused bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.paused = paused
	d.wakeWorker()
	d.wakeFetcher()
}

// SetLease lets no attempt start after the given time, from which another process may have the messages.
func (d *Dispatcher[R]) SetLease(until time.Time) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.leased, d.leaseUntil = true, until
	d.wakeWorker()
}

// Stop lets no further attempt start, and makes the workers' Next return nil.
func (d *Dispatcher[R]) Stop() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stopped = true
	d.setTimer(time.Time{})
	d.work.Broadcast()
	d.changed.Notify()
}

// WaitForAttempts waits until no worker has a message.
func (d *Dispatcher[R]) WaitForAttempts(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for d.running > 0 {
		if ctx.Err() != nil {
			return ctx.Err()
		}
		d.noneRunning.Wait(ctx, &d.mu, notify.Forever)
	}
	return nil
}

// Attempt is a message that a worker has.
type Attempt[R any] struct {
	*Message[R]
	Began time.Time
}

// Running returns the messages that workers have. A store must not give their partitions to another process.
func (d *Dispatcher[R]) Running() (attempts []Attempt[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, w := range d.workers {
		for _, m := range w.messages {
			attempts = append(attempts, Attempt[R]{m, w.began})
		}
	}
	return attempts
}

// Idle reports whether no message is running or ready to.
func (d *Dispatcher[R]) Idle() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.running == 0 && d.ready.Len() == 0
}

// Firsts returns the first message of each key, unless that is parked.
func (d *Dispatcher[R]) Firsts() (firsts []*Message[R]) {
	d.mu.Lock()
	defer d.mu.Unlock()
	for _, q := range d.keys {
		if !q.first.isPlaceholder() {
			firsts = append(firsts, q.first)
		}
	}
	return firsts
}

// Ready returns up to limit messages that may run next, the oldest first and
// the rest in no order. It lets a test choose one for [Worker.Take].
func (d *Dispatcher[R]) Ready(limit int) []*Message[R] {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.paused || d.stopped {
		return nil
	}
	now := d.options.Clock.Now()
	d.endPostponements(now)
	for d.retryIsDue(now) {
		d.ready.add(d.waiting.remove(0))
	}
	d.setTimer(d.nextChange(now))
	return slices.Clone(d.ready.items[:min(limit, d.ready.Len())])
}
