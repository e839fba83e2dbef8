package bulk_test

import (
	"context"
	"database/sql"
	"errors"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/shop/bulk"
	"github.com/plugbus/plugbus/internal/shop/tables"
	"github.com/plugbus/plugbus/internal/testenv/sqlitetest"
)

var errBroken = errors.New("broken")

// rig is a database with one connection, and a table that refuses the name "bad".
type rig struct {
	t            *testing.T
	db           *sql.DB
	transactions int
}

func withRig(t *testing.T, test func(*testing.T, *rig)) {
	synctest.Test(t, func(t *testing.T) {
		db := sqlitetest.Open(t)
		db.SetMaxOpenConns(1)
		_, err := db.Exec(`CREATE TABLE names (
			name TEXT PRIMARY KEY CHECK (name <> 'bad'),
			statement INTEGER DEFAULT (total_changes()))`) // which rises only between statements
		require.NoError(t, err)
		test(t, &rig{t: t, db: db})
	})
}

// together starts a call for each name while the connection is busy, the first as the leader, and returns their errors.
func (r *rig) together(call func(name string) error, names ...string) map[string]error {
	busy, err := r.db.Conn(r.t.Context())
	require.NoError(r.t, err)
	var calls sync.WaitGroup
	outcomes := make([]error, len(names))
	for i, name := range names {
		calls.Go(func() { outcomes[i] = call(name) })
		synctest.Wait()
	}
	require.NoError(r.t, busy.Close())
	calls.Wait()

	failed := map[string]error{}
	for i, err := range outcomes {
		if err != nil {
			failed[names[i]] = err
		}
	}
	return failed
}

func (r *rig) column(query string) []string {
	all, err := tables.Select(r.t.Context(), r.db, func(s *string) []any { return []any{s} }, query)
	require.NoError(r.t, err)
	return all
}

func (r *rig) names() []string { return r.column("SELECT name FROM names ORDER BY name") }

func (r *rig) transact(ctx context.Context, work bulk.Work) error {
	return bus.Transact(ctx, r.db, func(ctx context.Context, tx *sql.Tx) error {
		r.transactions++
		return work(ctx, tx)
	})
}

func save(name string) bulk.Work {
	return func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO names (name) VALUES ($1)", name)
		return err
	}
}

func TestInsertCountsOnlyNewRows(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		require.NoError(t, r.transact(t.Context(), save("a")))

		added, err := bulk.Insert(t.Context(), r.db, "names (name)", []any{"a"}, []any{"b"}, []any{"b"}, []any{"c"})

		require.NoError(t, err)
		require.EqualValues(t, 2, added)
	})
}

func TestWaitingRowsShareAStatement(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		names := bulk.NewInserter(r.db, "names (name)")

		failed := r.together(func(name string) error { return names.Insert(t.Context(), name) }, "a", "b", "a", "c")

		require.Empty(t, failed)
		require.Equal(t, []string{"a", "b", "c"}, r.names())
		require.Len(t, r.column("SELECT DISTINCT statement FROM names"), 1)
	})
}

func TestBadRowFailsAlone(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		names := bulk.NewInserter(r.db, "names (name)")

		failed := r.together(func(name string) error { return names.Insert(t.Context(), name) }, "a", "bad", "c")

		require.Len(t, failed, 1)
		require.ErrorContains(t, failed["bad"], "CHECK")
		require.Equal(t, []string{"a", "c"}, r.names())
	})
}

func TestWaitingWorkSharesATransactionInTheOrderOfItsKeys(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		shared := bulk.NewTransactor(r.transact, 1)

		failed := r.together(func(name string) error { return shared.Transact(t.Context(), name, save(name)) }, "c", "a", "b")

		require.Empty(t, failed)
		require.Equal(t, 1, r.transactions)
		require.Equal(t, []string{"a", "b", "c"}, r.column("SELECT name FROM names ORDER BY rowid"))
	})
}

func TestBadWorkFailsAlone(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		shared := bulk.NewTransactor(r.transact, 1)

		failed := r.together(func(name string) error { return shared.Transact(t.Context(), name, save(name)) }, "a", "bad", "c")

		require.Len(t, failed, 1)
		require.ErrorContains(t, failed["bad"], "CHECK")
		require.Equal(t, []string{"a", "c"}, r.names())
	})
}

func TestCommitWhoseAnswerIsLostIsNotRepeated(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		loseAnswer := func(ctx context.Context, work bulk.Work) error { return errors.Join(r.transact(ctx, work), errBroken) }
		shared := bulk.NewTransactor(loseAnswer, 1)

		failed := r.together(func(name string) error { return shared.Transact(t.Context(), name, save(name)) }, "a", "b")

		require.ErrorIs(t, failed["a"], errBroken)
		require.ErrorIs(t, failed["b"], errBroken)
		require.Equal(t, 1, r.transactions)
	})
}

func TestLeaderThatGivesUpOrPanicsFailsNoOther(t *testing.T) {
	for how, quit := range map[string]func(context.CancelFunc){
		"gives up": func(cancel context.CancelFunc) { cancel() },
		"panics":   func(context.CancelFunc) { panic(errBroken) },
	} {
		t.Run(how, func(t *testing.T) {
			withRig(t, func(t *testing.T, r *rig) {
				shared := bulk.NewTransactor(r.transact, 1)

				failed := r.together(func(name string) (err error) {
					if name != "leader" {
						return shared.Transact(t.Context(), name, save(name))
					}
					defer func() {
						if recover() != nil {
							err = errBroken
						}
					}()
					ctx, cancel := context.WithCancel(t.Context())
					defer cancel()
					return shared.Transact(ctx, name, func(context.Context, *sql.Tx) error {
						quit(cancel)
						return nil
					})
				}, "leader", "a", "z")

				require.Len(t, failed, 1)
				require.Error(t, failed["leader"])
				require.Equal(t, []string{"a", "z"}, r.names())
			})
		})
	}
}

func TestWorkSeesOnlyItsOwnCallersValues(t *testing.T) {
	withRig(t, func(t *testing.T, r *rig) {
		type caller struct{}
		shared := bulk.NewTransactor(r.transact, 1)
		seen := map[string]any{}

		r.together(func(name string) error {
			return shared.Transact(context.WithValue(t.Context(), caller{}, name), name, func(ctx context.Context, _ *sql.Tx) error {
				seen[name] = ctx.Value(caller{})
				return nil
			})
		}, "a", "b")

		require.Equal(t, map[string]any{"a": "a", "b": "b"}, seen)
	})
}
