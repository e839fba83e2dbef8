package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"sync/atomic"

	"github.com/plugbus/plugbus/internal/shop/database"
)

const (
	// createWritten has no unique index, which would hide an event that is applied twice.
	createWritten = "CREATE TABLE written (serial BIGINT NOT NULL, shop TEXT NOT NULL, item TEXT NOT NULL)"
	insertWritten = "INSERT INTO written (serial, shop, item) VALUES "
	insertOne     = insertWritten + "($1, $2, $3)"

	writingKeys = 1000
)

// nthOrder is the payload of the event with that number, and so its row.
func nthOrder(n int) order {
	return order{Shop: "shop-" + strconv.Itoa(n%writingKeys), Item: "item-" + strconv.Itoa(n), Serial: int64(n)}
}

func (o order) columns() []any { return []any{o.Serial, o.Shop, o.Item} }

// sink is the table that handlers write a row to for each event. It watches
// through a pool of its own, so it sees only what is committed.
type sink struct {
	db       *sql.DB
	close    func() error
	inserted atomic.Int64 // committed or not
	expected atomic.Int64
	reached  chan struct{} // has a value when inserted may have reached expected
}

// openSink makes the table in an empty database.
func openSink(ctx context.Context, location string) (*sink, error) {
	db, closeDB, err := database.Open(ctx, location)
	if err != nil {
		return nil, err
	}
	if _, err := db.ExecContext(ctx, createWritten); err != nil {
		return nil, errors.Join(err, closeDB())
	}
	return &sink{db: db, close: closeDB, reached: make(chan struct{}, 1)}, nil
}

// wrote is called by a handler that has inserted that many rows.
func (s *sink) wrote(rows int) {
	inserted := s.inserted.Add(int64(rows))
	if inserted < s.expected.Load() {
		return
	}
	select {
	case s.reached <- struct{}{}:
	default:
	}
}

// insert is the work of a handler of one event.
func (s *sink) insert(ctx context.Context, tx *sql.Tx, o order) error {
	if _, err := tx.ExecContext(ctx, insertOne, o.columns()...); err != nil {
		return err
	}
	s.wrote(1)
	return nil
}

// await returns when that many rows are committed. It leaves the database alone
// until the last is inserted, and then asks without a pause, to catch the commit.
func (s *sink) await(ctx context.Context, rows int) error {
	ctx, cancel := context.WithTimeoutCause(ctx, patience, errLost)
	defer cancel()
	s.expected.Store(int64(rows))
	for s.inserted.Load() < int64(rows) {
		select {
		case <-s.reached:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	for committed := 0; committed < rows; {
		if err := s.db.QueryRowContext(ctx, "SELECT count(*) FROM written").Scan(&committed); err != nil {
			return errors.Join(err, context.Cause(ctx))
		}
	}
	return nil
}

// check requires one row with the right contents for each of that many events, and no others.
func (s *sink) check(ctx context.Context, events int) error {
	rows, err := s.db.QueryContext(ctx, "SELECT serial, shop, item FROM written ORDER BY serial")
	if err != nil {
		return err
	}
	defer rows.Close()
	next := 0
	for ; rows.Next(); next++ {
		var got order
		if err := rows.Scan(&got.Serial, &got.Shop, &got.Item); err != nil {
			return err
		}
		switch n := int(got.Serial); {
		case n < 0 || n >= events:
			return fmt.Errorf("the row %v belongs to no event", got)
		case n < next:
			return fmt.Errorf("event %d has more than one row", n)
		case n > next:
			return fmt.Errorf("event %d has no row", next)
		case got != nthOrder(n):
			return fmt.Errorf("event %d has the row %v, and should have %v", n, got, nthOrder(n))
		}
	}
	if err := rows.Err(); err != nil {
		return err
	}
	if next < events {
		return fmt.Errorf("event %d has no row", next)
	}
	return nil
}
