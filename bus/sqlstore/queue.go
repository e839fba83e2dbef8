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
	dispatcher *dispatch.Dispatcher[origin]
	cursor     cursor // needs no lock, as only Fetch uses it

	id           int64   // zero until it subscribes
	stored       *client // set before it owns a partition
	hasWorkers   bool
	handlers     driver.Subscriptions
	subscribedAt map[*driver.Subscription]time.Time // those that the database should have
	counted      map[driver.ID]bool                 // see dropAcks

	owned      partitions
	wanted     partitions            // what to own once the claims are committed
	revokeBy   time.Time             // when idle partitions stop waiting to leave with busy ones
	unroutable map[partitions]string // a partition, and a topic for which one of its keys waits
}

// rowID names a row of a client's queue. A redrive or replay gives an event a
// new revision, so a late acknowledgement of its earlier delivery misses it.
type rowID struct{ client, seq, revision int64 }

// origin is where a message was read. Under another lease, its numbers may name another row.
type origin struct {
	rowID
	stored *client
	lease  int64
}

type message = dispatch.Message[origin]

func (s *store) Queue(client driver.Client) (driver.Queue, error) {
	q := &queue{
		Client: client, store: s, cursor: cursor{limit: firstRead},
		handlers: driver.Subscriptions{}, subscribedAt: map[*driver.Subscription]time.Time{}, unroutable: map[partitions]string{},
	}
	q.dispatcher = dispatch.New(q, dispatch.Options[origin]{
		Client: client, Partitions: partitionCount, Health: s,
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
		s.renewNow.Send()
	}
	return worker{q.dispatcher.NewWorker(), s}
}

// worker is the dispatcher's worker, with a claim on each delivery.
type worker struct {
	*dispatch.Worker[origin]
	store *store
}

// claim is what a handler's transaction is checked against before it commits.
type claim struct {
	client int64
	// lease is a copy from the start of the attempt. Its checkpoint covers the work on
	// the key's earlier events, and no snapshot that the handler takes is older than it.
	lease lease
}

func (w worker) Next(ctx context.Context) *driver.Delivery {
	delivery := w.Worker.Next(ctx)
	if delivery == nil {
		return nil
	}
	from := delivery.Claim.(*message).Ref
	current, _ := w.store.currentLease()
	if current.id != from.lease {
		current = lease{id: from.lease} // it was replaced just now, so every check of it fails
	}
	delivery.Claim = claim{from.client, current}
	return delivery
}

func (q *queue) setOwned(parts partitions) {
	if parts != q.owned {
		q.owned = parts
		q.dispatcher.Reload()
	}
}
