package natsstore_test

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/url"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/nats-io/nats.go"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// failover is a database with an older copy of itself, which can take its place.
type failover struct {
	*sql.DB
	older   *sql.DB
	driver  driver.Driver
	address atomic.Pointer[string]
	promote func()
}

func (f *failover) Connect(context.Context) (driver.Conn, error) {
	return f.driver.Open(*f.address.Load())
}
func (f *failover) Driver() driver.Driver { return f.driver }

// onEachFailover runs the test on SQLite and on PostgreSQL. The copy is made after prepare.
func onEachFailover(t *testing.T, prepare func(*testing.T, *sql.DB), test func(*testing.T, *failover)) {
	t.Parallel()
	run := func(t *testing.T, driverName, address, older string, makeCopy func(*sql.DB) error) {
		f := &failover{}
		var err error
		f.older, err = sql.Open(driverName, older)
		require.NoError(t, err)
		f.driver, f.promote = f.older.Driver(), func() { f.address.Store(&older) }
		f.address.Store(&address)
		f.DB = sql.OpenDB(f)
		f.SetMaxIdleConns(0) // so that each use goes to the present address
		t.Cleanup(func() { require.NoError(t, errors.Join(f.Close(), f.older.Close())) })
		prepare(t, f.DB)
		require.NoError(t, makeCopy(f.DB))
		test(t, f)
	}
	t.Run("sqlite", func(t *testing.T) {
		t.Parallel()
		const settings = "?_pragma=busy_timeout(10000)&_pragma=synchronous(OFF)&_txlock=immediate"
		live, older := filepath.Join(t.TempDir(), "live.db"), filepath.Join(t.TempDir(), "older.db")
		run(t, "sqlite", live+settings, older+settings, func(db *sql.DB) error {
			_, err := db.Exec(`VACUUM INTO ?`, older)
			return err
		})
	})
	t.Run("postgres", func(t *testing.T) {
		t.Parallel()
		live, older := testenv.PostgresURL(t), testenv.PostgresURL(t)
		name := func(address string) string {
			parsed, err := url.Parse(address)
			require.NoError(t, err)
			return parsed.Path[1:]
		}
		run(t, "pgx", live, older, func(*sql.DB) error {
			admin := testenv.Postgres(t)
			_, dropping := admin.Exec(`DROP DATABASE ` + name(older))
			_, copying := admin.Exec(`CREATE DATABASE ` + name(older) + ` TEMPLATE ` + name(live))
			return errors.Join(dropping, copying)
		})
	})
}

func TestTheRelayRemovesNoRowThatReusesAnIDAfterAFailover(t *testing.T) {
	makeTables := func(t *testing.T, db *sql.DB) { onSQLStore(t, db).stop() }
	onEachFailover(t, makeTables, func(t *testing.T, db *failover) {
		url := natstest.New(t).URL()
		fillOutbox := func(db *sql.DB, texts ...string) {
			p := processOn(t, url, db, natsstore.Options{Partitions: 1})
			p.disconnect()
			p.publish("a", texts...)
			p.stop()
		}
		fillOutbox(db.DB, "before", "damaged")
		_, err := db.Exec(`UPDATE plugbus_relay SET envelope = $1 WHERE id = 2`, []byte{1})
		require.NoError(t, err)
		fillOutbox(db.older, "after", "after too")

		p := processOn(t, url, db.DB, natsstore.Options{})
		p.cable.before(`"text":"before"`, db.promote)
		r := p.listen("a")
		p.until("the last has come", func() bool { return slices.Contains(r.texts(), "after too") })
		require.Subset(t, r.texts(), []string{"before", "after", "after too"})
	})
}

func TestTheMoveRemovesNoRowThatReusesANumberAfterAFailover(t *testing.T) {
	queue := func(t *testing.T, db *sql.DB, texts ...string) {
		p := onSQLStore(t, db)
		p.listen("a")
		require.NoError(t, p.Pause(p.ctx, "c"))
		p.publish("a", texts...)
		p.until("they are queued", func() bool {
			var n int
			return db.QueryRow(`SELECT count(*) FROM plugbus_queue`).Scan(&n) == nil && n == len(texts)
		})
		p.stop()
	}
	onEachFailover(t, func(t *testing.T, db *sql.DB) { queue(t, db) }, func(t *testing.T, db *failover) {
		queue(t, db.DB, "before")
		queue(t, db.older, "after", "dead")
		_, err := db.older.Exec(`INSERT INTO plugbus_dead (client, seq, topic, attempts, died_at, error, stack) SELECT client, seq, topic, 1, 0, $1, $1 FROM plugbus_queue WHERE seq = 2`, []byte("x"))
		require.NoError(t, err)
		_, err = db.older.Exec(`DELETE FROM plugbus_queue WHERE seq = 2`)
		require.NoError(t, err)

		url, way := natstest.New(t).URL(), &cable{}
		way.before(`"text":"before"`, db.promote)
		_, err = natsstore.Open(t.Context(), natstest.Connect(t, url, nats.SetCustomDialer(way)), db.DB, natsstore.Options{Partitions: 1})
		require.NoError(t, err)
		p := newProcess(t, url, natsstore.Options{})
		r := p.listen("a")
		require.NoError(t, p.Resume(p.ctx, "c"))
		p.flush()
		require.Equal(t, []string{"before", "after"}, r.texts())
		require.Len(t, p.dead(), 1)
	})
}
