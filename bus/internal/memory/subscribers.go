package memory

import (
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A page takes up to this many rows. It is also the longest batch of a worker,
// and the most handled events that an idle topic keeps from the garbage collector.
const pageRows = 64

// subscriberSet is the queues that get a topic's events. Topics with the same
// subscribers share one.
//
// An event is written once, on its set's page, and queues refer to spans of that
// page. So a burst costs each subscriber one span, not one pointer for each
// event. A stuck client keeps only pages of events that were meant for it.
type subscriberSet struct {
	queues []*Queue
	page   *page
	used   int // rows of the page
}

// page is a table with a row for each event, and a column for each queue of the
// set. A row never changes, so workers read it without the lock.
type page [pageRows]row

type row struct {
	event *driver.Event
	*subscribers
}

// subscribers is a topic's subscriptions at one moment. It never changes either.
type subscribers struct {
	set           *subscriberSet         // nil for a redriven event, which goes to one queue
	subscriptions []*driver.Subscription // by column
}

// subscribersOf lists the route's subscribers when they are first needed, and
// not after each of a run of subscriptions.
func (s *Store) subscribersOf(r *route) *subscribers {
	if r.subscribers != nil {
		return r.subscribers
	}
	fresh, names := &subscriberSet{}, strings.Builder{}
	r.subscribers = &subscribers{}
	for _, t := range r.targets {
		fresh.queues = append(fresh.queues, t.queue)
		r.subscribers.subscriptions = append(r.subscribers.subscriptions, t.subscription)
		names.WriteString(t.queue.client.Name + " ")
	}
	if s.subscriberSets[names.String()] == nil {
		s.subscriberSets[names.String()] = fresh
	}
	r.subscribers.set = s.subscriberSets[names.String()]
	return r.subscribers
}

// enqueue gives the events to their subscribers, in order.
func (s *Store) enqueue(events ...*driver.Event) {
	for len(events) > 0 {
		set := s.subscribersOf(s.routeOf(events[0])).set
		if len(set.queues) == 0 {
			events = events[1:]
			continue
		}
		if set.page == nil || set.used == pageRows {
			set.page, set.used = new(page), 0
		}
		from := set.used
		for ; len(events) > 0 && set.used < pageRows; events = events[1:] {
			to := s.subscribersOf(s.routeOf(events[0]))
			if to.set != set {
				break
			}
			set.page[set.used] = row{events[0], to}
			set.used++
		}
		for column, q := range set.queues {
			if q.account.DropsWhenFull && q.overflows() {
				q.client.Dropped(set.used - from)
			} else {
				q.push(span{set.page, uint16(from), uint16(set.used), int32(column)})
			}
		}
	}
}
