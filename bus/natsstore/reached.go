package natsstore

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/seam"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// reached is what this database's processes had found in JetStream before Open.
// It tells a loss on the server from a first start.
type reached struct {
	partitions int // zero if they had not reached the bus

	mu            sync.Mutex
	subscriptions map[clientTopic]int // their IDs in the client's record
}

type clientTopic struct{ client, topic string }

func readReached(db sqldb.Session, stream string) (*reached, error) {
	r := &reached{subscriptions: map[clientTopic]int{}}
	err := db.Row(`SELECT partitions FROM plugbus_streams WHERE name = $1`, stream).Scan(&r.partitions)
	if err != nil && !errors.Is(err, sql.ErrNoRows) {
		return nil, fmt.Errorf("natsstore: reading plugbus_streams: %w", err)
	}
	err = db.Each(func(rows *sql.Rows) error {
		var key clientTopic
		var id int
		err := rows.Scan(&key.client, &key.topic, &id)
		r.subscriptions[key] = id
		return err
	}, `SELECT client, topic, id FROM plugbus_subscribed WHERE stream = $1`, stream)
	if err != nil {
		return nil, fmt.Errorf("natsstore: reading plugbus_subscribed: %w", err)
	}
	return r, nil
}

// noteStream writes only what is new, so that a store can open on a standby.
func (s *store) noteStream(ctx context.Context, l layout) error {
	if l.partitions == s.reached.partitions {
		return nil
	}
	err := s.db.On(ctx, s.db.Pool).Exec(`INSERT INTO plugbus_streams (name, partitions) VALUES ($1, $2)
		ON CONFLICT (name) DO UPDATE SET partitions = excluded.partitions`, l.name, l.partitions)
	if err != nil {
		return fmt.Errorf("natsstore: writing plugbus_streams: %w", err)
	}
	return nil
}

// lost reports whether an earlier run had a subscription that the record is too
// old to know. Unsubscribe and Forget leave the version above the subscription's ID.
func (r *reached) lost(client, topic string, found *record) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	id := r.subscriptions[clientTopic{client, topic}]
	_, kept := found.subscription(topic)
	return !kept && id > 0 && found.Version <= id
}

// take returns a subscription's ID and forgets it, so that lost speaks only of a run's first Subscribe.
func (r *reached) take(client, topic string) int {
	r.mu.Lock()
	defer r.mu.Unlock()
	key := clientTopic{client, topic}
	id := r.subscriptions[key]
	delete(r.subscriptions, key)
	return id
}

// noteSubscriptions writes in the background, as a transaction of the caller may be holding the database.
func (s *store) noteSubscriptions(client string, r *record, subscriptions []*seam.Subscription) {
	for _, wanted := range subscriptions {
		stored, _ := r.subscription(wanted.Topic)
		noted := s.reached.take(client, wanted.Topic)
		if noted == stored.ID {
			continue
		}
		s.spawn(func(ctx context.Context) {
			ctx, cancel := outlast(ctx, requestTimeout)
			defer cancel()
			err := s.db.On(ctx, s.db.Pool).Exec(`INSERT INTO plugbus_subscribed (stream, client, topic, id) VALUES ($1, $2, $3, $4)
				ON CONFLICT (stream, client, topic) DO UPDATE SET id = excluded.id`, s.layout.name, client, wanted.Topic, stored.ID)
			s.report("a subscription is not noted in the database", err)
		})
	}
}
