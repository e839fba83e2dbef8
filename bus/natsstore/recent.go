package natsstore

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// recentBytes is about the most that Recent reads, as the server sends each event with its payload.
const recentBytes = 32 << 20

// Recent reads one event more than the limit, to tell whether there are more.
func (s *store) Recent(ctx context.Context, limit int) (driver.Found, error) {
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return driver.Found{}, err
	}
	var events []driver.Retained
	first, size, pageSize := max(state.FirstSeq, 1), 0, firstPageSize
	for next := state.LastSeq; len(events) <= limit && next >= first; {
		if size >= recentBytes {
			return driver.Found{Events: events, More: true}, nil
		}
		var page []uint64
		for ; next >= first && len(page) < pageSize; next-- {
			page = append(page, next)
		}
		messages, err := inParallel(ctx, page, func(ctx context.Context, seq uint64) (*storedMessage, error) {
			return s.server.get(ctx, s.layout.events(), query{Seq: seq})
		})
		if err != nil {
			return driver.Found{}, err
		}
		pageSize = pageSizeAfter(messages)
		before := len(events)
		for _, m := range messages {
			if m != nil && !s.layout.isRedrive(m.Subject) {
				e := s.eventIn(m)
				size += len(m.Data)
				e.Data = nil // a page of payloads could be large
				events = append(events, driver.Retained{Event: e, Position: int64(m.Seq)})
			}
		}
		if len(events) == before {
			next, err = s.lastEventIn(ctx, span{first - 1, next})
		}
		if err != nil {
			return driver.Found{}, err
		}
	}
	return driver.CutTo(limit, events), nil
}

// firstPageSize messages are read at once while their size is not known.
const firstPageSize = batchBytes / maxMessage

// pageSizeAfter returns how many messages to read at once after those. Their replies
// share the connection, so many large ones would not arrive within requestTimeout.
func pageSizeAfter(messages []*storedMessage) int {
	largest := 1
	for _, m := range messages {
		if m != nil {
			largest = max(largest, len(m.Data))
		}
	}
	return min(max(batchBytes/largest, 1), maxParallel)
}

// lastEventIn returns the span's last event, or else its After. It halves the
// span, as the server cannot search backwards, and redrives and notes come in long runs.
func (s *store) lastEventIn(ctx context.Context, left span) (uint64, error) {
	for left.After < left.Last {
		middle := (left.After + left.Last + 1) / 2
		m, err := s.server.get(ctx, s.layout.events(), query{Seq: middle, Next: s.layout.subject("event", ">")})
		switch {
		case err != nil:
			return 0, err
		case m != nil && m.Seq <= left.Last:
			left.After = m.Seq
		default:
			left.Last = middle - 1
		}
	}
	return left.After, nil
}

// Unreleased knows only this database's outbox.
func (s *store) Unreleased(ctx context.Context, limit int) (driver.Found, error) {
	var events []driver.Retained
	err := s.DB.Read(ctx, func(tx sqldb.Session) error {
		return tx.Each(func(rows driver.Rows) error {
			var row sqldb.EventRow
			err := rows.Scan(&row.Envelope)
			events = append(events, driver.Retained{Event: row.Head()})
			return err
		}, "RelayHeads", int64(never), limit+1)
	})
	return driver.CutTo(limit, events), err
}
