package natsstore

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// worker implements driver.Worker.
type worker struct {
	*queue
	claim *claim
}

func (w *worker) Next(ctx context.Context) *driver.Delivery {
	for {
		w.mu.Lock()
		w.finish()
		if ctx.Err() != nil {
			w.mu.Unlock()
			return nil
		}
		d, wait := w.take()
		w.mu.Unlock()
		switch {
		case d == nil:
			w.ready.await(ctx, wait)
		case !w.AtMostOnce || w.spend(ctx):
			return d
		}
	}
}

// finish ends the latest delivery. It needs w.mu.
func (w *worker) finish() {
	if w.claim != nil {
		w.free()
		w.claim.end()
		w.claim = nil
		w.running--
	}
}

// free lets the partition go to the next worker or process. It needs w.mu.
func (w *worker) free() {
	if l := w.claim.lane; w.busy[l.partition] == w.claim {
		if w.busy[l.partition] = nil; l.leaving {
			w.urgent.fire()
		}
	}
}

// take claims the oldest event that may run now, or says how long to wait at most. It needs w.mu.
func (w *worker) take() (d *driver.Delivery, wait time.Duration) {
	wait = forever
	if w.paused || !w.trusted() {
		return nil, wait
	}
	if w.AtMostOnce {
		w.shed()
	}
	var oldest *item
	var from *lane
	for p, l := range w.lanes {
		if l == nil || l.leaving || w.busy[p] != nil {
			continue
		}
		it := l.head()
		if it == nil || oldest != nil && oldest.seq < it.seq || l.blockedAt(it) {
			continue
		}
		if rest := l.rest(it); rest > 0 {
			wait = min(wait, rest)
			continue
		}
		oldest, from = it, l
	}
	if oldest == nil {
		return nil, wait
	}

	w.claim = &claim{item: oldest, lane: from, attempt: 1}
	if from.Retry.Seq == oldest.seq {
		w.claim.attempt += from.Retry.Attempts
	}
	w.busy[from.partition] = w.claim
	if w.running++; w.running < w.Workers {
		w.ready.fire()
	}
	e := oldest.event
	d = &driver.Delivery{Client: w.Name, Event: e.Event, Subscription: w.handlerFor(e.Topic), Attempt: w.claim.attempt, Err: e.malformed, Claim: w.claim}
	if d.Subscription == nil && d.Err == nil {
		d.Err = fmt.Errorf("natsstore: client %q no longer subscribes to %q; subscribe again, or discard the event", w.Name, e.Topic)
	}
	return d, 0
}

// blockedAt reports whether the item must wait for a handler that this process
// lacks, and asks for an owner that has it.
func (l *lane) blockedAt(it *item) bool {
	topic := it.event.Topic
	if l.queue.handlerFor(topic) != nil {
		return false
	}
	if _, awaited := covering(topic, l.feed); !awaited {
		return false
	}
	if l.Needs != topic {
		l.Needs = topic
		l.queue.urgent.fire()
	}
	return true
}

// rest returns how long the item has to wait for its next attempt.
func (l *lane) rest(it *item) time.Duration {
	var rest time.Duration
	if l.Retry.Seq == it.seq {
		rest = time.Until(l.Retry.At)
	}
	if !l.restUntil.IsZero() {
		rest = max(rest, time.Until(l.restUntil))
	}
	return rest
}

// shed drops the oldest events of an AtMostOnce client that is over its limit. It needs w.mu.
func (w *worker) shed() {
	excess := -w.MaxBacklog
	for _, l := range w.lanes {
		if l != nil && l.head() != nil {
			excess += len(l.items) + l.unread
		}
	}
	for p, l := range w.lanes {
		for ; excess > 0 && l != nil && !l.leaving && w.busy[p] == nil && l.head() != nil && !l.blockedAt(l.head()); excess-- {
			l.skip(l.head(), &claim{lane: l, ended: true})
		}
	}
}

// spend stores an AtMostOnce event as settled before its attempt, so that no
// crash can bring it back. It reports whether the attempt may go ahead.
func (w *worker) spend(ctx context.Context) bool {
	w.mu.Lock()
	w.claim.lane.skip(w.claim.item, w.claim)
	w.mu.Unlock()
	// Stop lets a write under way finish, or it would cost an event each time.
	for w.sync(context.WithoutCancel(ctx)) != nil {
		if !sleep(ctx, retryPause) {
			return false
		}
	}
	return w.claim.check() == nil
}

func (w *worker) Done(ctx context.Context, held []*driver.Event) error {
	if len(held) == 0 {
		return w.settle()
	}
	if err := w.claim.check(); err != nil {
		return err
	}
	// The events go first, so a crash in between repeats the attempt. JetStream
	// then knows those that it already has by their message IDs.
	name := w.claim.name()
	batch := make([]outgoing, len(held))
	for i, e := range held {
		batch[i] = outgoing{e, derivedID(name, strconv.Itoa(i), e.Topic, e.Key, string(e.Data)).String()}
	}
	if err := w.store.release(ctx, batch); err != nil {
		return w.unrecorded(err)
	}
	_ = w.settle() // the events are out, so the attempt stands even if it is repeated
	return nil
}

func (w *worker) settle() error {
	w.mu.Lock()
	defer w.mu.Unlock()
	c := w.claim
	switch owned := !c.lapsed && w.lanes[c.lane.partition] == c.lane; {
	case owned:
		c.lane.settle(c.item)
	case !c.final || c.counted:
		return errClaimLost
	}
	c.counted = true // by the bus
	w.free()
	return nil
}

func (w *worker) Retry(ctx context.Context, failure driver.Failure, wait time.Duration) error {
	if err := w.blame(ctx, failure); err != nil {
		return w.unrecorded(err)
	}
	c := w.claim
	swap := func(next retry) retry {
		w.mu.Lock()
		defer w.mu.Unlock()
		next, c.lane.Retry = c.lane.Retry, next
		return next
	}
	before := swap(retry{Seq: c.seq, Attempts: c.attempt, At: time.Now().Add(wait)})
	if err := w.sync(ctx); err != nil {
		swap(before)
		return w.unrecorded(err)
	}
	return nil
}

func (w *worker) Bury(ctx context.Context, failure driver.Failure) error {
	err := w.blame(ctx, failure)
	if err == nil {
		err = w.store.bury(ctx, w.recordID(), w.claim, failure)
	}
	if err != nil {
		return w.unrecorded(err)
	}
	_ = w.settle() // the letter is stored, so it stands even if the event comes again
	return nil
}

// blame fails if an outage may have caused the handler's error, which so costs no attempt.
func (w *worker) blame(ctx context.Context, failure driver.Failure) error {
	if err := w.claim.check(); err != nil {
		return err
	}
	if w.store.db.CausedByOutage(ctx, failure.Err, w.store.lastOutage()) {
		return errors.New("natsstore: a database is down, read-only or full")
	}
	ctx, cancel := context.WithTimeout(ctx, retryPause)
	defer cancel()
	// A timeout says only that the pool is busy.
	if err := w.store.db.Pool.PingContext(ctx); err != nil && !errors.Is(err, context.DeadlineExceeded) {
		w.store.dbDownAt.Store(new(time.Now()))
		return fmt.Errorf("natsstore: the database is down: %w", err)
	}
	return nil
}

func (s *store) lastOutage() time.Time {
	if at := s.dbDownAt.Load(); at != nil {
		return *at
	}
	return time.Time{}
}

// unrecorded keeps the event from coming again at once.
func (w *worker) unrecorded(err error) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.claim.lane.restUntil = time.Now().Add(retryPause)
	return err
}
