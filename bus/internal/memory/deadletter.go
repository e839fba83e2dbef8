package memory

import (
	"cmp"
	"context"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// deadLetters is a client's dead letters, by position. A removed letter leaves
// a gap until half are gaps, so that removing them one by one takes linear time.
type deadLetters struct {
	size      int
	letters   []driver.DeadLetter // a gap has no Event
	positions map[driver.ID][]int64
	last      int64
}

func (d *deadLetters) add(letter driver.DeadLetter) {
	if d.positions == nil {
		d.positions = map[driver.ID][]int64{}
	}
	d.last++
	letter.Position = d.last
	d.letters = append(d.letters, letter)
	d.positions[letter.Event.ID] = append(d.positions[letter.Event.ID], d.last)
	d.size++
}

// from returns the index of the first letter at or after the position.
func (d *deadLetters) from(position int64) int {
	i, _ := slices.BinarySearchFunc(d.letters, position, func(l driver.DeadLetter, p int64) int { return cmp.Compare(l.Position, p) })
	return i
}

// remove offers the selected letters' events to take, oldest first, and removes those that it accepts.
func (d *deadLetters) remove(which driver.Selection, take func(*driver.Event) bool) (removed int) {
	var positions []int64
	for _, id := range which.IDs {
		positions = append(positions, d.positions[id]...)
	}
	if which.All {
		for _, letter := range d.letters {
			positions = append(positions, letter.Position)
		}
	}
	slices.Sort(positions)
	for _, position := range slices.Compact(positions) {
		letter := &d.letters[d.from(position)]
		if letter.Event == nil || !take(letter.Event) {
			continue
		}
		id := letter.Event.ID
		*letter = driver.DeadLetter{Position: position}
		d.positions[id] = slices.DeleteFunc(d.positions[id], func(p int64) bool { return p == position })
		if len(d.positions[id]) == 0 {
			delete(d.positions, id)
		}
		removed++
	}
	d.size -= removed
	if d.size == 0 {
		d.letters, d.positions = nil, nil
	} else if d.size < len(d.letters)/2 {
		d.letters = slices.Clone(slices.DeleteFunc(d.letters, func(l driver.DeadLetter) bool { return l.Event == nil }))
	}
	return removed
}

// DeadLetters implements driver.Admin.
func (s *Store) DeadLetters(_ context.Context, client string, after int64, limit int) (letters []driver.DeadLetter, err error) {
	err = s.withQueue(client, func(q *Queue) error {
		for _, letter := range q.dead.letters[q.dead.from(after):] {
			if len(letters) == limit {
				break
			}
			if letter.Event != nil && letter.Position > after {
				letters = append(letters, letter)
			}
		}
		return nil
	})
	return letters, err
}

// Redrive implements driver.Admin.
func (s *Store) Redrive(_ context.Context, client string, which driver.Selection) (n int, err error) {
	err = s.withQueue(client, func(q *Queue) (err error) {
		if s.closed {
			return driver.ErrStopped
		}
		var redriven *page
		var used uint16
		n = q.dead.remove(which, func(e *driver.Event) bool {
			subscription := q.subscriptions.For(e.Topic)
			if subscription == nil {
				err = driver.Unsubscribed(client, e.Topic)
				return false
			}
			if redriven == nil || used == pageRows {
				redriven, used = new(page), 0
			}
			redriven[used] = row{e, &subscribers{subscriptions: []*driver.Subscription{subscription}}}
			q.account.Dead--
			q.push(span{page: redriven, from: used, to: used + 1})
			used++
			return true
		})
		return err
	})
	return n, err
}

// Discard implements driver.Admin.
func (s *Store) Discard(_ context.Context, client string, which driver.Selection) (n int, err error) {
	err = s.withQueue(client, func(q *Queue) error {
		n = q.discard(which)
		return nil
	})
	return n, err
}

func (q *Queue) discard(which driver.Selection) int {
	n := q.dead.remove(which, func(e *driver.Event) bool {
		q.forgetOnce(e)
		return true
	})
	q.account.Dead -= n
	q.remove(0) // wakes waiting publishers
	return n
}
