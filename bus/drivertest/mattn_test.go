package drivertest

import (
	"context"
	"database/sql"
	"path/filepath"
	"testing"
	"time"

	_ "github.com/mattn/go-sqlite3" // the driver "sqlite3"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/conformance"
)

// The settings that docs/reference/sql.md gives for each driver.
const (
	forMattn   = "?_busy_timeout=5000&_journal_mode=WAL&_synchronous=FULL&_txlock=immediate"
	forModernc = "?_pragma=busy_timeout(5000)&_pragma=journal_mode(WAL)&_pragma=synchronous(FULL)&_txlock=immediate"
)

func openMattn(t *testing.T, settings string) *sql.DB {
	db, err := sql.Open("sqlite3", filepath.Join(t.TempDir(), "test.db")+settings)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, db.Close()) })
	db.SetMaxOpenConns(1)
	return db
}

func TestMattnConforms(t *testing.T) {
	t.Parallel()
	conformance.Run(t, conformance.Subject{Durable: true, New: func(t *testing.T) conformance.Backend {
		db := openMattn(t, forMattn)
		return conformance.Backend{DB: db, Open: func(t *testing.T) bus.Store { return storeOn(t, db) }}
	}})
}

func TestMattnWithTheOtherDriversSettingsIsWarnedOf(t *testing.T) {
	t.Parallel()
	ignore := func(context.Context, bus.Event[string]) error { return nil }
	require.Contains(t, start(t, storeOn(t, openMattn(t, forModernc)), ignore).log.String(), forMattn)
	require.Empty(t, start(t, storeOn(t, openMattn(t, forMattn)), ignore).log.String())
}

func TestMattnsFullDiskCostsNoAttempt(t *testing.T) {
	t.Parallel()
	db := openMattn(t, forMattn)
	r := start(t, storeOn(t, db), func(ctx context.Context, _ bus.Event[string]) error {
		return bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) error {
			_, err := tx.ExecContext(ctx, `INSERT INTO files VALUES (zeroblob(10000000))`)
			return err
		})
	})
	_, err := db.Exec(`CREATE TABLE files (content BLOB); PRAGMA max_page_count = 1000`)
	require.NoError(t, err)
	require.NoError(t, r.publisher.Publish(r.ctx, "x"))
	require.Eventually(t, func() bool { return r.log.Count("disk is full") > 0 }, patience, 10*time.Millisecond)

	_, err = db.Exec(`PRAGMA max_page_count = 1000000`)
	require.NoError(t, err)
	require.NoError(t, r.Flush(r.ctx))
	var files int
	require.NoError(t, db.QueryRow(`SELECT count(*) FROM files`).Scan(&files))
	require.Equal(t, 1, files)
}
