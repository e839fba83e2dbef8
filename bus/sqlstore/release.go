package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	// pollEvery bounds the wait for a delayed event, or one from another process.
	pollEvery    = 50 * time.Millisecond
	releaseBatch = 1000
)

// gather is the pause after a step that found n events. Under load it makes the
// steps few and large, and an idle bus never meets it.
func gather(n int) time.Duration {
	return min(time.Duration(n)*time.Millisecond/2, 15*time.Millisecond)
}

// fanOut is a statement that puts events in their subscribers' queues. Its transaction
// holds LockOutbox, so a reader that has seen one row has seen all before it.
// Just after a failover, an id in missed_by may have become that of a client that must miss nothing.
func fanOut(events, order string) string {
	return `INSERT INTO plugbus_queue (client, seq, part, topic)
		SELECT s.client, e.seq, e.part, e.topic FROM ` + events + ` e CROSS JOIN plugbus_subscriptions s
		WHERE s.topic IN (e.topic, '*') AND (e.missed_by = '' OR e.missed_by NOT LIKE '%,' || s.client || ',%'
			OR NOT (SELECT at_most_once FROM plugbus_clients WHERE id = s.client)) ` + order + ` ON CONFLICT DO NOTHING`
}

// fanOutNewest is for SQLite, which cannot use an INSERT's rows in the same statement.
func fanOutNewest(tx sqldb.Session, n int) error {
	return tx.Exec(fanOut(`(SELECT seq, part, topic, missed_by FROM plugbus_events ORDER BY seq DESC LIMIT $1)`, ""), n)
}

// release moves one batch of due events from the outbox to the queues, and
// returns their topics. Its transaction holds LockOutbox.
func release(tx sqldb.Session) (topics []string, err error) {
	const due = ` FROM plugbus_outbox WHERE due <= $1 ORDER BY due, id LIMIT $2`
	const number = `INSERT INTO plugbus_events (` + eventColumns + `) SELECT ` + eventColumns
	now := time.Now().UnixMicro()
	err = tx.Each(func(rows driver.Rows) error {
		topics = append(topics, "")
		return rows.Scan(&topics[len(topics)-1])
	}, tx.Pick(number+due+` RETURNING topic`,
		`WITH taken AS (DELETE FROM plugbus_outbox WHERE ctid = ANY(ARRAY(SELECT ctid`+due+`)) RETURNING *),
			numbered AS (`+number+` FROM taken ORDER BY due, id RETURNING seq, part, topic, missed_by),
			queued AS (`+fanOut("numbered", "ORDER BY s.client, e.seq")+`)
		SELECT topic FROM numbered`), now, releaseBatch)
	if err != nil || len(topics) == 0 || tx.Dialect == sqldb.Postgres {
		return topics, err
	}
	if err := tx.Exec(`DELETE FROM plugbus_outbox WHERE id IN (SELECT id`+due+`)`, now, releaseBatch); err != nil {
		return nil, err
	}
	return topics, fanOutNewest(tx, len(topics))
}

// releaseAll releases what was committed before its transaction began.
func releaseAll(tx sqldb.Session) error {
	for {
		if topics, err := release(tx); err != nil || len(topics) < releaseBatch {
			return err
		}
	}
}

// keepReleasing releases this process's events at once, and polls for the rest.
func (s *store) keepReleasing() {
	var newest int64
	for nextPoll := time.Now(); s.sleep(time.Until(nextPoll), s.releaseNow); {
		var released []string
		ok := s.step("releasing events", func(ctx context.Context) error {
			if !time.Now().Before(nextPoll) {
				nextPoll = time.Now().Add(pollEvery)
				if due, err := s.poll(ctx, &newest); err != nil || !due {
					return err
				}
			}
			return s.db.Write(ctx, func(tx sqldb.Session) (err error) {
				released, err = release(tx)
				return err
			}, sqldb.LockOutbox)
		})
		s.mu.Lock()
		s.wakeReaders(released...)
		s.mu.Unlock()
		switch {
		case !ok:
			s.sleep(afterFailure, nil)
		case len(released) == releaseBatch:
			s.releaseNow.ring()
		case len(released) > 1:
			s.sleep(gather(len(released)), nil)
		}
	}
}

// poll wakes the readers if any process has released events since the newest
// one seen, and reports whether some are due in the outbox.
func (s *store) poll(ctx context.Context, newest *int64) (due bool, err error) {
	seen := *newest
	err = s.db.OnPool(ctx).Row(`SELECT coalesce((SELECT max(seq) FROM plugbus_events), 0),
		coalesce((SELECT min(due) FROM plugbus_outbox) <= $1, FALSE)`, time.Now().UnixMicro()).Scan(newest, &due)
	if *newest != seen {
		s.mu.Lock()
		defer s.mu.Unlock()
		for _, q := range s.queues {
			q.wakeReader()
		}
	}
	return due, err
}

// wakeReaders needs s.mu.
func (s *store) wakeReaders(topics ...string) {
	for _, q := range s.queues {
		for _, topic := range topics {
			if q.handlerOf(topic) != nil {
				q.wakeReader()
				break
			}
		}
	}
}
