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
	err = s.inspect(ctx, func(tx sqldb.Session) error {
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
		}, `SELECT d.id, d.attempts, d.error, d.stack, d.died_at, e.event_id, e.topic, e.envelope
			FROM plugbus_dead d`+tx.Lookup("plugbus_events", "e", "e.seq = d.seq")+`WHERE d.client = $1 AND d.id > $2 ORDER BY d.id LIMIT $3`, id, after, limit)
	})
	return page, err
}

func (s *store) Redrive(ctx context.Context, name string, which driver.Selection) (int, error) {
	var selected, moved int
	err := s.alterClient(ctx, name, func(tx sqldb.Session, id int64) error {
		seqs, err := selectLetters(tx, id, which)
		if selected = len(seqs); err != nil {
			return err
		}
		if err := requeue(tx, id, tx.In("e.seq", "$2")+` AND `+subscribed("e"), tx.List(seqs)); err != nil {
			return err
		}
		moved, err = tx.Count(`DELETE FROM plugbus_dead WHERE client = $1 AND `+tx.In("seq", "$2")+` AND `+subscribed("plugbus_dead"), id, tx.List(seqs))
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
	err = s.alterClient(ctx, name, func(tx sqldb.Session, id int64) error {
		seqs, err := selectLetters(tx, id, which)
		if err == nil {
			n, err = tx.Count(`DELETE FROM plugbus_dead WHERE client = $1 AND `+tx.In("seq", "$2"), id, tx.List(seqs))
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
		return tx.Numbers(`SELECT seq FROM plugbus_dead WHERE client = $1`, client)
	}
	for ids := range slices.Chunk(which.IDs, idsPerQuery) {
		args := []any{client}
		for _, id := range ids {
			args = append(args, id[:])
		}
		found, err := tx.Numbers(`SELECT e.seq FROM plugbus_events e`+tx.Lookup("plugbus_dead", "d", "d.seq = e.seq")+`
			WHERE d.client = $1 AND e.event_id IN (`+tx.Parameters(1, len(args))+`)`, args...)
		if err != nil {
			return nil, err
		}
		seqs = append(seqs, found...)
	}
	slices.Sort(seqs)
	return slices.Compact(seqs), nil
}

func deleteRequeuedLetters(tx sqldb.Session, client int64) error {
	return tx.Exec(`DELETE FROM plugbus_dead WHERE client = $1 AND `+
		sqldb.Exists(`plugbus_queue q WHERE q.client = $1 AND q.seq = plugbus_dead.seq`), client)
}
