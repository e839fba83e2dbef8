package natsstore

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// The relay reads this much of the outbox at a time.
const relayRows, relayBytes = 512, 8 << 20

// row is an event in the outbox.
type row struct {
	outgoing
	id int64
}

// relay is the goroutine that empties the outbox into JetStream.
//
// It has no lock and no database connection while it sends, so processes that
// share a database may send the same row at once. The order is still kept: each waits
// for an event's acknowledgement before it sends the next of that key, and
// JetStream keeps only the first message with an ID.
func (o *outbox) relay(ctx context.Context) {
	for ctx.Err() == nil {
		written := o.beginPass()
		nextDue, err := o.store.sendDue(ctx)
		o.endPass(written, nextDue, err)
		if err != nil {
			o.store.warn("events wait in the outbox", err)
			notify.Sleep(ctx, errorPause)
			continue
		}
		o.relayNow.Wait(ctx, time.Microsecond*time.Duration(min(relayPoll.Microseconds(), nextDue-time.Now().UnixMicro())))
	}
}

// beginPass returns the count of writes that the pass covers.
func (o *outbox) beginPass() (written uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for topic, n := range o.nextPass {
		o.thisPass[topic] += n
	}
	clear(o.nextPass)
	return o.written
}

// markSent ends the reservation of an event that the relay has sent, if this process has one for it.
func (o *outbox) markSent(e *driver.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, reserved := range []map[string]int{o.thisPass, o.nextPass} {
		if reserved[e.Topic] > 0 && takesCapacity(e) {
			reserved[e.Topic]--
			o.store.capacity.markSent(e.Topic, 1)
			return
		}
	}
}

func (o *outbox) endPass(written uint64, nextDue int64, err error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.full = nil
	switch {
	case errors.Is(err, driver.ErrFull):
		o.full = err
	case errors.Is(err, errOffline):
		o.written++ // other processes may be filling the table, and direct sends must not overtake their events
	case err == nil:
		// The events that are left were repeats, or another process has sent them.
		for topic, n := range o.thisPass {
			if n > 0 {
				o.store.capacity.markSent(topic, n)
			}
		}
		clear(o.thisPass)
		o.relayed, o.nextDue = written, nextDue
		o.passDone.Notify()
	}
}

// sendDue sends all rows that are due, and returns when the next one will be.
func (s *store) sendDue(ctx context.Context) (nextDue int64, err error) {
	if !s.server.conn.IsConnected() {
		return 0, errOffline
	}
	if err := s.setup.run(ctx); err != nil {
		return 0, err
	}
	for {
		var page outboxPage
		err := s.DB.Read(ctx, func(db sqldb.Session) (err error) {
			page, err = readDue(db, time.Now().UnixMicro())
			return err
		})
		if err != nil {
			return 0, err
		}
		sent, err := s.sendRows(ctx, page.rows)
		err = errors.Join(err, s.removeRows(ctx, sent, page.damaged))
		if err == nil && page.timersDue && !page.more {
			err = s.fireTimers(ctx, &page)
		}
		if err != nil || !page.more {
			return page.nextDue, err
		}
	}
}

// fireTimers moves due timers to the outbox, and tells the page what is left to do.
func (s *store) fireTimers(ctx context.Context, page *outboxPage) error {
	fired, err := s.DB.FireTimers(ctx, "TimersToRelay", 0)
	page.more = fired > 0
	// If none has moved, another process was quicker, or an open transaction is changing them.
	page.nextDue = min(page.nextDue, time.Now().Add(errorPause).UnixMicro())
	return err
}

// outboxPage is the first rows of the outbox that are due.
type outboxPage struct {
	rows    []row
	damaged sqldb.RowTokens
	more    bool  // further rows may be due
	nextDue int64 // of the earliest row or timer that is not due

	timersDue bool
}

// readDue always reads from the start of the table, as PostgreSQL may commit rows out of the order of their IDs.
func readDue(db sqldb.Session, now int64) (outboxPage, error) {
	page, size := outboxPage{damaged: sqldb.RowTokens{}}, 0
	err := db.Each(func(result driver.Rows) error {
		var r row
		var envelope []byte
		err := result.Scan(&r.id, &r.messageID, &envelope)
		if err != nil {
			return err
		}
		r.Event, err = sqldb.Decode(envelope)
		if err == nil {
			page.rows = append(page.rows, r)
		} else {
			page.damaged[r.id] = r.messageID
		}
		size += len(envelope)
		page.more = size >= relayBytes || len(page.rows)+len(page.damaged) == relayRows
		if page.more {
			return sqldb.ErrSkipRest
		}
		return nil
	}, "ReadRelay", now, relayRows)
	if err == nil {
		page.nextDue, page.timersDue, err = earliestDue(db, now)
	}
	return page, err
}

// sendRows sends the rows of each key in order, and different keys in parallel. It returns those that were sent, even after an error.
func (s *store) sendRows(ctx context.Context, rows []row) (sqldb.RowTokens, error) {
	var keys []string
	byKey := map[string][]row{}
	for _, r := range rows {
		if byKey[r.Key] == nil {
			keys = append(keys, r.Key)
		}
		byKey[r.Key] = append(byKey[r.Key], r)
	}
	sentByKey, err := inParallel(ctx, keys, func(ctx context.Context, key string) ([]row, error) {
		for i, r := range byKey[key] {
			if err := s.sendUnlessRepeat(ctx, r.outgoing); err != nil {
				return byKey[key][:i], err
			}
			s.outbox.markSent(r.Event)
		}
		return byKey[key], nil
	})
	sent := sqldb.RowTokens{}
	for _, r := range slices.Concat(sentByKey...) {
		sent[r.id] = r.messageID
	}
	return sent, err
}

// removeRows deletes the rows that were sent, and sets damaged ones aside.
func (s *store) removeRows(ctx context.Context, sent, damaged sqldb.RowTokens) error {
	if len(sent)+len(damaged) == 0 {
		return nil
	}
	// Stop gives this write a grace period. Rows that stay are sent again at the
	// next start, when JetStream may have forgotten their message IDs.
	graceful, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	stop := context.AfterFunc(ctx, func() {
		notify.Sleep(graceful, requestTimeout)
		cancel()
	})
	defer stop()
	return s.DB.Write(graceful, func(db sqldb.Session) error {
		ids, err := damaged.Unchanged(db, "RelayTokens")
		if len(ids) > 0 && err == nil {
			s.Log.Error("natsstore: damaged events stay in the table plugbus_relay", "ids", ids)
			err = db.Exec("SetRelayAside", sqldb.List(ids))
		}
		if err != nil {
			return err
		}
		ids, err = sent.Unchanged(db, "RelayTokens")
		if err != nil {
			return err
		}
		return db.Exec("DeleteRelay", sqldb.List(ids))
	}, sqldb.LockOutbox)
}
