package sqlstore

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// eventRow is the columns of plugbus_events that decide whose queues an event has reached.
type eventRow struct {
	seq, dated      int64
	id              []byte
	topic, missedBy string
}

// span is a row of plugbus_spans.
type span struct {
	client             int64
	topic              string
	after, last, since int64
	missedAs           int64
}

func (p span) covers(e eventRow) bool {
	return p.after < e.seq && e.seq <= p.last && e.dated >= p.since
}

// wasFullFor reports whether the event was left out because the span's client is AtMostOnce, and its queue was full.
func (p span) wasFullFor(e eventRow) bool {
	return strings.Contains(e.missedBy, ","+strconv.FormatInt(p.missedAs, 10)+",")
}

// fateRow is a row of ReadFates.
type fateRow struct {
	seq, client  int64
	kind         string
	time         int64
	attempts     int
	error, stack []byte // an error is nil if a queued event has not failed
}

// evidence is all that is stored about some events.
type evidence struct {
	unrecorded unrecorded
	clients    map[int64]*record
	spans      map[string][]span   // by topic
	rows       map[int64][]fateRow // by seq
}

func (s *store) Fates(ctx context.Context, events []driver.Retained) (map[driver.ID][]driver.Fate, error) {
	s.warn("acknowledging events", s.storeAcks(ctx)) // or an event that was just handled would still seem to wait
	fates := map[driver.ID][]driver.Fate{}
	err := s.DB.Read(ctx, func(tx sqldb.Session) error {
		rows, err := findEvents(tx, events)
		if err != nil || len(rows) == 0 {
			return err
		}
		known, err := readEvidence(tx, rows)
		if err != nil {
			return err
		}
		for _, e := range rows {
			if stillRetained := slices.ContainsFunc(known.rows[e.seq], isRetained); stillRetained {
				id := driver.ID(e.id)
				fates[id] = append(fates[id], known.fatesOf(e)...)
			}
		}
		return nil
	})
	return fates, err
}

func isRetained(r fateRow) bool { return r.kind == kindRetained }

// findEvents returns every retained event that has one of their IDs.
func findEvents(tx sqldb.Session, events []driver.Retained) (rows []eventRow, err error) {
	unique := map[driver.ID]bool{}
	for _, e := range events {
		unique[e.ID] = true
	}
	fields := func(e *eventRow) []any { return []any{&e.seq, &e.id, &e.topic, &e.dated, &e.missedBy} }
	for ids := range slices.Chunk(slices.Collect(maps.Keys(unique)), idsPerQuery) {
		found, err := sqldb.Collect(tx, fields, "FindEvents", rowOfIDs(ids))
		if err != nil {
			return nil, err
		}
		rows = append(rows, found...)
	}
	return rows, nil
}

// readEvidence reads the queues last. On PostgreSQL each statement has its own snapshot, and
// the span of a replay that is newer than the queues would make its events look handled.
func readEvidence(tx sqldb.Session, events []eventRow) (known evidence, err error) {
	var seqs []int64
	for _, e := range events {
		seqs = append(seqs, e.seq)
	}
	known.unrecorded, err = readUnrecorded(tx)
	if err != nil {
		return known, err
	}
	known.clients, err = readRecords(tx)
	if err != nil {
		return known, err
	}
	spans, err := sqldb.Collect(tx, func(p *span) []any {
		return []any{&p.client, &p.topic, &p.after, &p.last, &p.since, &p.missedAs}
	}, "ReadSpans", slices.Min(seqs), slices.Max(seqs))
	if err != nil {
		return known, err
	}
	rows, err := sqldb.Collect(tx, func(r *fateRow) []any {
		return []any{&r.seq, &r.client, &r.kind, &r.time, &r.attempts, &r.error, &r.stack}
	}, "ReadFates", sqldb.List(seqs))

	known.spans, known.rows = map[string][]span{}, map[int64][]fateRow{}
	for _, p := range spans {
		known.spans[p.topic] = append(known.spans[p.topic], p)
	}
	for _, r := range rows {
		known.rows[r.seq] = append(known.rows[r.seq], r)
	}
	return known, err
}

// fatesOf has a fate for each client that subscribes to the event's topic, or has had the event.
func (known evidence) fatesOf(e eventRow) (fates []driver.Fate) {
	rows, spans := map[int64][]fateRow{}, map[int64][]span{} // by client
	for _, r := range known.rows[e.seq] {
		rows[r.client] = append(rows[r.client], r)
	}
	for _, p := range slices.Concat(known.spans[e.topic], known.spans[driver.AllTopics]) {
		if p.covers(e) {
			spans[p.client] = append(spans[p.client], p)
		}
	}
	for id, c := range known.clients {
		subscribes := c.subscriptions[e.topic] != 0 || c.subscriptions[driver.AllTopics] != 0
		if subscribes || len(rows[id]) > 0 || len(spans[id]) > 0 {
			fate := known.fateAt(e, rows[id], spans[id])
			fate.Client = c.name
			fates = append(fates, fate)
		}
	}
	return fates
}

// fateAt decides from one client's rows for the event, and its spans that cover it.
func (known evidence) fateAt(e eventRow, rows []fateRow, spans []span) driver.Fate {
	var fate driver.Fate
	var redrivenAt time.Time
	for _, r := range rows {
		if r.kind == kindRedriven {
			redrivenAt = time.UnixMicro(r.time)
		} else if shown := r.fate(); fate.State == 0 || shown.State < fate.State {
			fate = shown
		}
	}
	fate.RedrivenAt = redrivenAt
	wasQueued := !redrivenAt.IsZero() || slices.ContainsFunc(spans, func(p span) bool { return !p.wasFullFor(e) })
	switch {
	case fate.State != 0:
	case known.unrecorded.isOpen():
		fate.State = driver.Unknown
	case wasQueued:
		fate.State = driver.Handled
	case len(spans) > 0:
		fate.State, fate.Error, fate.At = driver.Lost, driver.LostToFullQueue, time.UnixMicro(e.dated)
	case e.seq <= known.unrecorded.lastSeq:
		fate.State = driver.Unknown
	default:
		fate.State = driver.NotSubscribed
	}
	return fate
}

func (r fateRow) fate() driver.Fate {
	fate := driver.Fate{Error: string(r.error), Stack: string(r.stack), Attempts: r.attempts, At: time.UnixMicro(r.time)}
	switch r.kind {
	case kindDead:
		fate.State = driver.Dead
	case kindDiscarded:
		fate.State = driver.Discarded
	case kindDropped:
		fate.State, fate.Error = driver.Lost, cmp.Or(fate.Error, driver.LostToUnsubscribe)
	case kindQueued:
		if r.error == nil && r.time <= 0 { // format 1 stores the time of a retry without its error
			return driver.Fate{State: driver.Waiting}
		}
		fate.State, fate.At = driver.Retrying, nextAttempt(r.time)
	default:
		return driver.Fate{State: driver.Unknown}
	}
	return fate
}
