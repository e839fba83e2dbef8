package sqlstore

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

func (s *store) Status(ctx context.Context) ([]driver.Status, error) {
	// An operator needs this most when the disk is full, so it must not depend on writes.
	s.warn("acknowledging events", s.storeAcks(ctx))
	if err := s.heartbeatMu.Do(ctx, func() error { return s.loadClients(ctx) }); err != nil {
		return nil, err
	}
	counted, err := s.countBacklogs(ctx)
	if err != nil {
		return nil, err
	}
	waiting, err := s.countWaiting(ctx)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []driver.Status
	for id, c := range s.clients {
		n := counted[id]
		status := driver.Status{Client: c.name, Backlog: n.due, Dead: n.dead, MaxBacklog: c.maxBacklog, Paused: c.paused, Off: c.off, Orphaned: c.orphaned(c.queue)}
		if n.due > 0 {
			status.Waiting = min(waiting[id], n.due) // the two were counted at different times
			status.Oldest = time.UnixMicro(n.oldest)
		}
		all = append(all, status)
	}
	slices.SortFunc(all, func(x, y driver.Status) int { return cmp.Compare(x.Client, y.Client) })
	return all, nil
}

func (s *store) Pause(ctx context.Context, name string, paused bool) error {
	s.mu.Lock()
	q := s.queues[name]
	unstored := q != nil && q.id == 0
	s.mu.Unlock()
	if unstored {
		// Store the client now, so that it is still paused when it first subscribes.
		if err := s.changeQueues(ctx, func(tx sqldb.Session) error { _, err := q.registerNew(tx); return err }); err != nil {
			return err
		}
	}
	_, err := s.changeClient(ctx, name, func(tx sqldb.Session, id int64) (int, error) { return tx.Count("SetPaused", id, paused) })
	return err
}
