package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// maxPolled is the most new events whose topics a poll reads. Beyond that, it is cheaper to read every queue.
const maxPolled = 20_000

// polledEvent is the newest event that a poll has seen under a lease. Its time tells it
// from another event that gets the same seq after a failover or a restore.
type polledEvent struct{ seq, dated, lease int64 }

// poller belongs to the goroutine of keepReleasing.
type poller struct {
	*store
	seen   polledEvent
	timers timerSearch
}

// poll follows what other processes and the clock have done, and reports whether events are due in the outbox.
func (p *poller) poll(ctx context.Context) (due bool, err error) {
	from, began := p.timers.from(), time.Now()
	found, err := p.wakeForReleased(ctx, from)
	if err != nil {
		return false, err
	}
	took, fired := time.Since(began), 0
	if found.timers {
		fired, err = p.fireTimers(ctx, from)
		if err != nil {
			return false, err
		}
	}
	p.timers.record(from, took, fired)
	return found.outbox || fired > 0, nil
}

// dueIn says where a poll has found something that is due.
type dueIn struct{ outbox, timers bool }

// wakeForReleased wakes the subscribers of the events that any process has released since the one seen.
func (p *poller) wakeForReleased(ctx context.Context, timersFrom int64) (due dueIn, err error) {
	s, seen := p.store, &p.seen
	current, _ := s.currentLease()
	if seen.lease != current.id { // the same event may be released again, with the same seq
		*seen = polledEvent{lease: current.id}
	}
	newest := *seen
	var topics []string
	var anyTopic bool
	err = s.DB.Read(ctx, func(tx sqldb.Session) error {
		var reused bool
		row := tx.Row("PollEvents", time.Now().UnixMicro(), seen.seq, seen.dated, timersFrom)
		err := row.Scan(&newest.seq, &newest.dated, &reused, &due.outbox, &due.timers)
		if newest.seq == 0 { // all have been pruned
			newest = *seen
		}
		anyTopic = reused || newest.seq < seen.seq || newest.seq-seen.seq > maxPolled
		if err != nil || anyTopic || newest == *seen {
			return err
		}
		topics, err = sqldb.Column[string](tx, "TopicsBetween", seen.seq, newest.seq)
		return err
	})
	if err != nil {
		return due, err
	}
	*seen = newest

	s.mu.Lock()
	defer s.mu.Unlock()
	s.traffic.released = newest.seq
	if anyTopic {
		for _, q := range s.queues {
			q.dispatcher.Wake()
		}
		s.feed.readNow.Send()
	}
	for _, topic := range topics {
		s.wakeSubscribers(topic)
	}
	return due, nil
}
