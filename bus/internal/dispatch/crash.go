package dispatch

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A healthy process stores nothing before an attempt, so its crash leaves no trace of the cause.
// Whoever takes over its partitions marks the attempts that may have been under way: it stores,
// before each, how many crashes the event will have seen if the attempt never ends.
//
//	crash 1   The first attempts afterwards are marked with 2, and run as usual.
//	crash 2   Those found with 2 are suspects. Each is marked with 3, and runs alone.
//	crash 3   The one found with 3 becomes a dead letter.
//
// Any outcome removes the mark, and so does Stop.
const suspectAt, deadAt = 2, 3

// maxMarked ends the marking after a crash, however quick the handlers are. It is above the acks that a store has pending.
const maxMarked = 8192

// The first crash marks no event, so the letter cannot say that this one was under way in it.
var errCrashLoop = errors.New("bus: the process crashed or was killed three times, at least twice while this event was being handled; " +
	"look in its output for a panic in another goroutine, a fatal error or a lack of memory")

// recovery is the time after a crash in which attempts are marked.
type recovery struct {
	through  map[int]int64 // by partition, the last Seq that the crashed process can have had
	attempts int           // marked so far
	spent    time.Duration // in those that were the oldest under way, counting each up to ackLag
}

// Recover tells the dispatcher that the last owner of the partitions ended without giving them
// up, and had no message beyond the given Seq. Call it before their messages can be fetched.
func (d *Dispatcher[R]) Recover(through int64, partitions ...int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.recovery == nil {
		d.recovery = &recovery{through: map[int]int64{}}
	}
	d.recovery.attempts, d.recovery.spent = 0, 0
	for _, p := range partitions {
		d.recovery.through[p] = through
	}
}

// Unmark removes the marks of unfinished attempts. Call it after Stop: a
// process that is killed while it stops was not brought down by an event.
// It goes on for unmarkGrace after the context has ended.
func (d *Dispatcher[R]) Unmark(ctx context.Context) error {
	d.mu.Lock()
	unmarks := slices.Collect(maps.Values(d.marked))
	d.mu.Unlock()

	writing, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	detach := context.AfterFunc(ctx, func() { time.AfterFunc(unmarkGrace, cancel) })
	defer detach()
	errs := make([]error, len(unmarks))
	var writes sync.WaitGroup // all at once, so that the store can commit them together
	for i, each := range unmarks {
		writes.Go(func() { errs[i] = d.consumer.Settle(writing, []Settlement[R]{each}) })
	}
	writes.Wait()
	return cmp.Or(errs...)
}

// markFor returns what to mark the message's attempt with, or zero. It needs d.mu.
func (d *Dispatcher[R]) markFor(m *Message[R]) int {
	switch {
	case m.Crashes == suspectAt:
		return deadAt
	case d.recovery == nil || m.Err != nil || d.options.AtMostOnce || m.Seq > d.recovery.through[m.Partition]:
		return 0
	}
	return suspectAt
}

// mark stores the mark of the worker's attempt, which may start unless there is an error.
func (w *Worker[R]) mark(ctx context.Context, m *Message[R]) error {
	d := w.dispatcher
	unmark := Settlement[R]{Message: m, Outcome: driver.Outcome{Action: driver.Unmark}, Mark: m.Crashes}
	err := d.consumer.Settle(ctx, []Settlement[R]{{Message: m, Outcome: driver.Outcome{Action: driver.Mark}, Mark: w.markWith}})

	d.mu.Lock()
	d.marked[m.Seq] = unmark // even after an error, as the write may have gone through
	stopped := d.stopped
	w.began = d.options.Clock.Now()
	d.mu.Unlock()
	if stopped { // Dispatcher.Unmark may have come too early
		_ = d.consumer.Settle(ctx, []Settlement[R]{unmark}) // at worst the next attempt runs alone
		return driver.ErrStopped
	}
	return err
}

// endMarked follows a marked attempt. The marking ends when each worker has had the time to repeat what
// the crashed process had finished, which is one long attempt and some short ones, and to start the next. It needs d.mu.
func (d *Dispatcher[R]) endMarked(m *Message[R], took time.Duration) {
	_, attempted := d.marked[m.Seq] // an obsolete message leaves before it is marked
	delete(d.marked, m.Seq)
	if r := d.recovery; r != nil && attempted && m.Crashes == 0 {
		r.attempts++
		// The cause may have been anywhere in a group, whose events now run one by one.
		pastGroups := r.attempts > (m.Subscription.GroupSize()-1)*d.options.Workers
		if pastGroups && !d.hasMarkBefore(m.Seq) { // the cause may be queued behind that attempt, however much others do meanwhile
			r.spent += min(took, ackLag)
		}
		if r.attempts >= maxMarked || r.spent >= 3*ackLag*time.Duration(d.options.Workers) {
			d.recovery = nil
		}
	}
	m.Crashes = 0
}

// hasMarkBefore reports whether an older message's marked attempt has had no outcome yet. It needs d.mu.
func (d *Dispatcher[R]) hasMarkBefore(seq int64) bool {
	for other := range d.marked {
		if other < seq {
			return true
		}
	}
	return false
}

// checkCrashes makes a fetched message a dead letter if it has seen too many. It needs d.mu.
func (d *Dispatcher[R]) checkCrashes(m *Message[R]) {
	if m.Crashes == 0 {
		return
	}
	if unmark, own := d.marked[m.Seq]; own { // the store failed, but this process lives
		m.Crashes = min(m.Crashes, unmark.Mark)
	}
	if m.Crashes >= deadAt && m.Err == nil {
		m.Err = errCrashLoop
	}
}
