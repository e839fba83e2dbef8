package natsstore_test

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func onSQLStore(t *testing.T, db *sql.DB) *process {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
	require.NoError(t, err)
	p := &process{T: t, db: db}
	p.run(ctx, store)
	return p
}

func TestAMoveFromSQLStoreLosesNothing(t *testing.T) {
	t.Parallel()
	for name, database := range map[string]func(testing.TB) *sql.DB{"sqlite": testenv.SQLite, "postgres": testenv.Postgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			const backlog = 140 // more than is moved at once
			url, db, handledID := natstest.New(t).URL(), database(t), bus.NewID()
			old := onSQLStore(t, db)
			count := old.counter()
			old.handle(attempts(1), func(ctx context.Context, e event) error {
				if err := bus.Once(ctx, db, increment); err != nil || e.Payload.Text != "dead" {
					return err
				}
				return errBroken
			}, "a")
			old.handleAs("through", bus.ClientOptions{}, new(recorder).record, "a")
			old.start()
			require.NoError(t, old.publisher("a").Publish(old.ctx, note{"k", "handled"}, bus.WithID(handledID), bus.IdempotencyKey("i")))
			old.publish("a", "dead")
			old.flush()
			require.NoError(t, old.Pause(old.ctx, "c"))
			require.NoError(t, bus.Transact(old.ctx, db, func(ctx context.Context, _ *sql.Tx) (err error) {
				for i := range backlog {
					err = errors.Join(err, old.publisher("a").Publish(ctx, note{"k", strconv.Itoa(i)}))
				}
				return errors.Join(err, old.publisher("a").Publish(ctx, note{"k", "delayed"}, bus.After(time.Hour)))
			}))
			old.until("one client has handled all", func() bool {
				all, err := old.Stats(old.ctx)
				return err == nil && all[len(all)-1].Handled == backlog+2
			})
			_, err := natsstore.Open(old.ctx, natstest.Connect(t, url), db, natsstore.Options{})
			require.ErrorContains(t, err, "a process runs sqlstore")
			old.stop()

			moved := processOn(t, url, db, natsstore.Options{})
			processOn(t, url, db, natsstore.Options{}).stop() // finds nothing left to move
			require.NoError(t, moved.publisher("a").Publish(moved.ctx, note{"k", "repeat"}, bus.IdempotencyKey("i")))
			require.NoError(t, moved.publisher("a").Publish(moved.ctx, note{"k", "again"}, bus.WithID(handledID)))
			var r, through recorder
			moved.handle(attempts(1), func(ctx context.Context, e event) error {
				return errors.Join(bus.Once(ctx, db, increment), r.record(ctx, e))
			}, "a")
			moved.handleAs("through", bus.ClientOptions{}, through.record, "a")
			moved.start()
			require.True(t, moved.stats().Paused)
			letters := moved.dead()
			require.Len(t, letters, 1)
			require.Equal(t, []any{errBroken.Error(), 1}, []any{letters[0].Error, letters[0].Attempts})
			require.NoError(t, moved.Resume(moved.ctx, "c"))
			moved.flush()
			_, err = moved.RedriveAll(moved.ctx, "c")
			require.NoError(t, err)
			moved.flush()
			require.Equal(t, append(numbers(backlog), "again", "dead"), r.texts())
			require.Equal(t, 2+backlog, count(), "Once remembers the handled and the dead event")

			_, err = db.ExecContext(moved.ctx, "UPDATE plugbus_relay SET due = 1") // the hour passes
			require.NoError(t, err)
			moved.until("the delayed event has come", func() bool { return len(through.texts()) > 1 })
			require.Equal(t, []string{"again", "delayed"}, through.texts())
		})
	}
}
