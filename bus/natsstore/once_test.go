package natsstore_test

import (
	"context"
	"crypto/sha256"
	"database/sql"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// onEachDatabase runs the test on SQLite and on PostgreSQL.
func onEachDatabase(t *testing.T, test func(*testing.T, *sql.DB)) {
	t.Parallel()
	for name, database := range map[string]func(testing.TB) *sql.DB{"sqlite": testenv.SQLite, "postgres": testenv.Postgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, database(t))
		})
	}
}

// ledger is a process whose client "c" records the events for which Once runs its function.
type ledger struct {
	*process
	done                  recorder
	failBefore, failAfter atomic.Bool
}

func newLedger(t *testing.T, db *sql.DB, options natsstore.Options) *ledger {
	options.Partitions = 1
	l := &ledger{process: processOn(t, natstest.New(t).URL(), db, options)}
	l.handle(attempts(1), func(ctx context.Context, e event) error {
		if l.failBefore.Load() {
			return errBroken
		}
		err := bus.Once(ctx, db, func(ctx context.Context, _ *sql.Tx) error { return l.done.record(ctx, e) })
		if l.failAfter.Load() {
			return errBroken
		}
		return err
	}, "a")
	l.start()
	return l
}

// sendFrom publishes a foreign event for each source, with the source as its text.
func (l *ledger) sendFrom(id bus.ID, sources ...string) {
	for _, source := range sources {
		l.sendForeign(binaryMode("ce-id", id.String(), "ce-source", source), fmt.Sprintf(`{"text":%q}`, source))
	}
	l.flush()
}

func (l *ledger) redriveAll() {
	l.failBefore.Store(false)
	l.failAfter.Store(false)
	_, err := l.RedriveAll(l.ctx, "c")
	require.NoError(l, err)
	l.flush()
}

// markAsFormat1 does what Once does in a process of format 1, and reports whether that would run its function.
func (l *ledger) markAsFormat1(id bus.ID) bool {
	result, err := l.db.ExecContext(l.ctx, `INSERT INTO plugbus_inbox (event_id, client, done_at) VALUES ($1, 'c', $2) ON CONFLICT DO NOTHING`, id[:], time.Now().UnixMicro())
	require.NoError(l, err)
	n, err := result.RowsAffected()
	require.NoError(l, err)
	return n > 0
}

func TestOnceTellsApartTheSourcesOfOneID(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db *sql.DB) {
		l, id, echoed := newLedger(t, db, natsstore.Options{}), bus.NewID(), bus.NewID()
		l.sendFrom(id, "/billing", "crm", "/billing", "shop", "crm")
		for _, module := range []string{"first", "second"} {
			publisher, err := bus.NewPublisher(l.client(module, bus.ClientOptions{}), topic("a"))
			require.NoError(t, err)
			require.NoError(t, publisher.Publish(l.ctx, note{"k", module}, bus.WithID(id)))
		}
		require.NoError(t, l.publisher("a").Publish(l.ctx, note{"k", "ours"}, bus.WithID(echoed)))
		l.sendFrom(echoed, "echo")
		require.NoError(t, l.Replay(l.ctx, "c", time.Time{}))
		l.flush()

		require.Equal(t, []string{"/billing", "crm", "shop", "first", "ours", "echo"}, l.done.texts())
		require.Equal(t, id, l.done.events()[1].ID)
	})
}

func TestRedrivenForeignEventsKeepTheirIdentity(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db *sql.DB) {
		l, id := newLedger(t, db, natsstore.Options{Retention: 100 * time.Millisecond}), bus.NewID()
		l.failAfter.Store(true)
		l.sendFrom(id, "billing")
		l.failBefore.Store(true)
		l.sendFrom(id, "crm", "shop")

		handled := bus.NewID()
		l.markAsFormat1(handled)
		_, err := db.ExecContext(l.ctx, `UPDATE plugbus_inbox SET done_at = done_at - 7200000000`) // two hours pass
		require.NoError(t, err)
		l.until("old marks are pruned", func() bool { return l.markAsFormat1(handled) })
		l.redriveAll()
		require.Equal(t, []string{"billing", "crm", "shop"}, l.done.texts())
	})
}

func TestOnceAgreesWithProcessesOfFormat1(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db *sql.DB) {
		l, theirs, ours := newLedger(t, db, natsstore.Options{}), bus.NewID(), bus.NewID()
		l.markAsFormat1(theirs)
		l.sendFrom(theirs, "billing", "crm", "billing")
		require.Empty(t, l.done.texts(), "their mark names no source, so it may be of any")

		l.sendFrom(ours, "billing")
		require.False(t, l.markAsFormat1(ours))
		// Their copy of a dead letter does not say that the event is foreign.
		l.sendForeign(binaryMode("ce-id", ours.String(), "ce-source", "billing", "ce-partitionkey", "a", "Nats-Msg-Id", "34fefc87-d8eb-8395-afc4-154208efe5eb"), `{}`)

		// They take the quotes for a part of the id.
		hashed := func(id string) bus.ID {
			sum := sha256.Sum256(fmt.Appendf(nil, "1:s%d:%s", len(id), id))
			sum[6], sum[8] = sum[6]&0x0f|0x80, sum[8]&0x3f|0x80
			return bus.ID(sum[:16])
		}
		l.markAsFormat1(hashed(`"7"`))
		l.sendForeign(binaryMode("ce-id", `"7"`), `{"text":"done by them"}`)
		l.sendForeign(binaryMode("ce-id", `"8"`), `{"text":"quoted"}`)
		l.sendForeign(binaryMode("ce-id", `8`), `{"text":"the same without quotes"}`)
		l.flush()
		require.False(t, l.markAsFormat1(hashed(`"8"`)))
		require.Equal(t, []string{"billing", "quoted"}, l.done.texts())
	})
}
