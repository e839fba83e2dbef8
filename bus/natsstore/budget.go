package natsstore

import (
	"context"
	"sync"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/plugbus/plugbus/bus/internal/notify"
)

// A process reads at most 32 MiB ahead, counted from the request for a message until a worker takes it.
// That is half of what a server lets a connection fall behind, before it drops it as a slow consumer.
//
// One half is divided evenly among the readers. No other can use a reader's share, so none can
// starve it. The other half is lent to readers whose handlers are faster than their share lets them be.
//
// An event that fits neither is read by itself, once it is the next to run in its partition.
// A client has a slot for one such event for each worker, so again it waits for no other client.
const (
	sharedBytes, maxShare = 16 << 20, 256 << 10
	loans, loanBytes      = 32, 512 << 10
	// maxLargePulls is how many events that fit neither are on their way at once.
	maxLargePulls = 8
	// maxAhead is the most messages that one reader has ahead, however small they are.
	maxAhead = 500
)

// budget is the process's limit on reading ahead.
type budget struct {
	loans, largePulls *semaphore.Weighted

	mu      sync.Mutex // guards the rest; no other lock is taken under it
	readers int        // as many as there are if this process owns every partition of its clients
	share   int
}

func newBudget() *budget {
	return &budget{loans: semaphore.NewWeighted(loans), largePulls: semaphore.NewWeighted(maxLargePulls), share: maxShare}
}

// addReaders reports whether the share has shrunk, so that the running readers must
// start again. It shrinks by halves, which makes that rare.
func (b *budget) addReaders(n int) (shrunk bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.readers += n
	for b.share > 1 && b.share*b.readers > sharedBytes {
		b.share /= 2
		shrunk = true
	}
	return shrunk
}

func (b *budget) currentShare() int {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.share
}

// reserveReadAhead gives a share to each partition of a client that runs here.
func (s *store) reserveReadAhead() {
	shrunk := s.budget.addReaders(s.layout.partitions)
	if !shrunk {
		return
	}
	for _, q := range s.allQueues() {
		q.restartReaders()
	}
}

// allowance is one reader's part of the budget. queue.mu guards it.
type allowance struct {
	share            int
	hasLoan, hasSlot bool
	freed            notify.Signal // the reader may be able to pull again

	messages, bytes    int       // read, and not yet taken by a worker
	heldTo, finishedTo int64     // the latest message that was read, and the latest that has left the queue
	takenAt            time.Time // when a worker last took one
	ranDry             bool      // workers have taken all that was read, since the latest pull began

	last pullResult
}

// nextPull returns what the reader may ask for now, if anything. It needs queue.mu.
func (r *reader) nextPull() (next pull, ok bool) {
	limit := r.share
	if r.hasLoan {
		limit += loanBytes
	}
	if r.last.nextExceeds >= limit {
		// Behind an event that is stuck or waits for a retry, it would keep the slot from the other partitions.
		return pull{messages: 1}, r.finishedTo == r.heldTo
	}
	next = pull{messages: maxAhead - r.messages, bytes: limit - r.bytes}
	// Wait for half of the space, or each message would cost a request.
	return next, next.messages >= maxAhead/2 && next.bytes >= limit/2 && next.bytes > r.last.nextExceeds
}

// awaitPull waits until the reader may pull. It fails only when the context ends.
func (r *reader) awaitPull(ctx context.Context) (pull, error) {
	q := r.claim.queue
	for ctx.Err() == nil {
		q.mu.Lock()
		r.reviewLoan()
		next, ok := r.nextPull()
		if ok {
			r.ranDry = false
		}
		needsSlot := next.large() && !r.rereadsAttempted()
		q.mu.Unlock()
		switch {
		case !ok:
			r.freed.Wait(ctx, maxLoanStall)
		case needsSlot:
			return next, r.takeSlot(ctx)
		default:
			return next, nil
		}
	}
	return pull{}, ctx.Err()
}

// rereadsAttempted reports whether the reader has yet to reach an event that waits for a retry, or has a crash mark. That takes
// no slot: it may wait for long, and once it is due it must not wait for new events, which may start only as probes. It needs queue.mu.
func (r *reader) rereadsAttempted() bool {
	return max(r.claim.Retry.Seq, r.claim.Mark.Seq) > r.after
}

// reviewLoan takes a loan if the share holds the reader back, and returns one that is no longer of use. It needs queue.mu.
func (r *reader) reviewLoan() {
	stalled := time.Since(r.takenAt) >= maxLoanStall
	switch {
	case !r.hasLoan:
		r.hasLoan = r.ranDry && !r.last.expired && !stalled && r.claim.queue.store.budget.loans.TryAcquire(1)
	case r.bytes <= r.share && (stalled || r.last.expired):
		r.returnLoan()
	case stalled && r.claim.reader == r:
		r.claim.restartReader() // which discards what the loan has paid for
	}
}

// returnLoan needs queue.mu.
func (r *reader) returnLoan() {
	if r.hasLoan {
		r.hasLoan = false
		r.claim.queue.store.budget.loans.Release(1)
	}
}

func (r *reader) takeSlot(ctx context.Context) error {
	q := r.claim.queue
	if err := q.slots.Acquire(ctx, 1); err != nil {
		return err
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	r.hasSlot = true
	return nil
}

// returnSlot needs queue.mu.
func (r *reader) returnSlot() {
	if r.hasSlot {
		r.hasSlot = false
		r.claim.queue.slots.Release(1)
	}
}

// pulled records how a pull has ended, even one that failed.
func (r *reader) pulled(result pullResult) {
	q := r.claim.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	r.last = result
	if r.messages == 0 {
		r.returnSlot() // the event for it did not come
	}
}

// returnAll ends the allowance of a reader that has stopped.
func (r *reader) returnAll() {
	q := r.claim.queue
	q.mu.Lock()
	defer q.mu.Unlock()
	r.returnLoan()
	r.returnSlot()
}

// hold counts a message that has been read. It needs queue.mu.
func (r *reader) hold(m *message) {
	m.Ref.held = true
	r.messages++
	r.bytes += m.Size
	r.heldTo = m.Seq
}

// release stops counting a message, as a worker has taken it. It needs queue.mu.
func (r *reader) release(m *message) {
	if !m.Ref.held {
		return // a worker has had it before
	}
	m.Ref.held = false
	r.messages--
	r.bytes -= m.Size
	r.takenAt = time.Now()
	r.ranDry = r.ranDry || r.messages == 0
	r.returnSlot()
	r.wakeIfFreed()
}

// finished is the dispatcher's Finished.
func (q *queue) finished(m *message) {
	q.mu.Lock()
	defer q.mu.Unlock()
	m.Ref.finish(m)
	q.abandonPending(m)
}

// finish notes that the message will get no further attempt. It needs queue.mu.
func (r *reader) finish(m *message) {
	r.release(m) // the dispatcher drops some without calling obsolete
	r.finishedTo = max(r.finishedTo, m.Seq)
	r.wakeIfFreed()
}

// wakeIfFreed needs queue.mu.
func (r *reader) wakeIfFreed() {
	_, ok := r.nextPull()
	if ok || r.messages == 0 { // then it may get a loan
		r.freed.Send()
	}
}
