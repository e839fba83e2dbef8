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

// poll wakes the subscribers of the events that any process has released
// since the one seen, and reports whether some are due in the outbox.
func (s *store) poll(ctx context.Context, seen *polledEvent) (due bool, err error) {
	current, _ := s.currentLease()
	if seen.lease != current.id { // the same event may be released again, with the same seq
		*seen = polledEvent{lease: current.id}
	}
	newest := *seen
	var topics []string
	var anyTopic bool
	err = s.DB.Read(ctx, func(tx sqldb.Session) error {
		var reused bool
		err := tx.Row("PollEvents", time.Now().UnixMicro(), seen.seq, seen.dated).Scan(&newest.seq, &newest.dated, &reused, &due)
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
		return false, err
	}
	*seen = newest

	s.mu.Lock()
	defer s.mu.Unlock()
	s.traffic.released = newest.seq
	if anyTopic {
		for _, q := range s.queues {
			q.dispatcher.Wake()
		}
	}
	for _, topic := range topics {
		s.wakeSubscribers(topic)
	}
	return due, nil
}
