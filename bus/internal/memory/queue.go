package memory

import (
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Queue implements driver.Queue. Store.mu guards it.
type Queue struct {
	waiting   spanQueue // what its scheduler has not taken yet
	account   backlog.Account
	nearLimit bool // too near for the inbox, so its events take the slow path
	paused    bool
	bytes     int // about what its events take, if the store is fed
	store     *Store
	scheduler scheduler

	client        driver.Client
	dead          deadLetters
	subscriptions driver.Subscriptions
	once          map[driver.ID]*driver.Event // unsettled and dead events whose Once has run
	retrying      retryList
}

// scheduler takes a queue's waiting entries to its workers. It is a soloWorker
// or a consumer. Its methods need Store.mu.
type scheduler interface {
	newWorker() driver.Worker
	// wake follows a new span, a pause or a resumption.
	wake()
	// reclaim makes the queue's counts exact.
	reclaim()
	// firsts returns the events that it has taken, or at least the oldest of each key.
	firsts() []*driver.Event
	// drop counts as dropped, and returns, the events that it has taken for the
	// subscription, or for all if that is nil. A running one is dropped later, unless its attempt succeeds.
	drop(*driver.Subscription) []*driver.Event
	// retryNow ends the wait of the retrying events at these positions.
	retryNow(positions map[int64]bool)
	// giveUp lets go of the retrying events at these positions, which are dead letters now.
	giveUp(positions map[int64]bool)
	stop()
}

// Queue implements driver.Store.
func (s *Store) Queue(client driver.Client) (driver.Queue, error) {
	if client.Elsewhere {
		return nil, fmt.Errorf("bus: module %q cannot run in another process while events stay in this one's memory; give the bus a durable store", client.Name)
	}
	q := &Queue{
		store: s, client: client, subscriptions: driver.Subscriptions{},
		account: backlog.Account{Name: client.Name, Limit: client.MaxBacklog, DropsWhenFull: client.AtMostOnce || client.PerProcess},
	}
	if client.Workers == 1 && !s.options.Manual && !s.options.Fed {
		q.scheduler = newSoloWorker(q)
	} else {
		q.scheduler = newConsumer(q)
	}
	q.updateNearLimit()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[client.Name] = q
	return q, nil
}

// Worker implements driver.Queue.
func (q *Queue) Worker() driver.Worker {
	q.store.mu.Lock()
	defer q.store.mu.Unlock()
	return q.scheduler.newWorker()
}

// overflows reports whether an AtMostOnce or PerProcess client must miss the next event.
func (q *Queue) overflows() bool {
	if q.bytes >= maxFedBytes {
		return true
	}
	if !q.account.Overflows() {
		return false
	}
	q.scheduler.reclaim()
	return q.account.Overflows()
}

func (q *Queue) push(s span) {
	q.waiting.push(s)
	q.account.Queued += s.size()
	q.store.pending += s.size()
	if q.store.options.Fed {
		q.addBytes(s)
	}
	q.updateNearLimit()
	q.scheduler.wake()
}

// remove accounts for n events that were handled or dropped.
func (q *Queue) remove(n int) {
	q.account.Queued -= n
	q.account.Shrunk()
	q.updateNearLimit()
	q.store.finished(n)
}

// finish follows an event's last attempt, once the bus has counted and logged it.
func (q *Queue) finish(e *driver.Event, dead bool) {
	q.removeBytes(e)
	if dead {
		q.store.finished(1) // the dead letter still counts against the limit, and keeps its Once mark
		return
	}
	q.forgetOnce(e)
	q.remove(1)
}

func (s *Store) finished(n int) {
	s.pending -= n
	if s.pending == 0 {
		s.idle.Notify()
	}
}

func (q *Queue) addDeadLetter(e *driver.Event, attempts int, failure driver.Failure) {
	q.dead.add(driver.DeadLetter{Event: e, Attempts: attempts, Error: failure.Text, Stack: failure.Stack, DiedAt: q.store.options.Clock.Now()})
	q.account.Queued--
	q.account.Dead++
}

func (q *Queue) setPaused(paused bool) {
	q.paused = paused
	q.scheduler.reclaim()
	q.scheduler.wake()
}

// drop removes the events of a subscription, or all if that is nil. One that
// awaits a retry goes too; one that is running is left to finish.
func (q *Queue) drop(subscription *driver.Subscription) {
	taken := q.scheduler.drop(subscription)
	waiting := q.waiting.remove(subscription)
	q.client.Dropped(len(waiting)) // the scheduler has counted its own
	for _, e := range append(taken, waiting...) {
		q.removeBytes(e)
		q.forgetOnce(e)
	}
	q.remove(len(taken) + len(waiting))
}

func (q *Queue) status() driver.Status {
	q.scheduler.reclaim()
	status := driver.Status{Client: q.client.Name, Backlog: q.account.Queued, Waiting: q.retrying.size, Dead: q.account.Dead, MaxBacklog: q.account.Limit, Paused: q.paused, Off: q.client.Off}
	candidates := q.scheduler.firsts()
	if !q.waiting.empty() {
		candidates = append(candidates, q.waiting.first().event)
	}
	for _, e := range candidates {
		if since := dueSince(e); status.Backlog > 0 && (status.Oldest.IsZero() || since.Before(status.Oldest)) {
			status.Oldest = since
		}
	}
	return status
}

func dueSince(e *driver.Event) time.Time {
	if e.Delayed() {
		return e.Due
	}
	return e.PublishedAt()
}
