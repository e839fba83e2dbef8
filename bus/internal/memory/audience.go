package memory

import (
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A page takes up to this many rows. It is also the longest batch of a worker,
// and the most handled events that an idle audience keeps from the garbage collector.
const pageRows = 64

// audience is the queues that get a topic's events. Topics with the same
// subscribers share one.
//
// An event is written once, on its audience's page, and queues refer to spans
// of that page. So a burst costs each subscriber one span, not one pointer for
// each event. A stuck client keeps only pages of events that were meant for it.
type audience struct {
	queues []*queue
	page   *page
	used   int // rows of the page
}

// page is a table with a row for each event, and a column for each queue of the
// audience. A row never changes, so workers read it without the lock.
type page [pageRows]row

type row struct {
	event *driver.Event
	*fanout
}

// fanout is a topic's subscribers at one moment. It never changes either.
type fanout struct {
	audience      *audience
	subscriptions []*driver.Subscription // by column
}

func (r row) entry(column int32) entry { return entry{r.event, r.subscriptions[column]} }

// fanoutOf makes the route's fanout when it is first needed, so that a run of
// subscriptions takes linear time.
func (s *Store) fanoutOf(r *route) *fanout {
	if r.fanout != nil {
		return r.fanout
	}
	fresh, names := &audience{}, strings.Builder{}
	r.fanout = &fanout{}
	for _, t := range r.targets {
		fresh.queues = append(fresh.queues, t.queue)
		r.fanout.subscriptions = append(r.fanout.subscriptions, t.subscription)
		names.WriteString(t.queue.Name + " ")
	}
	if s.audiences[names.String()] == nil {
		s.audiences[names.String()] = fresh
	}
	r.fanout.audience = s.audiences[names.String()]
	return r.fanout
}

// enqueue gives the events to their subscribers, in order.
func (s *Store) enqueue(events ...*driver.Event) {
	for len(events) > 0 {
		a := s.fanoutOf(s.routeOf(events[0])).audience
		if len(a.queues) == 0 {
			events = events[1:]
			continue
		}
		if a.page == nil || a.used == pageRows {
			a.page, a.used = new(page), 0
		}
		from := a.used
		for ; len(events) > 0 && a.used < pageRows; events = events[1:] {
			f := s.fanoutOf(s.routeOf(events[0]))
			if f.audience != a {
				break
			}
			a.page[a.used] = row{events[0], f}
			a.used++
		}
		for column, q := range a.queues {
			if q.AtMostOnce && q.overflows() {
				q.Dropped(a.used - from)
			} else {
				q.push(span{a.page, uint16(from), uint16(a.used), int32(column)})
			}
		}
	}
}
