package testenv

import (
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const standbyPatience = time.Minute

// Pair is a PostgreSQL server and a standby that streams from it, asynchronously.
type Pair struct {
	Primary, Standby *Cluster
	t                testing.TB
}

// PostgresPair starts a pair for this test alone.
func PostgresPair(t testing.TB) *Pair {
	t.Helper()
	primary := PostgresCluster(t)
	standby, err := startCluster(true, "pg_basebackup", "--dbname", primary.URL(), "--pgdata=data", "--write-recovery-conf", "--checkpoint=fast", "--no-sync")
	return &Pair{Primary: primary, Standby: untilTestEnds(t, standby, err), t: t}
}

// URL returns an address, for the driver "pgx", that reaches whichever server can write.
func (p *Pair) URL() string {
	return fmt.Sprintf("postgres://postgres@127.0.0.1:%d,127.0.0.1:%d/postgres?sslmode=disable&target_session_attrs=read-write", p.Primary.port, p.Standby.port)
}

// CatchUp waits until the standby has all that the primary has committed so far.
func (p *Pair) CatchUp() {
	p.t.Helper()
	var position string
	require.NoError(p.t, OpenPostgres(p.t, p.Primary.URL()).QueryRow(`SELECT pg_current_wal_flush_lsn()::text`).Scan(&position))
	p.awaitOnStandby(`SELECT pg_last_wal_replay_lsn() >= $1::text::pg_lsn`, position)
}

// FallBehind lets the standby catch up, and then keeps all later commits from it.
func (p *Pair) FallBehind() {
	p.t.Helper()
	p.CatchUp()
	require.NoError(p.t, p.Standby.exec(`ALTER SYSTEM SET primary_conninfo = ''`))
	require.NoError(p.t, p.Standby.exec(`SELECT pg_reload_conf()`))
	p.awaitOnStandby(`SELECT NOT EXISTS (SELECT 1 FROM pg_stat_wal_receiver)`)
}

// FailOver crashes the primary, and promotes the standby.
func (p *Pair) FailOver() {
	p.t.Helper()
	require.NoError(p.t, p.Primary.Crash())
	require.NoError(p.t, p.Standby.run("pg_ctl", "promote"))
}

func (p *Pair) awaitOnStandby(condition string, args ...any) {
	p.t.Helper()
	standby := OpenPostgres(p.t, p.Standby.URL())
	require.Eventually(p.t, func() (holds bool) {
		return standby.QueryRow(condition, args...).Scan(&holds) == nil && holds
	}, standbyPatience, 10*time.Millisecond, condition)
}
