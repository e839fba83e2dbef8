package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// queue implements driver.Queue and dispatch.Consumer for a client of this process. store.mu guards it.
type queue struct {
	driver.Client
	store      *store
	dispatcher *dispatch.Dispatcher[rowRef]
	cursor     cursor // needs no lock, as only Fetch uses it

	id             int64   // zero until it subscribes
	stored         *client // set before it owns a partition
	hasWorkers     bool
	handlers       driver.Subscriptions
	subscribedAt   map[*driver.Subscription]time.Time // those that the database should have
	alreadyCounted map[driver.ID]bool                 // see dropAcks

	owned      partitions            // those that it delivers from
	wanted     partitions            // what to own once the claims are committed
	claimed    partitions            // what the claims then are; a busy one may be claimed and no longer wanted
	revokeBy   time.Time             // see revoke
	unroutable map[partitions]string // by partition, a topic without a handler here that blocks one of its keys
}

// rowID names a row of a client's queue. A redrive or replay gives an event a
// new revision, so that a late ack of its earlier delivery does not delete it.
type rowID struct{ client, seq, revision int64 }

// rowRef is a fetched message's row. It is valid only under the lease that it was
// read with, as after a failover the same numbers may name another row.
type rowRef struct {
	rowID
	stored *client
	lease  int64

	acknowledged bool // its handler's transaction has deleted the row; store.mu guards this
}

type message = dispatch.Message[rowRef]

func (s *store) Queue(client driver.Client) (driver.Queue, error) {
	q := &queue{
		Client: client, store: s, cursor: cursor{limit: firstRead},
		handlers: driver.Subscriptions{}, subscribedAt: map[*driver.Subscription]time.Time{}, unroutable: map[partitions]string{},
	}
	q.dispatcher = dispatch.New(q, dispatch.Options[rowRef]{
		Client: client, Partitions: partitionCount, Health: s, Isolation: &s.Isolation, Refetch: q.refetch,
		ReadAhead: dispatch.ReadAhead{Messages: readAheadRows - maxRead, Bytes: readAheadBytes - maxReadBytes},
	})
	s.Track(q.dispatcher)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.queues[client.Name] = q
	return q, nil
}

func (q *queue) Worker() driver.Worker {
	s := q.store
	s.mu.Lock()
	defer s.mu.Unlock()
	if !q.hasWorkers {
		q.hasWorkers = true
		s.Go(q.dispatcher.Run)
		if q.id != 0 { // otherwise Subscribe claims its partitions
			s.renewNow.Send()
		}
	}
	return worker{q.dispatcher.NewWorker(), s}
}

// worker wraps the dispatcher's worker, to put an attempt in each delivery's Claim.
type worker struct {
	*dispatch.Worker[rowRef]
	store *store
}

// attempt is what a handler's transaction is checked against before it commits.
type attempt struct {
	client int64
	// lease is a copy from the start of the attempt. Its checkpoint covers the work on
	// the key's earlier events, and no snapshot that the handler takes is older than it.
	lease   lease
	message *message
}

// attemptOf returns the attempt of the work's last delivery. In a group, its checkpoint covers all the others'.
func attemptOf(work *driver.UnitOfWork) attempt {
	return work.Deliveries[len(work.Deliveries)-1].Claim.(attempt)
}

func (w worker) Next(ctx context.Context) *driver.Delivery {
	delivery := w.Worker.Next(ctx)
	if delivery == nil {
		return nil
	}
	w.claim(delivery)
	return delivery
}

func (w worker) Extend(ctx context.Context, size int) []*driver.Delivery {
	deliveries := w.Worker.Extend(ctx, size)
	w.claim(deliveries...)
	return deliveries
}

func (w worker) claim(deliveries ...*driver.Delivery) {
	current, _ := w.store.currentLease()
	for _, d := range deliveries {
		m := d.Claim.(*message)
		claimed := current
		if current.id != m.Ref.lease {
			claimed = lease{id: m.Ref.lease} // it was replaced just now, so every check of it fails
		}
		d.Claim = attempt{m.Ref.client, claimed, m}
	}
}

func (q *queue) setOwned(parts partitions) {
	if parts != q.owned {
		q.owned = parts
		q.dispatcher.Reload()
	}
}
