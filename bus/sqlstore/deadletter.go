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
	err = s.readQueues(ctx, func(tx sqldb.Session) error {
		id, err := s.findClient(tx, name)
		if id == 0 {
			return err
		}
		return tx.Each(func(rows driver.Rows) error {
			var d driver.DeadLetter
			var row eventRow
			var diedAt int64
			err := rows.Scan(&d.Position, &d.Attempts, &d.Error, &d.Stack, &diedAt, &row.id, &row.topic, &row.envelope)
			d.Event, _ = row.decode() // the letter's Error already says so
			d.DiedAt = time.UnixMicro(diedAt)
			page = append(page, d)
			return err
		}, "ReadDeadLetters", id, after, limit)
	})
	return page, err
}

func (s *store) Redrive(ctx context.Context, name string, which driver.Selection) (int, error) {
	var selected, moved int
	err := s.changeClient(ctx, name, func(tx sqldb.Session, id int64) error {
		seqs, err := selectLetters(tx, id, which)
		selected = len(seqs)
		if err != nil {
			return err
		}
		if err := tx.Exec("RequeueListed", id, sqldb.List(seqs)); err != nil {
			return err
		}
		moved, err = tx.Count("DeleteRedrivenLetters", id, sqldb.List(seqs))
		return err
	})
	switch {
	case err != nil:
		return 0, err
	case moved < selected:
		return moved, fmt.Errorf("bus: client %q no longer subscribes to the topics of %d dead letters, so those stay; subscribe again, or discard them", name, selected-moved)
	}
	return moved, nil
}

func (s *store) Discard(ctx context.Context, name string, which driver.Selection) (n int, err error) {
	err = s.changeClient(ctx, name, func(tx sqldb.Session, id int64) error {
		seqs, err := selectLetters(tx, id, which)
		if err == nil {
			n, err = tx.Count("DeleteDeadLetters", id, sqldb.List(seqs))
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	return n, nil
}

// selectLetters returns the seq of each selected dead letter, once.
func selectLetters(tx sqldb.Session, client int64, which driver.Selection) (seqs []int64, err error) {
	if which.All {
		return tx.Numbers("AllDeadLetters", client)
	}
	for ids := range slices.Chunk(which.IDs, idsPerQuery) {
		var args []any
		for _, id := range ids {
			args = append(args, id[:])
		}
		found, err := tx.Numbers("FindDeadLetters", client, sqldb.Values{args})
		if err != nil {
			return nil, err
		}
		seqs = append(seqs, found...)
	}
	slices.Sort(seqs)
	return slices.Compact(seqs), nil
}
