package sqlstore_test

import (
	"context"
	"database/sql"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// runInGroups queues ten events, and waits until a client "c" has given each one attempt in a shared transaction.
func (p *process) runInGroups(db *sql.DB, handle func(context.Context, *sql.Tx, event) error) {
	p.Helper()
	c, err := p.NewClient("c", tries(1))
	require.NoError(p, err)
	_, err = bus.SubscribeTx(p.ctx, c, db, topic("a"), handle)
	require.NoError(p, err)
	p.publish("a", upTo(10)...)
	p.start().flush()
}

func TestAnIgnoredErrorThatRollsSQLiteBackAppliesNoOtherEventTwice(t *testing.T) {
	t.Parallel()
	db := testenv.SQLite(t)
	p, count := boot(t, db), counter(t, db)

	p.runInGroups(db, func(ctx context.Context, tx *sql.Tx, e event) error {
		if e.Payload.Text != "5" {
			return increment(ctx, tx)
		}
		// A write that is interrupted by its deadline has the same effect.
		_, _ = tx.ExecContext(ctx, "INSERT OR ROLLBACK INTO counter (rowid, n) SELECT rowid, n FROM counter")
		return nil
	})

	require.Equal(t, 9, count())
	require.Equal(t, 1, p.stats("c").Dead)
}

func TestAConnectionThatIsKilledInAGroupCostsNoAttempt(t *testing.T) {
	t.Parallel()
	for when, trigger := range map[string]string{"in a handler": "INITIALLY IMMEDIATE", "in the commit": "INITIALLY DEFERRED"} {
		t.Run(when, func(t *testing.T) {
			t.Parallel()
			db := testenv.Postgres(t)
			p, count := boot(t, db), counter(t, db)
			execute(t, db, "CREATE SEQUENCE updates",
				`CREATE FUNCTION kill() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
					IF nextval('updates') = 5 THEN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(60); END IF;
					RETURN NULL;
				END $$`,
				"CREATE CONSTRAINT TRIGGER kill AFTER UPDATE ON counter "+trigger+" FOR EACH ROW EXECUTE FUNCTION kill()")

			p.runInGroups(db, func(ctx context.Context, tx *sql.Tx, _ event) error { return increment(ctx, tx) })

			require.True(t, p.logged("attempt not recorded"))
			require.Equal(t, 10, count())
			require.Zero(t, p.stats("c").Dead)
		})
	}
}

func TestAGroupWhoseConnectionGoesSilentDoesNotKeepItsMarksLocked(t *testing.T) {
	t.Parallel()
	url := testenv.PostgresURL(t)
	proxy := testenv.NewProxy(t, url)
	db, count := testenv.OpenPostgres(t, proxy.URL), counter(t, testenv.OpenPostgres(t, url))
	var transactions []*sql.Tx
	silence := sync.OnceFunc(proxy.Silence)

	boot(t, db).runInGroups(db, func(ctx context.Context, tx *sql.Tx, _ event) error {
		if slices.Contains(transactions, tx) {
			silence()
		}
		transactions = append(transactions, tx)
		return increment(ctx, tx)
	})

	require.Equal(t, 10, count())
}
