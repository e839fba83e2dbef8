package sqlstore

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	recountEvery = 500 * time.Millisecond
	unlimited    = math.MaxInt
)

// load is this process's account of a client's backlog. Its own publishes and
// acknowledgements keep it exact, and recount adds what other processes did.
type load struct {
	stored  int // queued, delayed and dead
	dead    int
	coming  int // for an AtMostOnce client: being written, with room set aside
	unsure  int // acknowledgements on their way to the database
	changes int // how often stored has been stepped
}

func (l *load) step(n int) { l.stored, l.changes = l.stored+n, l.changes+1 }

// admit holds room for the event with each subscriber whose backlog is below so
// many times its limit, and waits until the deadline for those that are not.
func (s *store) admit(ctx context.Context, e *driver.Event, limits int, deadline time.Time) error {
	var warnings []func()
	defer func() {
		for _, warn := range warnings {
			warn()
		}
	}()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.runBackground()
	for !s.closed {
		var full error
		warnings = nil
		for _, c := range s.clients {
			if c.atMostOnce || !c.counts(e.Topic) {
				continue
			}
			size := c.load.stored + s.heldFor(c)
			if size/limits >= c.maxBacklog {
				full = driver.Full(c.name, c.maxBacklog, c.load.dead)
			}
			if q := c.queue; q != nil && size+1 >= driver.HighWaterMark(c.maxBacklog) {
				warnings = append(warnings, func() { q.Crowded(size + 1) })
			}
		}
		switch {
		case full == nil:
			s.held[e.Topic]++
			return nil
		case !time.Now().Before(deadline):
			return full
		case ctx.Err() != nil:
			return fmt.Errorf("%w (%w)", full, ctx.Err())
		}
		s.await(ctx, &s.room, deadline)
	}
	return driver.ErrStopped
}

// heldFor needs s.mu.
func (s *store) heldFor(c *client) (n int) {
	for topic, held := range s.held {
		if c.counts(topic) {
			n += held
		}
	}
	return n
}

// unhold needs s.mu.
func (s *store) unhold(e *driver.Event) {
	if s.held[e.Topic]--; s.held[e.Topic] == 0 {
		delete(s.held, e.Topic)
	}
}

// storing has held events committed, and moves them from held to stored. After
// an error they are still held.
func (s *store) storing(events []*driver.Event, commit func([]newRow) error) error {
	rows := make([]newRow, len(events))
	var reserved []*client
	s.mu.Lock()
	for i, e := range events {
		rows[i].Event = e
		for _, c := range s.clients {
			switch {
			case !c.atMostOnce || !c.counts(e.Topic):
			case c.load.stored+c.load.coming >= c.maxBacklog:
				rows[i].missedBy = strings.TrimSuffix(rows[i].missedBy, ",") + c.listed()
			default:
				c.load.coming++
				reserved = append(reserved, c)
			}
		}
	}
	s.mu.Unlock()

	err := s.noteOutage(commit(rows))

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, c := range reserved {
		c.load.coming--
	}
	if err != nil {
		return err
	}
	for _, row := range rows {
		s.unhold(row.Event)
		if row.Repeat {
			s.room.fire()
		} else {
			s.account(row)
		}
	}
	return nil
}

// account counts a stored event, and wakes whoever carries it on. It needs s.mu.
func (s *store) account(row newRow) {
	for _, c := range s.clients {
		switch {
		case !c.counts(row.Topic):
		case !c.missed(row.missedBy):
			c.load.step(1)
		case c.queue != nil:
			c.queue.Dropped(1)
		default:
			s.dropped(c.name, 1)
		}
	}
	if s.db.OneWriter {
		s.wakeReaders(row.Topic)
	} else {
		s.releaseNow.ring()
	}
}

// listed is how the client appears in the column missed_by.
func (c *client) listed() string { return "," + strconv.FormatInt(c.id, 10) + "," }

func (c *client) missed(missedBy string) bool {
	return missedBy != "" && strings.Contains(missedBy, c.listed())
}
