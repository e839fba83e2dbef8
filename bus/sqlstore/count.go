package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// counts is what one snapshot of the database holds for a client.
type counts struct {
	due, delayed, dead int
	exempt             int   // the part of due that takes no capacity
	oldest             int64 // the time of the oldest due event
}

func (s *store) recount(ctx context.Context) error {
	_, err := s.countBacklogs(ctx)
	return err
}

// countBacklogs counts each client's events, and corrects its account.
func (s *store) countBacklogs(ctx context.Context) (map[int64]counts, error) {
	var exempt []int64
	endedBefore := map[*client]int{}
	s.mu.Lock()
	for _, c := range s.clients {
		endedBefore[c] = c.changesEnded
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
	all := map[int64]counts{}
	for c, ended := range endedBefore {
		n, account := c.sum(groups), &c.account
		all[c.id] = n
		// The count races with local publishes and acks. Correct the account only by what exceeds those in flight.
		inFlight := c.changesBegun - ended + account.Reserved()
		counted := n.due - n.exempt + n.delayed + n.dead
		total := min(max(account.Queued+account.Dead, counted-inFlight), counted+inFlight)
		account.Queued, account.Dead = total-n.dead, n.dead
		account.Shrunk()
	}
	return all, nil
}

// group is a number of alike events: a client's, or in the outbox a topic's.
type group struct {
	kind, topic, missedBy string
	client, oldest        int64
	size                  int
}

func (s *store) countGroups(ctx context.Context, exempt []int64) (groups []group, err error) {
	err = s.DB.OnPool(ctx).Each(func(rows driver.Rows) error {
		groups = append(groups, group{})
		g := &groups[len(groups)-1]
		return rows.Scan(&g.kind, &g.client, &g.topic, &g.missedBy, &g.size, &g.oldest)
	}, "CountBacklogs", sqldb.List(exempt), time.Now().UnixMicro())
	return groups, err
}

// sum adds up the groups that are the client's own, or in the outbox on their way to it.
func (c *client) sum(groups []group) (t counts) {
	for _, g := range groups {
		if g.client != c.id && (g.client != 0 || !c.counts(g.topic) || c.missed(g.missedBy)) {
			continue
		}
		switch g.kind {
		case "due":
			t.due += g.size
			if t.oldest == 0 || g.oldest < t.oldest {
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
