package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// tally is what one snapshot of the database holds for a client.
type tally struct {
	due, delayed, dead int
	exempt             int   // the part of due that takes no room
	oldest             int64 // the time of the oldest due event
}

func (s *store) recount(ctx context.Context) error {
	_, err := s.census(ctx)
	return err
}

// census counts each client's events, and corrects its load.
func (s *store) census(ctx context.Context) (map[int64]tally, error) {
	var exempt []int64
	before := map[*client]load{}
	s.mu.Lock()
	for _, c := range s.clients {
		before[c] = c.load
		for topic, id := range c.subscriptions {
			if !c.counts(topic) {
				exempt = append(exempt, id)
			}
		}
	}
	s.mu.Unlock()

	groups, err := s.countGroups(ctx, exempt)
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	tallies := map[int64]tally{}
	for c, was := range before {
		t := c.tally(groups)
		tallies[c.id] = t
		// The snapshot may or may not show what this process did meanwhile. A
		// difference that this explains is no reason to doubt the account.
		doubt := was.unsure + c.load.unsure + c.load.changes - was.changes + s.heldFor(c)
		counted := t.due - t.exempt + t.delayed + t.dead
		c.load.stored, c.load.dead = min(max(c.load.stored, counted-doubt), counted+doubt), t.dead
	}
	s.room.fire()
	return tallies, nil
}

// group is a number of alike events: a client's, or in the outbox a topic's.
type group struct {
	kind, topic, missedBy string
	client, oldest        int64
	size                  int
}

func (s *store) countGroups(ctx context.Context, exempt []int64) (groups []group, err error) {
	err = s.db.OnPool(ctx).Each(func(rows driver.Rows) error {
		groups = append(groups, group{})
		g := &groups[len(groups)-1]
		return rows.Scan(&g.kind, &g.client, &g.topic, &g.missedBy, &g.size, &g.oldest)
	}, "CountBacklogs", sqldb.List(exempt), time.Now().UnixMicro())
	return groups, err
}

func (c *client) tally(groups []group) (t tally) {
	for _, g := range groups {
		if g.client != c.id && (g.client != 0 || !c.counts(g.topic) || c.missed(g.missedBy)) {
			continue
		}
		switch g.kind {
		case "due":
			if t.due += g.size; t.oldest == 0 || g.oldest < t.oldest {
				t.oldest = g.oldest
			}
		case "delayed":
			t.delayed += g.size
		case "dead":
			t.dead += g.size
		case "exempt":
			t.exempt += g.size
		}
	}
	return t
}
