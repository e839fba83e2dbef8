package sqlstore

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const idsPerQuery = 100

func (s *store) DeadLetters(ctx context.Context, name string, after int64, limit int) (page []driver.DeadLetter, err error) {
	err = s.withClientIDs(ctx, s.DB.Read, func(tx sqldb.Session) error {
		id, err := s.findClient(tx, name)
		if id == 0 {
			return err
		}
		return tx.Each(func(rows driver.Rows) error {
			var d driver.DeadLetter
			var row sqldb.EventRow
			var diedAt int64
			err := rows.Scan(&d.Position, &d.Attempts, &d.Error, &d.Stack, &diedAt, &row.ID, &row.Topic, &row.Envelope)
			d.Event, _ = row.Decode() // if the event is damaged, the letter's Error says so
			d.DiedAt = time.UnixMicro(diedAt)
			page = append(page, d)
			return err
		}, "ReadDeadLetters", id, after, limit)
	})
	return page, err
}

func (s *store) Redrive(ctx context.Context, name string, which driver.Selection) (int, error) {
	var selected []int64
	moved, err := s.changeClient(ctx, name, func(tx sqldb.Session, id int64) (_ int, err error) {
		selected, err = selectLetters(tx, id, which)
		if err != nil {
			return 0, err
		}
		tx.Do("RequeueListed", id, sqldb.List(selected))
		tx.Do("RecordRedriven", id, time.Now().UnixMicro(), sqldb.List(selected))
		return tx.Count("DeleteRedrivenLetters", id, sqldb.List(selected))
	})
	if err == nil && moved < len(selected) {
		err = fmt.Errorf("bus: client %q no longer subscribes to the topics of %d dead letters, so those stay; subscribe again, or discard them", name, len(selected)-moved)
	}
	return moved, err
}

func (s *store) Discard(ctx context.Context, name string, which driver.Selection) (int, error) {
	return s.changeClient(ctx, name, func(tx sqldb.Session, id int64) (int, error) {
		selected, err := selectLetters(tx, id, which)
		if err != nil {
			return 0, err
		}
		tx.Do("RecordDiscarded", id, time.Now().UnixMicro(), sqldb.List(selected))
		return tx.Count("DeleteDeadLetters", id, sqldb.List(selected))
	})
}

// selectLetters returns the seq of each selected dead letter, without duplicates.
func selectLetters(tx sqldb.Session, client int64, which driver.Selection) ([]int64, error) {
	if which.All {
		return sqldb.Column[int64](tx, "AllDeadLetters", client)
	}
	return findByID(tx, "FindDeadLetters", client, which.IDs)
}

// findByID runs a query that finds the client's events by their IDs, and returns each seq once, in order.
func findByID(tx sqldb.Session, query sqldb.Query, client int64, ids []driver.ID) (seqs []int64, err error) {
	for chunk := range slices.Chunk(ids, idsPerQuery) {
		found, err := sqldb.Column[int64](tx, query, client, rowOfIDs(chunk))
		if err != nil {
			return nil, err
		}
		seqs = append(seqs, found...)
	}
	slices.Sort(seqs)
	return slices.Compact(seqs), nil
}

func rowOfIDs(ids []driver.ID) sqldb.Values {
	var row []any
	for _, id := range ids {
		row = append(row, id[:])
	}
	return sqldb.Values{row}
}
