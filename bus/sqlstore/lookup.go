package sqlstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	// maxUntagged bounds the events beyond the index that a lookup reads. There are more only while the index catches up.
	maxUntagged = 50_000
	// candidatesPerQuery events that the index names are read at a time.
	candidatesPerQuery = 1_000
)

func (s *store) Recent(ctx context.Context, limit int) (driver.Found, error) {
	return s.find(ctx, limit, func(tx sqldb.Session) ([]driver.Retained, error) {
		return readHeads(tx, "NewestHeads", 0, limit+1)
	})
}

func (s *store) Unreleased(ctx context.Context, limit int) (driver.Found, error) {
	return s.find(ctx, limit, func(tx sqldb.Session) ([]driver.Retained, error) {
		return readHeads(tx, "OutboxHeads", limit+1)
	})
}

func (s *store) Lookup(ctx context.Context, term driver.Term, limit int) (driver.Found, error) {
	var unsearched bool
	found, err := s.find(ctx, limit, func(tx sqldb.Session) (events []driver.Retained, err error) {
		if term.Kind == driver.ByID {
			return lookUpID(tx, term, limit+1)
		}
		events, unsearched, err = lookUpTag(tx, term, limit+1)
		return events, err
	})
	found.Unsearched = unsearched
	return found, err
}

// find cuts what read returns to the limit.
func (s *store) find(ctx context.Context, limit int, read func(sqldb.Session) ([]driver.Retained, error)) (found driver.Found, err error) {
	err = s.DB.Read(ctx, func(tx sqldb.Session) error {
		events, err := read(tx)
		found = driver.CutTo(limit, events)
		return err
	})
	return found, err
}

func lookUpID(tx sqldb.Session, term driver.Term, limit int) (events []driver.Retained, err error) {
	err = tx.Each(func(rows driver.Rows) error {
		seq, row, err := scanEvent(rows)
		e, _ := row.Decode() // a damaged event is shown raw
		events = append(events, driver.Retained{Event: e, Position: seq})
		return err
	}, "EventsWithID", []byte(term.Text), limit)
	return events, err
}

// lookUpTag returns the events that have the term, in the order of Lookup. It may stop once it has the wanted number.
func lookUpTag(tx sqldb.Session, term driver.Term, wanted int) (events []driver.Retained, unsearched bool, err error) {
	var taggedBefore int64
	if err := tx.Row("ReadTaggedBefore", blockSize).Scan(&taggedBefore); err != nil {
		return nil, false, err
	}
	keep := func(e driver.Retained) {
		if term.Matches(e.Event) {
			events = append(events, e)
		}
	}
	candidates, err := findTagged(tx, term, taggedBefore)
	if err != nil {
		return nil, false, err
	}
	direction := 1
	if term.Kind != driver.ByFlow {
		direction = -1
		slices.Reverse(candidates)
	}
	for seqs := range slices.Chunk(candidates, candidatesPerQuery) {
		if _, err := eachHead(tx, keep, "ListedHeads", sqldb.List(seqs)); err != nil {
			return nil, false, err
		}
		if len(events) >= wanted {
			break
		}
	}
	untagged, err := eachHead(tx, keep, "NewestHeads", taggedBefore, maxUntagged)
	slices.SortFunc(events, func(x, y driver.Retained) int { return direction * cmp.Compare(x.Position, y.Position) })
	return events, untagged == maxUntagged, err
}

func readHeads(tx sqldb.Session, query sqldb.Query, args ...any) (events []driver.Retained, err error) {
	_, err = eachHead(tx, func(e driver.Retained) { events = append(events, e) }, query, args...)
	return events, err
}

// eachHead visits events without their payloads and headers, and returns their number.
func eachHead(tx sqldb.Session, visit func(driver.Retained), query sqldb.Query, args ...any) (n int, err error) {
	err = tx.Each(func(rows driver.Rows) error {
		seq, row, err := scanEvent(rows)
		if err != nil {
			return err
		}
		visit(driver.Retained{Event: row.Head(), Position: seq})
		n++
		return nil
	}, query, args...)
	return n, err
}

func scanEvent(rows driver.Rows) (seq int64, row sqldb.EventRow, err error) {
	err = rows.Scan(&seq, &row.ID, &row.Topic, &row.Envelope)
	return seq, row, err
}
