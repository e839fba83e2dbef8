package sqlstore

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

type settlement = dispatch.Settlement[origin]

var errRowChanged = errors.New("sqlstore: another process has dropped or replayed the event")

// Settle implements dispatch.Consumer. Outcomes that only delete a row do not wait for the database.
func (q *queue) Settle(ctx context.Context, settlements []settlement) error {
	if !slices.ContainsFunc(settlements, needsCommit) {
		return q.acknowledge(settlements)
	}
	s := q.store
	var events []*driver.Event
	s.mu.Lock()
	for _, each := range settlements {
		events = append(events, each.Events...)
		each.Ref.stored.changesBegun++
	}
	s.mu.Unlock()

	var refused error
	err := s.storeEvents(events, func(rows []newRow) error {
		return s.settlements.do(ctx, &write{rows: rows, lease: settlements[0].Ref.lease, settle: func(tx sqldb.Session) (err error) {
			refused, err = q.record(tx, settlements)
			return err
		}})
	})

	s.mu.Lock()
	defer s.mu.Unlock()
	for _, each := range settlements {
		each.Ref.stored.changesEnded++
		if err == nil {
			q.count(each)
		}
	}
	if err != nil {
		return fmt.Errorf("sqlstore: %w", err)
	}
	return refused
}

func needsCommit(s settlement) bool {
	return len(s.Events) > 0 || s.Action == driver.Retry || s.Action == driver.Begin || s.Action == driver.GiveUp
}

func removesRow(s settlement) bool {
	return s.Action == driver.Ack || s.Action == driver.Drop || s.Action == driver.GiveUp
}

// record writes the outcomes. Only err fails the commit, which other writes share; refused is for the caller alone.
func (q *queue) record(tx sqldb.Session, settlements []settlement) (refused, err error) {
	var removed []rowID
	for _, each := range settlements {
		row, changed := each.Ref.rowID, 1
		switch each.Action {
		case driver.Retry, driver.Begin:
			changed, err = tx.Count("RecordAttempt", row.client, row.seq, row.revision, each.RetryAt.UnixMicro())
		case driver.GiveUp:
			err = tx.Exec("InsertDeadLetter", row.client, row.seq, each.Event.Topic, each.Attempts+1,
				time.Now().UnixMicro(), []byte(each.Failure.Text), []byte(each.Failure.Stack))
		}
		switch {
		case err != nil:
			return nil, err
		case removesRow(each):
			removed = append(removed, row)
		case changed == 0 && each.Action == driver.Begin:
			refused = errRowChanged
		case changed == 0:
			q.dispatcher.Reload(each.Partition) // the attempt counts, but the row says what comes next
		}
	}
	return refused, deleteRows(tx, removed)
}

// count takes a recorded outcome into the client's backlog and its dropped events. It needs store.mu.
func (q *queue) count(s settlement) {
	account := &s.Ref.stored.account
	if removesRow(s) {
		account.Queued--
	}
	if s.Action == driver.GiveUp {
		account.Dead++
	}
	account.Shrunk()
	if s.Action == driver.Drop && !q.counted[s.Event.ID] {
		q.dispatcher.Deleted(s.Message)
	}
}

func deleteRows(tx sqldb.Session, rows []rowID) error {
	groups := map[rowID][]int64{} // by client and revision
	for _, row := range rows {
		group := rowID{client: row.client, revision: row.revision}
		groups[group] = append(groups[group], row.seq)
	}
	for group, seqs := range groups {
		if err := tx.Exec("Acknowledge", group.client, group.revision, sqldb.List(seqs)); err != nil {
			return err
		}
	}
	return nil
}
