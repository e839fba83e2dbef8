package natsstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	relayRows  = 512
	relayBytes = 8 << 20
)

// row is an event in the outbox.
type row struct {
	outgoing
	id int64
}

// relay is the goroutine that empties the outbox into JetStream.
//
// It holds no lock and no connection while it sends. Processes that share a
// database may so send one row at once: each waits for an event's
// acknowledgement before it sends the next of that key, and JetStream keeps
// only the first message with an ID, so the order holds.
func (o *outbox) relay(ctx context.Context) {
	for ctx.Err() == nil {
		written := o.beginPass()
		nextDue, err := o.pass(ctx)

		o.mu.Lock()
		if o.full = nil; errors.Is(err, driver.ErrFull) {
			o.full = err
		} else if errors.Is(err, errOffline) {
			o.written++ // other processes may be filling the table, and their events must not be overtaken
		}
		if err == nil {
			o.endPass(written, nextDue)
		}
		o.mu.Unlock()

		if err == nil {
			o.work.Wait(ctx, time.Microsecond*time.Duration(min(relayPoll.Microseconds(), nextDue-time.Now().UnixMicro())))
			continue
		}
		o.store.warn("events wait in the outbox", err)
		notify.Sleep(ctx, errorPause)
	}
}

// pass sends all that is due, and returns when the next event will be.
func (o *outbox) pass(ctx context.Context) (nextDue int64, err error) {
	s := o.store
	if !s.server.conn.IsConnected() {
		return 0, errOffline
	}
	if err := s.postponed.catchUp(ctx); err != nil {
		return 0, err
	}
	for more := true; more; {
		var rows []row
		var damaged sqldb.RowTokens
		now := time.Now().UnixMicro()
		err := s.DB.Read(ctx, func(db sqldb.Session) (err error) {
			if rows, damaged, more, err = readDue(db, now); err == nil {
				nextDue, err = earliestDue(db, now)
			}
			return err
		})
		if err != nil {
			return 0, err
		}
		sent, err := s.sendRows(ctx, rows)
		if err := errors.Join(err, s.removeRows(ctx, sent, damaged)); err != nil {
			return 0, err
		}
	}
	return nextDue, nil
}

var errBatchFull = errors.New("the batch is full")

// readDue always reads from the start, as PostgreSQL shows rows out of the order of their ids.
func readDue(db sqldb.Session, now int64) (rows []row, damaged sqldb.RowTokens, more bool, err error) {
	size, damaged := 0, sqldb.RowTokens{}
	err = db.Each(func(result driver.Rows) error {
		var r row
		var envelope []byte
		err := result.Scan(&r.id, &r.messageID, &envelope)
		if err != nil {
			return err
		}
		if r.Event, err = sqldb.Decode(envelope); err == nil {
			rows = append(rows, r)
		} else {
			damaged[r.id] = r.messageID
		}
		if size += len(envelope); size >= relayBytes || len(rows)+len(damaged) == relayRows {
			return errBatchFull
		}
		return nil
	}, "ReadRelay", now, relayRows)
	if errors.Is(err, errBatchFull) {
		return rows, damaged, true, nil
	}
	return rows, damaged, false, err
}

// sendRows sends different keys side by side, and returns the rows that are through.
func (s *store) sendRows(ctx context.Context, rows []row) (sent sqldb.RowTokens, err error) {
	sent = sqldb.RowTokens{}
	var keys []string
	byKey := map[string][]row{}
	for _, r := range rows {
		if byKey[r.Key] == nil {
			keys = append(keys, r.Key)
		}
		byKey[r.Key] = append(byKey[r.Key], r)
	}
	var mu sync.Mutex
	err = inParallel(ctx, keys, func(ctx context.Context, key string) error {
		for _, r := range byKey[key] {
			if err := s.sendUnlessRepeat(ctx, r.outgoing); err != nil {
				return err
			}
			s.outbox.sent(r.Event)
			mu.Lock()
			sent[r.id] = r.messageID
			mu.Unlock()
		}
		return nil
	})
	return sent, err
}

// removeRows deletes the rows that were sent, and sets damaged ones aside.
func (s *store) removeRows(ctx context.Context, sent, damaged sqldb.RowTokens) error {
	if len(sent)+len(damaged) == 0 {
		return nil
	}
	// Stop waits for this, as the next start may be too late for JetStream to know the repeats.
	ctx, cancel := outlast(ctx, requestTimeout)
	defer cancel()
	return s.DB.Write(ctx, func(db sqldb.Session) error {
		ids, err := damaged.Unchanged(db, "RelayTokens")
		if len(ids) > 0 && err == nil {
			s.Log.Error("natsstore: damaged events stay in the table plugbus_relay", "ids", ids)
			err = db.Exec("SetRelayAside", sqldb.List(ids))
		}
		if err != nil {
			return err
		}
		if ids, err = sent.Unchanged(db, "RelayTokens"); err != nil {
			return err
		}
		return db.Exec("DeleteRelay", sqldb.List(ids))
	}, sqldb.LockOutbox)
}

// inParallel does the job for each input, until it fails for one.
func inParallel[T any](ctx context.Context, inputs []T, job func(context.Context, T) error) error {
	group, ctx := errgroup.WithContext(ctx)
	group.SetLimit(maxParallel)
	for _, input := range inputs {
		group.Go(func() error {
			if ctx.Err() != nil {
				return ctx.Err()
			}
			return job(ctx, input)
		})
	}
	return group.Wait()
}

// outlast returns a context that ends a while after ctx does.
func outlast(ctx context.Context, grace time.Duration) (context.Context, context.CancelFunc) {
	later, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		notify.Sleep(later, grace)
		cancel()
	})
	return later, func() {
		stop()
		cancel()
	}
}
