package memory

import (
	"context"
	"crypto/sha256"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxHashes bounds recentHashes: past it, the oldest are forgotten early.
const maxHashes = 1 << 20

// hash stands for a key, so that a long key takes no more memory than a short one.
type hash [16]byte

func hashOf(owner, key string) hash {
	sum := sha256.Sum256([]byte(owner + "\x00" + key))
	return hash(sum[:])
}

func idempotencyHash(e *driver.Event) hash { return hashOf(e.IdempotencyScope(), e.IdempotencyKey) }

// recentHashes remembers hashes for driver.IdempotencyWindow.
type recentHashes struct {
	clock  driver.Clock
	hashes map[hash]struct{}
	order  fifo[expiring]
}

type expiring struct {
	hash
	expires time.Time
}

func (r *recentHashes) has(h hash) bool {
	for now := r.clock.Now(); r.order.size > 0 && !r.order.first().expires.After(now); {
		r.forgetOldest()
	}
	_, ok := r.hashes[h]
	return ok
}

func (r *recentHashes) add(h hash) {
	if r.has(h) {
		return
	}
	if r.order.size == maxHashes {
		r.forgetOldest()
	}
	if r.hashes == nil {
		r.hashes = map[hash]struct{}{}
	}
	r.hashes[h] = struct{}{}
	r.order.push(expiring{h, r.clock.Now().Add(driver.IdempotencyWindow)})
}

func (r *recentHashes) forgetOldest() {
	delete(r.hashes, r.order.pop().hash)
	if len(r.hashes) == 0 {
		r.hashes = nil // a map never shrinks
	}
}

func (s *Store) isRepeat(e *driver.Event) bool {
	return e.Extra != nil && e.IdempotencyKey != "" && s.keys.has(idempotencyHash(e))
}

// Once implements driver.Store.
func (s *Store) Once(_ context.Context, _ *driver.UnitOfWork, deliveries []*driver.Delivery) (first []*driver.Delivery, err error) {
	err = s.withQueue(deliveries[0].Client, func(q *Queue) error {
		if q.client.PerProcess {
			return fmt.Errorf("bus: client %q is PerProcess, so nothing is stored for it, and Once cannot mark its events; use Transact, or a second client", q.client.Name)
		}
		if q.once == nil {
			q.once = map[driver.ID]*driver.Event{}
		}
		for _, d := range deliveries {
			e := d.Event
			marked := q.once[e.ID] != nil || chosenID(e) && s.chosenIDs.has(q.onceHash(e))
			if !marked {
				q.once[e.ID] = e
				first = append(first, d)
			}
		}
		return nil
	})
	return first, err
}

// UndoOnce implements driver.Store.
func (s *Store) UndoOnce(_ context.Context, _ *driver.UnitOfWork, deliveries []*driver.Delivery) error {
	s.lock()
	defer s.mu.Unlock()
	s.removeMarks(deliveries)
	return nil
}

// removeMarks needs s.mu.
func (s *Store) removeMarks(deliveries []*driver.Delivery) {
	for _, d := range deliveries {
		delete(s.queues[d.Client].once, d.Event.ID)
	}
}

// forgetOnce runs when an event leaves the queue for good. An ID that the bus
// made cannot come again; one that the publisher chose is remembered for a while.
func (q *Queue) forgetOnce(e *driver.Event) {
	if q.once[e.ID] != e {
		return // a mark by another event with this ID may yet be rolled back
	}
	if q.store.options.Manual {
		return // the caller may queue any event again
	}
	delete(q.once, e.ID)
	if chosenID(e) {
		q.store.chosenIDs.add(q.onceHash(e))
	}
}

func (q *Queue) onceHash(e *driver.Event) hash { return hashOf(q.client.Name, string(e.ID[:])) }

func chosenID(e *driver.Event) bool { return e.Extra != nil && e.ChosenID }
