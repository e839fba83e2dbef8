package sqlstore

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// PostgreSQL keeps deleted rows for as long as an older transaction is open, and every query that
// reads the outbox or a queue from its start passes over them. So those queries begin at a floor.
//
// Floors are stored, so that a failover or a restore takes them back with the rows that they describe.
// A floor that lags costs only time, so any process raises them when it has seen enough rows pass.

// floorStep is how many rows pass before a floor is raised. Each raise leaves a deleted row too.
const floorStep = 256

// traffic is what the process has seen pass through the outbox.
type traffic struct {
	released int64 // the seq of the newest event
	delayed  int64 // how many wait there
}

func (t traffic) since(earlier traffic) int64 {
	return max(t.released-earlier.released, earlier.released-t.released) + max(t.delayed-earlier.delayed, 0)
}

// outboxMark is an id up to which the outbox's floor may rise. Ids become visible out of order, so it
// has to wait until the transactions that were writing to the outbox have ended. Others do not matter:
// an INSERT locks the table before it takes an id, so whoever has a lower id is among the writers.
type outboxMark struct {
	id, table int64
	server    string // after a failover or a crash, the ids may be given out again
	writers   string
	traffic   traffic
}

// floors belongs to the goroutine of keepRaisingFloors.
type floors struct {
	*store
	mark     *outboxMark // nil unless one is waiting for its writers
	outboxAt traffic     // at the last raise
	queuesAt map[int64]queueState
}

// queueState changes whenever this process learns that a queue's floor may rise, or no longer holds.
type queueState struct {
	revision int64
	changes  int
}

func (s *store) keepRaisingFloors(life context.Context) {
	f := floors{store: s}
	for notify.Sleep(life, raiseFloorsEvery) {
		_ = s.step("passing over released events", f.raiseOutbox) // the next round tries again
		_ = s.step("passing over handled events", f.raiseQueues)
	}
}

func (f *floors) raiseOutbox(ctx context.Context) error {
	f.mu.Lock()
	now := f.traffic
	f.mu.Unlock()
	if now.since(f.outboxAt) < floorStep {
		return nil
	}
	mark, waiting := f.mark, false
	err := f.DB.Write(ctx, func(tx sqldb.Session) (err error) {
		if mark == nil {
			mark, err = markOutbox(tx, now)
			if err != nil {
				return err
			}
		}
		waiting, err = tx.Bool("AnyStillWriting", mark.table, mark.writers)
		if err != nil || waiting {
			return err
		}
		return tx.Exec("RaiseOutboxFloor", mark.id, mark.server) // a later statement, so it sees what they committed
	}, limitWaits)
	switch {
	case sqldb.GaveWay(err):
		return nil
	case err != nil:
		return err
	case waiting:
		f.mark = mark
	default:
		f.mark, f.outboxAt = nil, mark.traffic
	}
	return nil
}

// markOutbox takes an id by inserting a row, as the role may have no right to read the sequence.
func markOutbox(tx sqldb.Session, now traffic) (*outboxMark, error) {
	mark := &outboxMark{traffic: now}
	tx.Do("MarkUptime")
	if err := tx.Row("InsertOutboxMark").Scan(&mark.id, &mark.table, &mark.server); err != nil {
		return nil, err
	}
	tx.Do("DeleteOutbox", sqldb.List([]int64{mark.id}))
	return mark, tx.Row("OutboxWriters", mark.table).Scan(&mark.writers)
}

func (f *floors) raiseQueues(ctx context.Context) error {
	var changed []int64
	states := map[int64]queueState{}
	f.mu.Lock()
	for id, c := range f.clients {
		states[id] = queueState{c.revision, c.changesEnded}
		if states[id] != f.queuesAt[id] {
			changed = append(changed, id)
		}
	}
	young := f.traffic.released < floorStep
	f.mu.Unlock()
	if young || len(changed) == 0 {
		return nil
	}
	err := f.DB.Write(ctx, func(tx sqldb.Session) error {
		return tx.Exec("RaiseQueueFloors", sqldb.List(changed), floorStep)
	}, limitWaits)
	if sqldb.GaveWay(err) {
		return nil
	}
	if err == nil {
		f.queuesAt = states
	}
	return err
}

// checkFloors deletes the outbox's floor if an event is below it, as after a change of its row by
// hand. It also deletes the floors of the clients that are gone.
func (s *store) checkFloors(ctx context.Context) error {
	return s.DB.Write(ctx, func(tx sqldb.Session) error {
		tx.Do("DeleteWrongOutboxFloor")
		return tx.Exec("DeleteFormerQueueFloors")
	})
}
