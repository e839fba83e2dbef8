package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

type settlement = dispatch.Settlement[rowRef]

var errRowChanged = errors.New("sqlstore: another process has dropped or replayed the event")

// Settle implements dispatch.Consumer. If the outcomes only delete rows, it does not wait for the database.
func (q *queue) Settle(ctx context.Context, outcomes []settlement) error {
	first := outcomes[0]
	switch {
	case first.Action == driver.Postpone:
		return nil
	case first.Action == driver.Drop, first.Action == driver.Ack && len(first.Events) == 0 && !first.Immediate:
		return q.acknowledge(outcomes)
	}
	s, client := q.store, first.Ref.stored
	s.mu.Lock()
	client.changesBegun += len(outcomes)
	s.mu.Unlock()

	var changed []int // the partitions of rows that have been deleted or replayed
	settle := func(tx sqldb.Session) { changed = writeOutcomes(tx, outcomes) }
	err := s.storeEvents(first.Events, func(rows []newRow) error {
		return s.settlements.do(ctx, &write{rows: rows, lease: first.Ref.lease, settle: settle})
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	client.changesEnded += len(outcomes)
	switch {
	case err != nil:
		return fmt.Errorf("sqlstore: %w", err)
	case len(changed) > 0 && (first.Action == driver.Begin || first.Action == driver.Mark):
		return errRowChanged
	case len(changed) > 0:
		q.dispatcher.Reload(changed...) // the row, if there still is one, says what comes next
	}
	for _, each := range outcomes {
		q.countOutcome(each)
	}
	return nil
}

// writeOutcomes returns the partitions in which an attempt went unrecorded.
func writeOutcomes(tx sqldb.Session, outcomes []settlement) (changed []int) {
	var finished []ack
	for _, each := range outcomes {
		if rowChanged := writeOutcome(tx, each); rowChanged {
			changed = append(changed, each.Partition)
		}
		if each.Action == driver.Ack || each.Action == driver.GiveUp {
			finished = append(finished, ackOf(each))
		}
	}
	writeAcks(tx, finished)
	return changed
}

// writeOutcome reports whether an attempt went unrecorded because its row has been deleted or replayed.
func writeOutcome(tx sqldb.Session, outcome settlement) (rowChanged bool) {
	row := outcome.Ref.rowID
	update := func(retryAt int64, moreAttempts int) (found bool) {
		return tx.Do("UpdateQueued", row.client, row.seq, row.revision, retryAt, moreAttempts) > 0
	}
	switch outcome.Action {
	case driver.Begin:
		return !update(0, 1)
	case driver.Mark:
		return !update(-int64(outcome.Mark), 0)
	case driver.Unmark:
		tx.Do("LowerMark", row.client, row.seq, row.revision, -int64(outcome.Mark))
		return false
	case driver.Retry, driver.Snooze:
		if !update(outcome.RetryAt.UnixMicro(), outcome.Action.Attempts()) {
			return true
		}
		tx.Do("SaveFailure", row.client, row.seq, row.revision, []byte(outcome.Failure.Brief()))
		return false
	case driver.GiveUp:
		tx.Do("InsertDeadLetter", row.client, row.seq, outcome.Event.Topic, outcome.Attempts+1,
			time.Now().UnixMicro(), []byte(outcome.Failure.Text), []byte(outcome.Failure.Stack))
	}
	return false
}

// countOutcome updates the client's backlog and its count of dropped events. It needs store.mu.
func (q *queue) countOutcome(outcome settlement) {
	account := &outcome.Ref.stored.account
	switch outcome.Action {
	case driver.Ack, driver.Drop:
		account.Queued--
		account.Shrunk()
	case driver.GiveUp:
		account.Queued--
		account.Dead++
	}
	if outcome.Action == driver.Drop && !q.alreadyCounted[outcome.Event.ID] {
		q.dispatcher.Deleted(outcome.Message)
	}
}

// deleteRows removes events from their queues, and returns how many were still there.
func deleteRows(tx sqldb.Session, rows []rowID) (deleted int) {
	for group, seqs := range groupRows(rows) {
		deleted += tx.Do("Acknowledge", group.client, group.revision, sqldb.List(seqs))
	}
	return deleted
}

// groupRows returns the rows' seqs for each client and revision, which one statement can delete.
func groupRows(rows []rowID) map[rowID][]int64 {
	groups := map[rowID][]int64{}
	for _, row := range rows {
		group := rowID{client: row.client, revision: row.revision}
		groups[group] = append(groups[group], row.seq)
	}
	return groups
}
