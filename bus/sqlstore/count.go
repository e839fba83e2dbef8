package sqlstore

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// counts is the numbers of a client's events in one snapshot of the database.
type counts struct {
	due, delayed, dead int
	exempt             int   // the part of due that does not count against MaxBacklog
	oldest             int64 // the time of the oldest due event
}

// countRow is a row of CountBacklogs. It counts events of one client, or of one topic in the outbox.
type countRow struct {
	client          int64 // zero for the outbox
	topic, missedBy string
	counts
}

func (r *countRow) fields() []any {
	return []any{&r.client, &r.topic, &r.missedBy, &r.due, &r.exempt, &r.dead, &r.delayed, &r.oldest}
}

func (s *store) recount(ctx context.Context) error {
	_, err := s.countBacklogs(ctx)
	return err
}

// countBacklogs counts each client's events in the database, and corrects its account.
func (s *store) countBacklogs(ctx context.Context) (map[int64]counts, error) {
	var exempt []int64
	endedBefore := map[*client]int{}
	s.mu.Lock()
	for _, c := range s.clients {
		endedBefore[c] = c.changesEnded
		for topic, id := range c.subscriptions {
			if !c.takesCapacity(topic) {
				exempt = append(exempt, id)
			}
		}
	}
	s.mu.Unlock()

	rows, err := sqldb.Collect(s.DB.OnPool(ctx), (*countRow).fields, "CountBacklogs", sqldb.List(exempt), time.Now().UnixMicro())
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	all := map[int64]counts{}
	for c, ended := range endedBefore {
		n, account := c.sum(rows), &c.account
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

// sum adds up the client's own rows, and those of the events in the outbox that it will get.
func (c *client) sum(rows []countRow) (total counts) {
	for _, row := range rows {
		incoming := row.client == 0 && c.takesCapacity(row.topic) && !c.isIn(row.missedBy)
		if row.client != c.id && !incoming {
			continue
		}
		if row.due > 0 && (total.oldest == 0 || row.oldest < total.oldest) {
			total.oldest = row.oldest
		}
		total.due += row.due
		total.delayed += row.delayed
		total.dead += row.dead
		total.exempt += row.exempt
	}
	return total
}
