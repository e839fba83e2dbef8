package memory

import "github.com/plugbus/plugbus/bus/internal/driver"

// entry is an event for one subscription.
type entry struct {
	event        *driver.Event
	subscription *driver.Subscription
}

// span is some rows of a page, for the queue in one column. It has 16 bytes.
type span struct {
	page     *page
	from, to uint16
	column   int32
}

func (s span) size() int { return int(s.to - s.from) }

// at returns the span's entry with that index.
func (s span) at(i int) entry {
	row := &s.page[int(s.from)+i]
	return entry{row.event, row.subscriptions[s.column]}
}

func (s span) redriven() bool { return s.page[s.from].set == nil }

// spanQueue is a queue of entries, kept as spans.
type spanQueue struct{ spans fifo[span] }

func (q *spanQueue) empty() bool { return q.spans.size == 0 }

func (q *spanQueue) push(s span) {
	if !q.empty() {
		if last := q.spans.last(); last.page == s.page && last.to == s.from {
			last.to = s.to
			return
		}
	}
	q.spans.push(s)
}

// first returns the oldest entry, of which there must be one.
func (q *spanQueue) first() entry { return q.spans.first().at(0) }

// take removes n entries of the first span, and returns them.
func (q *spanQueue) take(n int) span {
	first := q.spans.first()
	taken := *first
	taken.to = taken.from + uint16(n)
	first.from = taken.to
	if first.size() == 0 {
		q.spans.pop()
	}
	return taken
}

// remove takes out the entries of the subscription, or all if that is nil, and returns their events.
func (q *spanQueue) remove(subscription *driver.Subscription) (removed []*driver.Event) {
	var kept spanQueue
	for !q.empty() {
		one := q.take(1)
		if e := one.at(0); subscription == nil || e.subscription == subscription {
			removed = append(removed, e.event)
		} else {
			kept.push(one)
		}
	}
	*q = kept
	return removed
}
