package natsstore

import (
	"context"
	"database/sql"
	"math"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// never is the due time of no event.
const never = math.MaxInt64

// outbox is what this process knows of the table plugbus_relay.
type outbox struct {
	store *store
	work  notify.Signal

	mu      sync.Mutex // guards the rest
	started bool
	writing int            // transactions that are committing events
	written uint64         // counts those that have
	relayed uint64         // the table holds nothing due from up to that count
	fresh   map[string]int // by topic, events written since the relay last looked
	passing map[string]int // and those before, until they are known to be sent
	nextDue int64
	full    error         // set while JetStream refuses the relay
	passed  chan struct{} // closed when relayed has risen
}

func openOutbox(ctx context.Context, s *store) (o *outbox, err error) {
	o = &outbox{store: s, work: notify.NewSignal(), fresh: map[string]int{}, passing: map[string]int{}, passed: make(chan struct{})}
	if o.nextDue, err = earliestDue(s.DB.OnPool(ctx), -1); o.nextDue == 0 || s.postponed.pending() {
		o.written++ // the relay goes first
	}
	return o, err
}

func earliestDue(db sqldb.Session, after int64) (int64, error) {
	var due sql.NullInt64
	if err := db.Row("NextRelayDue", after).Scan(&due); !due.Valid {
		return never, err
	}
	return due.Int64, nil
}

// insert stores the events, but for the repeats of an idempotency key.
func insert(db sqldb.Session, batch []outgoing) error {
	events := make([]*driver.Event, len(batch))
	for i, e := range batch {
		events[i] = e.Event
	}
	if err := db.ClaimKeys(events); err != nil {
		return err
	}
	var rows [][]any
	for _, e := range batch {
		var due int64
		if !e.Due.IsZero() {
			due = e.Due.UnixMicro()
		}
		if !e.Repeat {
			rows = append(rows, []any{due, e.messageID, sqldb.Encode(e.Event)})
		}
	}
	return db.Insert("InsertRelay", rows)
}

// put stores the events in a transaction of their own. The context covers only the wait for a connection.
func (o *outbox) put(ctx context.Context, batch []outgoing) error {
	return o.store.DB.WithConn(ctx, func(conn sqldb.Conn) error {
		return o.write(batch, func() error {
			return conn.Write(context.WithoutCancel(ctx), func(db sqldb.Session) error { return insert(db, batch) })
		})
	})
}

// write runs commit, which stores the batch. Until the relay has sent it, no event may go directly.
func (o *outbox) write(batch []outgoing, commit func() error) error {
	o.mu.Lock()
	o.writing++
	o.mu.Unlock()
	err := commit()

	o.mu.Lock()
	o.writing--
	o.written++ // even a commit that failed may have happened
	for _, e := range batch {
		if err == nil && e.Due.IsZero() {
			o.fresh[e.Topic]++
		}
	}
	o.mu.Unlock()
	o.wake()
	return err
}

// wake makes the relay look at the table, and starts it if need be.
func (o *outbox) wake() {
	o.mu.Lock()
	first := !o.started
	o.started = true
	o.mu.Unlock()
	if first {
		o.store.Go(o.relay)
		o.store.Go(o.store.watchStreams) // the relay has nowhere to send without them
	}
	o.work.Send()
}

func (o *outbox) relaying() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.started
}

func (o *outbox) empty() bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.writing == 0 && o.relayed == o.written
}

func (o *outbox) refusal() error {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.full
}

// settle waits until all that this process has stored, and is due, is in JetStream.
func (o *outbox) settle(ctx context.Context) error {
	o.mu.Lock()
	if o.nextDue <= time.Now().UnixMicro() {
		o.written++
	}
	for target := o.written; o.relayed < target; {
		passed := o.passed
		o.mu.Unlock()
		o.wake()
		select {
		case <-passed:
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

// beginPass returns the count of writes that the relay is about to see through.
func (o *outbox) beginPass() (written uint64) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for topic, n := range o.fresh {
		o.passing[topic] += n
	}
	clear(o.fresh)
	return o.written
}

// sent tells the room of an event that the relay has sent, if it was admitted here.
func (o *outbox) sent(e *driver.Event) {
	o.mu.Lock()
	defer o.mu.Unlock()
	for _, admitted := range []map[string]int{o.passing, o.fresh} {
		if admitted[e.Topic] > 0 && e.Due.IsZero() {
			admitted[e.Topic]--
			o.store.capacity.arrived(e.Topic, 1)
			return
		}
	}
}

// endPass needs o.mu. What is still passing was a repeat, or another process sent it.
func (o *outbox) endPass(written uint64, nextDue int64) {
	for topic, n := range o.passing {
		if n > 0 {
			o.store.capacity.arrived(topic, n)
		}
	}
	clear(o.passing)
	o.relayed, o.nextDue = written, nextDue
	close(o.passed)
	o.passed = make(chan struct{})
}
