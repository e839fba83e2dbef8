package natsstore

import (
	"context"
	"database/sql"
	"fmt"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/seam"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// reached is the table plugbus_streams: what this database's processes have
// found in JetStream. It tells a loss on the server from a first start.
//
// The row with a bus's name has its number of partitions. A row named by bus,
// client and topic has the ID of that subscription in the same column.
type reached struct {
	bus string

	mu   sync.Mutex
	rows map[string]int
}

func readReached(db sqldb.Session, bus string) (*reached, error) {
	r := &reached{bus: bus, rows: map[string]int{}}
	err := db.Each(func(rows *sql.Rows) error {
		var name string
		var number int
		err := rows.Scan(&name, &number)
		r.rows[name] = number
		return err
	}, `SELECT name, partitions FROM plugbus_streams`)
	if err != nil {
		return nil, fmt.Errorf("natsstore: reading plugbus_streams: %w", err)
	}
	return r, nil
}

func writeReached(db sqldb.Session, name string, number int) error {
	err := db.Exec(`INSERT INTO plugbus_streams (name, partitions) VALUES ($1, $2)
		ON CONFLICT (name) DO UPDATE SET partitions = excluded.partitions`, name, number)
	if err != nil {
		return fmt.Errorf("natsstore: writing plugbus_streams: %w", err)
	}
	return nil
}

// partitions returns 0 if the database had not reached the bus before Open.
func (r *reached) partitions() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.rows[r.bus]
}

func (r *reached) rowName(client, topic string) string { return r.bus + " " + client + " " + topic }

// lost reports whether an earlier run had a subscription that the record is too
// old to know. Unsubscribe and Forget leave the version above the subscription's ID.
func (r *reached) lost(client, topic string, found *record) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := r.rows[r.rowName(client, topic)]
	_, kept := found.subscription(topic)
	return !kept && id > 0 && found.Version <= id
}

// take returns the row's number from before Open, and forgets it, so that lost speaks only of a run's first Subscribe.
func (r *reached) take(name string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	defer delete(r.rows, name)
	return r.rows[name]
}

// noteSubscriptions writes in the background, as a transaction of the caller may be holding the database.
func (s *store) noteSubscriptions(client string, r *record, subscriptions []*seam.Subscription) {
	for _, wanted := range subscriptions {
		stored, _ := r.subscription(wanted.Topic)
		name := s.reached.rowName(client, wanted.Topic)
		noted := s.reached.take(name)
		if noted == stored.ID {
			continue
		}
		s.spawn(func(ctx context.Context) {
			ctx, cancel := outlast(ctx, requestTimeout)
			defer cancel()
			s.report("a subscription is not noted in the database", writeReached(s.db.On(ctx, s.db.Pool), name, stored.ID))
		})
	}
}
