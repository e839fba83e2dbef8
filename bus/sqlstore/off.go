package sqlstore

import (
	"context"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// A client that is switched off has a row in plugbus_off, which keeps every process
// from queueing events for it. Its subscriptions, queue and dead letters stay as they are.
//
// A process that has it off adds the row when no live process has it on, and so a rolling
// deploy takes nothing from the replicas that still run it. Subscribe deletes the row.

// needsSwitch reports whether this process has to switch the stored client off, or on again.
func (q *queue) needsSwitch(r *record) bool {
	onSomewhere := !q.Elsewhere || slices.ContainsFunc(r.members, func(m member) bool { return m.live && !m.elsewhere })
	if r.off {
		return onSomewhere
	}
	return q.Off && !onSomewhere
}

// applySwitches switches the clients that need it, going by the latest heartbeat.
func (s *store) applySwitches(ctx context.Context) error {
	var due []*queue
	s.mu.Lock()
	for _, c := range s.clients {
		if c.queue != nil && c.queue.needsSwitch(&c.record) {
			due = append(due, c.queue)
		}
	}
	s.mu.Unlock()

	for _, q := range due {
		var change string
		_, err := s.changeClient(ctx, q.Name, func(tx sqldb.Session, id int64) (_ int, err error) {
			change, err = q.applySwitch(tx, id)
			return 0, err
		})
		if err != nil {
			return err
		}
		if change != "" {
			s.Log.Info(change, "client", q.Name)
		}
	}
	return nil
}

// applySwitch reads the client again, now that it is locked. It returns what to log of its change, if it makes one.
func (q *queue) applySwitch(tx sqldb.Session, id int64) (change string, err error) {
	records, err := readRecord(tx, id)
	if err != nil || !q.needsSwitch(records[id]) {
		return "", err
	}
	if !records[id].off {
		return "module is switched off; it keeps its backlog and dead letters, and gets no new events", tx.Exec("SwitchOff", id)
	}
	// The process that has it on was taken for dead, or was just starting, so it must miss nothing.
	if err := requeueSinceOff(tx, id); err != nil {
		return "", err
	}
	return "module is on again, with the events that passed it, as a process still runs it", tx.Exec("SwitchOn", id)
}
