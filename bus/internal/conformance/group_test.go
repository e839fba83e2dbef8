//go:build unix

package conformance_test

import (
	"context"
	"database/sql"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// withGroups makes the children subscribe that way, and returns the database that they write to.
func (s *supervisor) withGroups(groups grouping) *sql.DB {
	s.groups = groups
	db := s.database()
	db.SetMaxIdleConns(0) // the tests share one PostgreSQL server
	_, err := db.ExecContext(s.ctx, "CREATE TABLE applied (module TEXT NOT NULL, name TEXT NOT NULL)")
	require.NoError(s, err)
	return db
}

// requireApplied checks that the module has written exactly one row for each job.
func (s *supervisor) requireApplied(db *sql.DB, module string, jobs []job) {
	s.Helper()
	rows, err := db.QueryContext(s.ctx, "SELECT name FROM applied WHERE module = $1", module)
	require.NoError(s, err)
	defer rows.Close()
	var want, got []string
	for rows.Next() {
		var name string
		require.NoError(s, rows.Scan(&name))
		got = append(got, name)
	}
	require.NoError(s, rows.Err())
	for _, j := range jobs {
		want = append(want, j.Name)
	}
	require.ElementsMatch(s, want, got, "the rows of %s", module)
}

func numberedJobs(n int) (all []job) {
	for i := range n {
		all = append(all, job{Name: strconv.Itoa(i), Key: []string{"k", "other", "third"}[i%3]})
	}
	return all
}

func TestAKillInTheMiddleOfAGroupAppliesEachEventOnce(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		groups grouping
		killAt string
	}{
		"InASharedTransaction": {inTransactions, wrote("24")},
		"InABatchsTransaction": {inBatches, wrote("24")},
		"BeforeABatchsOutcome": {inBatches, committed("24")},
	} {
		t.Run(name, func(t *testing.T) {
			on(t, allStores, func(s *supervisor) {
				db, all := s.withGroups(c.groups), numberedJobs(36)
				require.EqualError(s, s.start(settings{Publish: all, KillAt: c.killAt}).Wait(), "signal: killed")
				require.Zero(s, s.restartUntilDone())
				for _, module := range modules {
					s.requireApplied(db, module, all)
					s.requireDead(module)
				}
			})
		})
	}
}

func TestOnlyTheEventThatCrashesAGroupBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	for _, groups := range []grouping{inTransactions, inBatches} {
		t.Run(string(groups), func(t *testing.T) {
			on(t, allStores, func(s *supervisor) {
				db, good := s.withGroups(groups), numberedJobs(24)
				require.Equal(s, 3, s.restartUntilDone(slices.Insert(slices.Clone(good), 13, badJob)...))
				s.requireDead("billing", "bad")
				s.requireDead("mail")
				for _, module := range modules {
					s.requireApplied(db, module, good)
				}
			})
		})
	}
}

func TestReplicasWhoseGroupsLockRowsInOppositeOrdersApplyEachEventOnce(t *testing.T) {
	on(t, []storeKind{postgres}, func(s *supervisor) {
		db := s.withGroups(inTransactions)
		_, err := db.ExecContext(s.ctx, "CREATE TABLE accounts AS SELECT id, 0 AS n FROM generate_series(0, 1) id")
		require.NoError(s, err)
		first, publisher := s.startReplica(0)
		s.startReplica(1)

		// The second replica gets its partitions in the middle of the first one's groups.
		var all []job
		for s.output.Count("none has spent an attempt") == 0 {
			require.NoError(s, bus.Transact(s.ctx, db, func(ctx context.Context, _ *sql.Tx) error {
				for range 24 {
					name := strconv.Itoa(len(all))
					all = append(all, job{Name: name, Key: name})
					require.NoError(s, publisher.Publish(ctx, all[len(all)-1]))
				}
				return nil
			}))
			require.NoError(s, first.Flush(s.ctx))
		}

		s.requireApplied(db, "billing", all)
		s.requireDead("billing")
		var sum int
		require.NoError(s, db.QueryRowContext(s.ctx, "SELECT sum(n) FROM accounts").Scan(&sum))
		require.Equal(s, len(all), sum)
	})
}

// startReplica runs billing in the test's process. Each of its transactions begins with the given account, and then takes both in turn.
func (s *supervisor) startReplica(firstAccount int) (*bus.Bus, *bus.Publisher[job]) {
	db := s.database()
	b, _, err := s.store.openOn(s.ctx, db, &s.output)
	require.NoError(s, err)
	s.Cleanup(func() { require.NoError(s, b.Stop(s.ctx)) })
	client, err := b.NewClient("billing", bus.ClientOptions{Retry: bus.Retry{Attempts: 1}})
	require.NoError(s, err)
	var current *sql.Tx
	var account int
	_, err = bus.SubscribeTx(s.ctx, client, db, jobs, func(ctx context.Context, tx *sql.Tx, e bus.Event[job]) error {
		account = 1 - account
		if tx != current {
			current, account = tx, firstAccount
		}
		if _, err := tx.ExecContext(ctx, "UPDATE accounts SET n = n + 1 WHERE id = $1", account); err != nil {
			return err
		}
		time.Sleep(20 * time.Millisecond) // time for the other replica to lock the other account
		return apply(ctx, tx, "billing", e.Payload.Name)
	})
	require.NoError(s, err)
	publisher, err := bus.NewPublisher(client, jobs)
	require.NoError(s, err)
	require.NoError(s, b.Start(s.ctx))
	return b, publisher
}
