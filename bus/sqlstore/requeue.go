package sqlstore

import (
	"context"
	"math"
	"time"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// eventRange is some of the retained events of a client's subscriptions.
type eventRange struct {
	client      int64
	topic       string // empty for all that it subscribes to
	after, last int64  // seqs
	since       int64  // in Unix microseconds
}

// requeue puts the events in the client's queue, at their old places and with fresh
// attempts. What became of them before no longer counts.
func requeue(tx sqldb.Session, r eventRange) error {
	var newest int64
	if err := tx.Row("NewestSeq").Scan(&newest); err != nil {
		return err
	}
	args := []any{r.client, r.topic, r.after, min(r.last, newest), r.since}
	queued, err := tx.Count("RequeueRange", args...)
	if err != nil || queued == 0 {
		return err
	}
	tx.Do("InsertRequeuedSpans", args...)
	return tx.Exec("DeleteRequeuedFates", r.client)
}

// requeueUntilOff queues the topic's events, but for those that have passed the client since it was switched off.
func requeueUntilOff(tx sqldb.Session, client int64, topic string) error {
	r := eventRange{client: client, topic: topic, since: allRetainedEvents}
	if err := tx.Row("OffAfter", client).Scan(&r.last); err != nil {
		return err
	}
	return requeue(tx, r)
}

// requeueSinceOff queues the events that have passed the client since it was switched off.
func requeueSinceOff(tx sqldb.Session, client int64) error {
	r := eventRange{client: client, last: math.MaxInt64, since: allRetainedEvents}
	if err := tx.Row("OffAfter", client).Scan(&r.after); err != nil {
		return err
	}
	return requeue(tx, r)
}

func (s *store) Replay(ctx context.Context, name string, from time.Time) error {
	_, err := s.changeClient(ctx, name, func(tx sqldb.Session, id int64) (int, error) {
		if err := requeue(tx, eventRange{client: id, last: math.MaxInt64, since: from.UnixMicro()}); err != nil {
			return 0, err
		}
		return tx.Count("DeleteRequeuedLetters", id)
	})
	return err
}
