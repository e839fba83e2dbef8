package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// worker implements driver.Worker. It keeps an item through all its attempts, so
// a failing service costs one event's attempts at a time, not the whole queue's.
type worker struct {
	queue    *queue
	item     *item
	doubtful bool // the item may differ from its row, and has to be read again
	out      bool
	watching bool // the end of Next's context wakes it
}

func (q *queue) Worker() driver.Worker {
	s := q.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if q.workers++; q.workers == 1 && !s.closed {
		s.goroutines.Go(q.keepReading)
		s.claimNow.ring()
	}
	return driver.Scheduled{OwnScheduler: &worker{queue: q}}
}

func (w *worker) Next(ctx context.Context) *driver.Delivery {
	q := w.queue
	for w.await(ctx) {
		it := w.item
		if q.AtMostOnce {
			// The attempt is recorded before it is made, so that not even a crash repeats it.
			if it.attempts > 0 {
				w.dropInterrupted()
				continue
			}
			if err := w.recordAttempt(ctx, time.Time{}); err != nil || w.doubtful {
				q.store.warn("recording an attempt", err)
				continue
			}
		}
		return &driver.Delivery{Client: q.Name, Event: it.event, Subscription: it.handler, Attempt: it.attempts + 1, Err: it.damage, Claim: it}
	}
	return nil
}

// dropInterrupted settles an AtMostOnce event whose attempt was recorded, and whose end was not.
func (w *worker) dropInterrupted() {
	q, id := w.queue, w.item.eventID
	if w.acknowledge() != nil {
		return
	}
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	if !q.counted[id] {
		q.Dropped(1)
	}
}

// await waits until the worker has an item that may run, or the bus stops.
func (w *worker) await(ctx context.Context) bool {
	q, s := w.queue, w.queue.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if w.out {
		w.out = false
		q.out--
	}
	if w.item != nil && w.item.unsubscribed {
		w.giveBack() // here, so that it is counted also if the bus is stopping
	}
	if !w.watching {
		w.watching = true
		context.AfterFunc(ctx, func() {
			s.mu.Lock()
			defer s.mu.Unlock()
			q.idle.Broadcast()
		})
	}
	for ctx.Err() == nil && !s.closed {
		switch it := w.item; {
		case it == nil && len(q.window.ready) > 0 && s.lease.valid():
			w.item = q.window.take()
			q.wakeIfHungry()
		case it == nil:
			q.idle.Wait()
		case q.handlerOf(it.event.Topic) != it.handler || it.unsubscribed || it.lease != s.lease.id || q.owned&it.part == 0:
			w.giveBack()
		case time.Now().Before(it.retryAt):
			s.await(ctx, &q.retrying, it.retryAt)
		case w.doubtful:
			w.giveBack()
		case q.stored.paused || !s.lease.valid():
			s.await(ctx, &q.retrying, time.Time{})
		default:
			it.stage, it.began, it.claim, w.out = running, time.Now(), s.lease, true
			q.out++
			return true
		}
	}
	return false
}

// giveBack leaves the item to the database, from which it comes again if it should. It needs store.mu.
func (w *worker) giveBack() {
	if w.item.unsubscribed {
		w.queue.Dropped(1)
	}
	w.item.stage = waiting
	w.item, w.doubtful = nil, false
	w.queue.reset()
}

// moveOn lets go of a settled item, and frees its key. It needs store.mu.
func (w *worker) moveOn() {
	if next := w.queue.window.leave(w.item); next != nil {
		w.queue.lead(next)
	}
	w.item.event, w.item = nil, nil
}

func (w *worker) Done(ctx context.Context, held []*driver.Event) error {
	if len(held) == 0 {
		return w.acknowledge()
	}
	return w.queue.store.storing(held, func(rows []newRow) error { return w.remove(ctx, &write{rows: rows}, -1) })
}

func (w *worker) Retry(ctx context.Context, failure driver.Failure, wait time.Duration) error {
	if err := w.excuse(ctx, failure); err != nil {
		return err
	}
	q, it := w.queue, w.item
	retryAt := time.Now().Add(wait)
	if err := w.recordAttempt(ctx, retryAt); err != nil {
		return err
	}
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	it.stage, it.attempts, it.retryAt = taken, it.attempts+1, retryAt
	return nil
}

func (w *worker) recordAttempt(ctx context.Context, retryAt time.Time) error {
	q, it := w.queue, w.item
	var rows int
	err := q.settle(ctx, &write{lease: it.lease, settle: func(tx sqldb.Session) (err error) {
		rows, err = tx.Count("RecordAttempt", it.client, it.seq, it.revision, max(0, retryAt.UnixMicro()))
		return err
	}})
	if err != nil {
		return w.unrecorded(err)
	}
	w.doubtful = rows == 0 // another process dropped or replayed it
	return nil
}

func (w *worker) Bury(ctx context.Context, failure driver.Failure) error {
	if err := w.excuse(ctx, failure); err != nil {
		return err
	}
	it := w.item
	return w.remove(ctx, &write{settle: func(tx sqldb.Session) error {
		return tx.Exec("InsertDeadLetter",
			it.client, it.seq, it.event.Topic, it.attempts+1, time.Now().UnixMicro(), []byte(failure.Text), []byte(failure.Stack))
	}}, 0)
}

// remove deletes the item's row in one commit with the write, and steps the client's load.
func (w *worker) remove(ctx context.Context, with *write, step int) error {
	q, s, it := w.queue, w.queue.store, w.item
	s.mu.Lock()
	load := it.load
	load.unsure++
	s.mu.Unlock()

	with.lease = it.lease
	err := q.settle(ctx, with, it.entry)

	s.mu.Lock()
	if load.unsure--; err == nil {
		load.step(step)
		load.dead += 1 + step
		s.room.fire()
		q.window.finish(it.entry)
		w.moveOn()
		q.wakeIfHungry()
	}
	s.mu.Unlock()
	if err != nil {
		return w.unrecorded(err)
	}
	return nil
}

// excuse returns an error if the attempt failed through the database's fault, and so must not count.
func (w *worker) excuse(ctx context.Context, failure driver.Failure) error {
	s := w.queue.store
	s.mu.Lock()
	outage := s.lastOutage
	s.mu.Unlock()
	if outage.After(w.item.began) || lostClaim(failure.Err) || s.db.CausedByOutage(ctx, failure.Err, outage) {
		return w.unrecorded(errors.New("the database was unavailable, so the attempt does not count"))
	}
	return nil
}

// lostClaim runs the Unwrap methods of a handler's error, which may panic.
func lostClaim(err error) (lost bool) {
	defer func() { _ = recover() }()
	return errors.Is(err, errClaimLost)
}

// unrecorded arranges for the item to be read again after a pause: a commit
// that seemed to fail may have gone through.
func (w *worker) unrecorded(cause error) error {
	s := w.queue.store
	s.mu.Lock()
	defer s.mu.Unlock()
	w.doubtful, w.item.stage, w.item.retryAt = true, taken, time.Now().Add(afterFailure)
	return fmt.Errorf("sqlstore: %w", cause)
}
