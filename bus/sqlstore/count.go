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

	var rows []countRow
	err := s.DB.Read(ctx, func(tx sqldb.Session) (err error) {
		rows, err = sqldb.Collect(tx, (*countRow).fields, "CountBacklogs", sqldb.List(exempt), time.Now().UnixMicro())
		return err
	})
	if err != nil {
		return nil, err
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	s.traffic.delayed = 0
	for _, row := range rows {
		s.traffic.delayed += int64(row.delayed)
	}
	all := s.sumByClient(rows)
	for c, ended := range endedBefore {
		n, account := all[c.id], &c.account
		// The count races with local publishes and acks. Correct the account only by what exceeds those in flight.
		inFlight := c.changesBegun - ended + account.Reserved()
		counted := n.due - n.exempt + n.delayed + n.dead
		total := min(max(account.Queued+account.Dead, counted-inFlight), counted+inFlight)
		account.Queued, account.Dead = total-n.dead, n.dead
		account.Shrunk()
	}
	return all, nil
}

// sumByClient adds up each client's own rows, and those of the events in the outbox that it will get. It needs s.mu.
func (s *store) sumByClient(rows []countRow) map[int64]counts {
	all := map[int64]counts{}
	for _, row := range rows {
		if row.client != 0 {
			all[row.client] = all[row.client].plus(row.counts)
			continue
		}
		for _, c := range s.subscribersOf(row.topic) {
			if c.takesCapacity(row.topic) && !c.isIn(row.missedBy) {
				all[c.id] = all[c.id].plus(row.counts)
			}
		}
	}
	return all
}

func (n counts) plus(more counts) counts {
	if more.due > 0 && (n.oldest == 0 || more.oldest < n.oldest) {
		n.oldest = more.oldest
	}
	n.due += more.due
	n.delayed += more.delayed
	n.dead += more.dead
	n.exempt += more.exempt
	return n
}
