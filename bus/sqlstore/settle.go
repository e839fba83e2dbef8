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

// Settle implements dispatch.Consumer.
func (q *queue) Settle(ctx context.Context, settlements []settlement) error {
	for _, each := range settlements {
		if err := q.settle(ctx, each); err != nil {
			return err
		}
	}
	return nil
}

// settle stores one outcome. If that only deletes a row, it does not wait for the database.
func (q *queue) settle(ctx context.Context, outcome settlement) error {
	switch {
	case outcome.Action == driver.Postpone:
		return nil
	case outcome.Action == driver.Drop, outcome.Action == driver.Ack && len(outcome.Events) == 0 && !outcome.Immediate:
		return q.acknowledge(outcome)
	}
	s, client := q.store, outcome.Ref.stored
	s.mu.Lock()
	client.changesBegun++
	s.mu.Unlock()

	var rowChanged bool
	settle := func(tx sqldb.Session) { rowChanged = writeOutcome(tx, outcome) }
	err := s.storeEvents(outcome.Events, func(rows []newRow) error {
		return s.settlements.do(ctx, &write{rows: rows, lease: outcome.Ref.lease, settle: settle})
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	client.changesEnded++
	switch {
	case err != nil:
		return fmt.Errorf("sqlstore: %w", err)
	case rowChanged && (outcome.Action == driver.Begin || outcome.Action == driver.Mark):
		return errRowChanged
	case rowChanged:
		q.dispatcher.Reload(outcome.Partition) // the row, if there still is one, says what comes next
	}
	q.countOutcome(outcome)
	return nil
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
	deleteRows(tx, []rowID{row})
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

// deleteRows removes events from their queues, with one statement for each client and revision.
func deleteRows(tx sqldb.Session, rows []rowID) {
	groups := map[rowID][]int64{}
	for _, row := range rows {
		group := rowID{client: row.client, revision: row.revision}
		groups[group] = append(groups[group], row.seq)
	}
	for group, seqs := range groups {
		tx.Do("Acknowledge", group.client, group.revision, sqldb.List(seqs))
	}
}
