package natsstore

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"
	"golang.org/x/sync/semaphore"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/durable"
	"github.com/plugbus/plugbus/bus/internal/notify"
	"github.com/plugbus/plugbus/bus/internal/perprocess"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

const (
	defaultPartitions, maxPartitions = 16, 256
	defaultRetention                 = 7 * 24 * time.Hour
	clusterReplicas, maxReplicas     = 3, 5
	minPayload                       = 1 << 20
	processLength                    = sqldb.ProcessLength // of the random name of a process
)

// Options configures the store. Zero values are the defaults.
type Options struct {
	// Name begins the names of the bus's streams and subjects, and keeps buses on
	// one server apart. It has 1 to 64 of A-Z a-z 0-9 -. The default is "plugbus".
	Name string
	// Partitions is how many handlers of one client can run at once, over all
	// processes. It is fixed when the stream is made. The default is 16, and the limit 256.
	Partitions int
	// Replicas is how many servers keep each message. The default for new
	// streams is 3 in a cluster, and otherwise 1.
	Replicas int
	// Retention is how long an event that all have handled is kept, for Replay
	// and FromOldest. The default is 7 days.
	Retention time.Duration
	// MaxBytes bounds the stream of events. Near it, handled events go before
	// their Retention; at it, publishers get [bus.ErrFull]. The default for a new
	// stream is the server's limit, at which clients cannot store their progress either.
	// If the account requires a size, it is half of the account's free storage, up to 1 GiB.
	MaxBytes int64
	// ManualSchema leaves the database's tables to your own migration tool, which
	// takes them from sqlstore.Migrations. Open then only checks their version.
	ManualSchema bool
	// Schema is the PostgreSQL schema of those tables, as in sqlstore.Options.
	Schema string
}

func (o Options) withDefaults() (Options, error) {
	o.Name, o.Retention = cmp.Or(o.Name, "plugbus"), cmp.Or(o.Retention, defaultRetention)
	switch {
	case !driver.ValidName(o.Name) || strings.ContainsAny(o.Name, "._"):
		return o, fmt.Errorf("option Name is %.80q; use 1 to 64 of A-Z a-z 0-9 -", o.Name)
	case o.Partitions < 0 || o.Partitions > maxPartitions:
		return o, fmt.Errorf("option Partitions is %d; use 1 to %d", o.Partitions, maxPartitions)
	case o.Replicas < 0 || o.Replicas > maxReplicas:
		return o, fmt.Errorf("option Replicas is %d; use 1 to %d", o.Replicas, maxReplicas)
	case o.Retention < 0:
		return o, fmt.Errorf("option Retention is %v; use a positive time", o.Retention)
	case o.MaxBytes != 0 && o.MaxBytes < minPayload:
		return o, fmt.Errorf("option MaxBytes is %d; use at least 1 MiB, so that the largest event fits", o.MaxBytes)
	}
	return o, nil
}

// Open returns a store for [bus.Options], after making the streams and tables
// that are missing. db is this process's SQLite or PostgreSQL database, the one
// that its modules give to [bus.Transact] and [bus.Once]; it serves one bus.
// If sqlstore has used db, Open moves its subscriptions and unhandled events to JetStream.
//
// Connect with nats.MaxReconnects(-1), or a long outage ends the connection for
// good. With nats.RetryOnFailedConnect(true), any start but db's first also works
// while NATS is down. Close conn and db after the bus has stopped. The context
// covers only this call.
func Open(ctx context.Context, conn *nats.Conn, db *sql.DB, options Options) (bus.Store, error) {
	var public bus.Store
	s, err := newStore(ctx, conn, db, options)
	if err != nil {
		return public, fmt.Errorf("natsstore: %w", err)
	}
	s.backup, err = readBackup(s.DB.OnPool(ctx), s.options.Name)
	if err != nil {
		return public, err
	}
	if err := s.connectNowOrLater(ctx); err != nil {
		return public, err
	}
	s.outbox, err = openOutbox(ctx, s)
	if err != nil {
		return public, fmt.Errorf("natsstore: reading the outbox: %w", err)
	}
	if err := s.followChanges(); err != nil {
		return public, err
	}
	if !s.setup.pending() {
		if err := s.capacity.countAll(ctx); err != nil {
			s.EndGoroutines()
			return public, err
		}
	}
	driver.Install(&public, perprocess.Wrap(s))
	return public, nil
}

// newStore checks the arguments and opens the database. It makes no request to NATS.
func newStore(ctx context.Context, conn *nats.Conn, pool *sql.DB, options Options) (*store, error) {
	options, err := options.withDefaults()
	switch {
	case err != nil:
		return nil, err
	case conn == nil:
		return nil, errors.New("the connection is nil; make one with nats.Connect")
	case conn.IsClosed():
		return nil, errors.New("the connection is closed")
	}
	js, err := jetstream.New(conn)
	if err != nil {
		return nil, err
	}
	db, err := sqldb.Open(ctx, pool, sqldb.Options{Schema: options.Schema, ManualSchema: options.ManualSchema})
	if err != nil {
		return nil, err
	}
	s := &store{
		Base: durable.New(db), server: newServer(conn, js), options: options,
		process: rand.Text()[:processLength], pruneNow: notify.NewSignal(),
		budget: newBudget(), starting: semaphore.NewWeighted(maxStarting),
		queues: map[string]*queue{}, subscribed: map[string]*queue{},
	}
	s.directory, s.capacity, s.indexes = newDirectory(s), newCapacity(s), newIndexes(s)
	return s, nil
}
