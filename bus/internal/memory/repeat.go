package memory

import (
	"context"
	"crypto/sha256"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxMarks bounds a window: past it, the oldest marks are forgotten early.
const maxMarks = 1 << 20

// mark is a hash, so that a long key takes no more memory than a short one.
type mark [16]byte

func markOf(owner, key string) mark {
	sum := sha256.Sum256([]byte(owner + "\x00" + key))
	return mark(sum[:])
}

func idempotencyMark(e *driver.Event) mark { return markOf(e.Topic, e.IdempotencyKey) }

// window remembers marks for driver.IdempotencyWindow.
type window struct {
	marks map[mark]struct{}
	order fifo[dated]
}

type dated struct {
	mark
	expires time.Time
}

func (w *window) has(m mark) bool {
	for now := time.Now(); w.order.size > 0 && !w.order.first().expires.After(now); {
		w.forgetOldest()
	}
	_, ok := w.marks[m]
	return ok
}

func (w *window) add(m mark) {
	if w.has(m) {
		return
	}
	if w.order.size == maxMarks {
		w.forgetOldest()
	}
	if w.marks == nil {
		w.marks = map[mark]struct{}{}
	}
	w.marks[m] = struct{}{}
	w.order.push(dated{m, time.Now().Add(driver.IdempotencyWindow)})
}

func (w *window) forgetOldest() {
	if delete(w.marks, w.order.pop().mark); len(w.marks) == 0 {
		w.marks = nil // a map never shrinks
	}
}

func (s *Store) isRepeat(e *driver.Event) bool {
	return e.Extra != nil && e.IdempotencyKey != "" && s.keys.has(idempotencyMark(e))
}

// Once implements driver.Store.
func (s *Store) Once(_ context.Context, work *driver.UnitOfWork) (first bool, err error) {
	e := work.Delivery.Event
	err = s.withQueue(work.Delivery.Client, func(q *queue) error {
		if q.once[e.ID] != nil || chosenID(e) && s.chosenIDs.has(q.onceMark(e)) {
			return nil
		}
		if q.once == nil {
			q.once = map[driver.ID]*driver.Event{}
		}
		q.once[e.ID], first = e, true
		return nil
	})
	return first, err
}

// forgetOnce runs when an event leaves the queue for good. An ID that the bus
// made cannot come again; one that the publisher chose is remembered for a while.
func (q *queue) forgetOnce(e *driver.Event) {
	if q.once[e.ID] != e {
		return // a mark by another event with this ID may yet be rolled back
	}
	delete(q.once, e.ID)
	if chosenID(e) {
		q.store.chosenIDs.add(q.onceMark(e))
	}
}

func (q *queue) onceMark(e *driver.Event) mark { return markOf(q.Name, string(e.ID[:])) }

func chosenID(e *driver.Event) bool { return e.Extra != nil && e.ChosenID }
