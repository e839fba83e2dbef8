package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// A waiting event is a queue row that has a row in plugbus_failures, with its last error.
// An ack leaves that row behind, so that it costs nothing more, and pruning deletes it.

func (s *store) Waiting(ctx context.Context, name string, after int64, limit int) (page []driver.WaitingEvent, err error) {
	s.warn("acknowledging events", s.storeAcks(ctx))
	err = s.withClientIDs(ctx, s.DB.Read, func(tx sqldb.Session) error {
		id, err := s.findClient(tx, name)
		if id == 0 {
			return err
		}
		return tx.Each(func(rows driver.Rows) error {
			var w driver.WaitingEvent
			var row sqldb.EventRow
			var retryAt int64
			err := rows.Scan(&w.Position, &w.Attempts, &retryAt, &w.Error, &row.ID, &row.Topic, &row.Envelope)
			w.Event, _ = row.Decode() // it has had an attempt, so it decodes
			w.Event.Data = nil        // a page of payloads could take gigabytes
			w.RetryAt = nextAttempt(retryAt)
			page = append(page, w)
			return err
		}, "ReadWaiting", id, after, limit)
	})
	return page, err
}

// nextAttempt reads the retry_at of a waiting event. If a mark has replaced the time, the attempt is due.
func nextAttempt(retryAt int64) time.Time {
	if retryAt <= 0 {
		return time.Now()
	}
	return time.UnixMicro(retryAt)
}

func (s *store) RetryNow(ctx context.Context, name string, ids []driver.ID) (int, error) {
	return s.changeWaiting(ctx, name, ids, func(tx sqldb.Session, client int64, seqs string) {
		tx.Do("EndWaits", client, seqs, time.Now().UnixMicro())
	})
}

func (s *store) GiveUp(ctx context.Context, name string, ids []driver.ID) (int, error) {
	return s.changeWaiting(ctx, name, ids, func(tx sqldb.Session, client int64, seqs string) {
		tx.Do("GiveUpWaiting", client, seqs, time.Now().UnixMicro(), []byte(driver.GivenUp), []byte{})
		tx.Do("DeleteQueued", client, seqs)
	})
}

// changeWaiting changes the client's waiting events that have one of the IDs, and returns how many there are.
func (s *store) changeWaiting(ctx context.Context, name string, ids []driver.ID, change func(tx sqldb.Session, client int64, seqs string)) (int, error) {
	s.warn("acknowledging events", s.storeAcks(ctx)) // or an event that was just handled would still seem to wait
	return s.changeClient(ctx, name, func(tx sqldb.Session, client int64) (int, error) {
		seqs, err := findByID(tx, "FindWaiting", client, ids)
		if err != nil {
			return 0, err
		}
		change(tx, client, sqldb.List(seqs))
		return len(seqs), nil
	})
}

// countWaiting returns the number of waiting events by client.
func (s *store) countWaiting(ctx context.Context) (counts map[int64]int, err error) {
	err = s.DB.Read(ctx, func(tx sqldb.Session) (err error) {
		counts, err = sqldb.Counts[int64](tx, "CountWaiting")
		return err
	})
	return counts, err
}
