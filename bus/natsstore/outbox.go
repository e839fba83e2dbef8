package natsstore

import (
	"context"
	"database/sql"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// never is a time, or a sequence number, that is never reached.
const never = math.MaxInt64

// outbox is what this process knows of the table plugbus_relay. The relay empties the table in passes.
type outbox struct {
	store    *store
	relayNow notify.Signal
	started  atomic.Bool // the relay's goroutine

	mu       sync.Mutex // guards the rest
	writing  int        // transactions that are committing events
	written  uint64     // rises with each of those, and whenever else the table may have new rows
	relayed  uint64     // what written was when the latest complete pass began
	passDone notify.Notifier
	nextDue  int64 // in Unix microseconds, of the earliest row that the latest pass left
	full     error // set while JetStream has no space for the relay's events

	// Events in the table that have capacity reserved here, by topic.
	thisPass map[string]int // written before the current pass began
	nextPass map[string]int // written since
}

func openOutbox(ctx context.Context, s *store) (o *outbox, err error) {
	o = &outbox{store: s, relayNow: notify.NewSignal(), thisPass: map[string]int{}, nextPass: map[string]int{}}
	o.nextDue, _, err = earliestDue(s.DB.OnPool(ctx), -1)
	if o.nextDue == 0 || s.setup.pending() {
		o.written++ // no event may be sent directly before the relay's first pass
	}
	return o, err
}

// earliestDue returns the first time after the given one at which a row or a timer is due,
// and whether a timer is due before that. A row without a delay is due at 0.
func earliestDue(db sqldb.Session, after int64) (next int64, timersDue bool, err error) {
	var due sql.NullInt64
	err = db.Row("NextRelayDue", after).Scan(&due, &timersDue)
	if !due.Valid {
		return never, timersDue, err
	}
	return due.Int64, timersDue, nil
}

// insertRows stores the events, and sets and cancels timers. It leaves out the repeats of an idempotency key.
func insertRows(db sqldb.Session, batch []outgoing) error {
	events := make([]*driver.Event, len(batch))
	for i, e := range batch {
		events[i] = e.Event
	}
	if err := db.ClaimKeys(events); err != nil {
		return err
	}
	if err := db.ChangeTimers(events); err != nil {
		return err
	}
	var rows [][]any
	for _, e := range batch {
		var due int64
		if e.Delayed() {
			due = e.Due.UnixMicro()
		}
		if !e.Repeat && !e.ChangesTimer() {
			rows = append(rows, []any{due, e.messageID, sqldb.Encode(e.Event)})
		}
	}
	return db.Insert("InsertRelay", rows)
}

// put stores the events in a transaction of their own. The context covers only the wait for a connection.
func (o *outbox) put(ctx context.Context, batch []outgoing) error {
	return o.store.DB.WithConn(ctx, func(conn sqldb.Conn) error {
		finish := o.beginWrite(batch)
		err := conn.Write(context.WithoutCancel(ctx), func(db sqldb.Session) error { return insertRows(db, batch) })
		finish(ctx, err)
		return err
	})
}

// beginWrite comes before the commit that stores the batch. The outbox is not empty from now until the relay has sent that.
func (o *outbox) beginWrite(batch []outgoing) driver.Finish {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.writing++
	return func(_ context.Context, outcome error) bool {
		o.endWrite(batch, outcome)
		return true
	}
}

func (o *outbox) endWrite(batch []outgoing, err error) {
	o.mu.Lock()
	o.writing--
	o.written++ // even a commit that returned an error may have gone through
	for _, e := range batch {
		if err == nil && takesCapacity(e.Event) {
			o.nextPass[e.Topic]++
		}
	}
	o.mu.Unlock()
	o.wake()
}

// wake makes the relay look at the table, and starts it if need be.
func (o *outbox) wake() {
	wasStarted := o.started.Swap(true)
	if !wasStarted {
		o.store.Go(o.relay)
		o.store.Go(o.store.watchStreams) // which creates missing streams, so that the relay can send
	}
	o.relayNow.Send()
}

func (o *outbox) empty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writing == 0 && o.relayed == o.written
}

func (o *outbox) fullError() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.full
}

// flush waits until all that this process has stored, and is due, is in JetStream.
func (o *outbox) flush(ctx context.Context) error {
	o.mu.Lock()
	if o.nextDue <= time.Now().UnixMicro() {
		o.written++
	}
	for target := o.written; o.relayed < target; {
		passDone := o.passDone.Next()
		o.mu.Unlock()
		o.wake()
		select {
		case <-passDone:
		case <-o.store.Life.Done():
			return driver.ErrStopped
		case <-ctx.Done():
			return ctx.Err()
		}
		o.mu.Lock()
	}
	o.mu.Unlock()
	return nil
}

// flushBriefly is flush with a timeout. It does not start the relay.
func (o *outbox) flushBriefly(ctx context.Context) error {
	if !o.started.Load() {
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	return o.flush(ctx)
}
