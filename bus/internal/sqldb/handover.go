package sqldb

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	handoverEvents = 128 // per read; few, as each may be the largest event
	handoverIDs    = 512 // per statement that moves rows within the database
)

// Successor is a store that takes over from sqlstore. A handover can be
// interrupted, or run in several processes at once, so any call may be repeated.
type Successor struct {
	// AddClient stores a client. Its Once marks then pass to the owner client.Name.
	AddClient func(client StoredClient) error
	// AddEvent stores one of the client's events. Its dead letters come first, and each kind in order.
	AddEvent func(client string, event StoredEvent) error
	// MessagePrefix begins the message IDs of the events that pass from the outbox to plugbus_relay.
	MessagePrefix string
}

// StoredClient is a client as sqlstore left it.
type StoredClient struct {
	Name               string
	MaxBacklog         int
	AtMostOnce, Paused bool
	Topics             []string // one empty name if it has no subscription
}

// StoredEvent is a queued event or a dead letter as sqlstore left it.
type StoredEvent struct {
	Event  *driver.Event
	Damage error    // set if Event is the placeholder that [EventRow.Decode] makes
	Row    []string // identifies its row, the same in every process and version

	Dead         bool // the rest is for a dead letter
	Attempts     int
	Error, Stack []byte
}

// ErrStoreRunning is the error of [DB.HandOver] while a process of sqlstore has a lease.
var ErrStoreRunning = errors.New("a process runs sqlstore on this database, or was killed in the last seconds; stop it, then start this one again")

// HandOver empties sqlstore's tables. It deletes a row only after the successor has it.
func (db *DB) HandOver(ctx context.Context, to Successor) error {
	s := db.OnPool(ctx)
	running, err := s.Bool("AnyLiveLease")
	if err != nil {
		return err
	}
	if running {
		return ErrStoreRunning
	}
	for { // the table is read again for each client, as a failover may bring rows back
		var id int64
		var c StoredClient
		err := s.Each(func(rows driver.Rows) error {
			c.Topics = append(c.Topics, "")
			return rows.Scan(&id, &c.Name, &c.MaxBacklog, &c.AtMostOnce, &c.Paused, &c.Topics[len(c.Topics)-1])
		}, "ReadFirstClient")
		if err != nil {
			return err
		}
		if id == 0 {
			return s.handOverOutbox(to.MessagePrefix)
		}
		if err := s.handOverClient(id, c, to); err != nil {
			return err
		}
	}
}

func (s Session) handOverClient(id int64, c StoredClient, to Successor) error {
	if err := to.AddClient(c); err != nil {
		return err
	}
	// The Once marks of unhandled events never expire, as those events may be older than the retention.
	marks := []any{id, MarkOwner(id), c.Name, int64(math.MaxInt64)}
	if err := s.Exec("HandOverMarks", marks...); err != nil {
		return err
	}
	for _, dead := range []bool{true, false} {
		if err := s.handOverEvents(id, dead, func(e StoredEvent) error { return to.AddEvent(c.Name, e) }); err != nil {
			return err
		}
	}
	return s.Write(s.ctx, func(tx Session) error {
		// After a failover, the client may have events or marks again.
		if left, err := tx.Bool("ClientHasEvents", id); err != nil || left {
			return err
		}
		tx.Do("HandOverMarks", marks...)
		tx.DeleteClient(id)
		return tx.Exec("PruneFailures") // only sqlstore prunes these errors
	})
}

// DeleteClient deletes one of sqlstore's clients, with all that it has but its Once marks. The session must be that of a Write.
func (s Session) DeleteClient(id int64) {
	for _, query := range []Query{"DeleteClientSubscriptions", "DeleteClientQueue", "DeleteClientLetters", "DeleteClientFates", "DeleteClientSpans", "SwitchOn", "DeleteClient"} {
		s.Do(query, id)
	}
}

func (s Session) handOverEvents(client int64, dead bool, add func(StoredEvent) error) error {
	table, read, remove := "plugbus_queue", Query("HandOverQueue"), Query("DeleteQueued")
	if dead {
		table, read, remove = "plugbus_dead", "HandOverLetters", "DeleteDeadLetters"
	}
	type row struct {
		StoredEvent
		EventRow
		seq int64
	}
	fields := func(r *row) []any {
		return []any{&r.seq, &r.Topic, &r.ID, &r.Envelope, &r.Attempts, &r.Error, &r.Stack}
	}
	for {
		page, err := Collect(s, fields, read, client, handoverEvents)
		if err != nil || len(page) == 0 {
			return err
		}
		added := RowTokens{}
		for _, r := range page {
			r.Event, r.Damage = r.Decode()
			r.Row, r.Dead = []string{table, fmt.Sprint(client, " ", r.seq), string(r.ID)}, dead
			err = add(r.StoredEvent)
			if err != nil {
				break
			}
			added[r.seq] = string(r.ID)
		}
		removal := s.Write(s.ctx, func(tx Session) error {
			seqs, err := added.Unchanged(tx, "EventTokens")
			if err != nil {
				return err
			}
			return tx.Exec(remove, client, List(seqs))
		})
		if err := errors.Join(err, removal); err != nil {
			return err
		}
	}
}

// handOverOutbox moves the delayed and unreleased events to plugbus_relay. It
// drops the handled events and their index, which nothing would prune any more.
func (s Session) handOverOutbox(messagePrefix string) error {
	if left, err := s.Bool("AnyEvents"); err != nil || !left {
		return err
	}
	return s.Write(s.ctx, func(tx Session) error {
		for {
			ids, err := Column[int64](tx, "FirstInOutbox", handoverIDs)
			if err != nil {
				return err
			}
			if len(ids) == 0 {
				tx.Do("DeleteEventsIfNoClients")
				return tx.Exec("DeleteTagsIfNoEvents")
			}
			tx.Do("CopyOutboxToRelay", List(ids), messagePrefix)
			tx.Do("DeleteOutbox", List(ids))
		}
	}, LockOutbox)
}

// RowTokens maps the number of each row that was read to a value that only that row has. After
// a failover or a restore the database reuses numbers, so a number alone may name another row.
type RowTokens map[int64]string

// Unchanged returns the numbers that still belong to the rows that were read.
// The query selects number and token for a [List]. The session must be the
// transaction that then changes those rows.
func (read RowTokens) Unchanged(tx Session, query Query) (numbers []int64, err error) {
	if len(read) == 0 {
		return nil, nil
	}
	err = tx.Each(func(rows driver.Rows) error {
		var number int64
		var token string
		err := rows.Scan(&number, &token)
		if err == nil && read[number] == token {
			numbers = append(numbers, number)
		}
		return err
	}, query, List(slices.Collect(maps.Keys(read))))
	return numbers, err
}
