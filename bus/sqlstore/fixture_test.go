package sqlstore_test

import (
	"bytes"
	"context"
	"crypto/sha256"
	"database/sql"
	"encoding/hex"
	"fmt"
	"io/fs"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/conformance"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// dialect is a kind of database that has fixtures.
type dialect struct {
	name  string
	empty func(testing.TB) *sql.DB
	dump  func(testing.TB, *sql.DB) string
	skip  string // makes the next event's seq begin a new block of the index
}

func onDialects(t *testing.T, test func(*testing.T, dialect)) {
	t.Parallel()
	for _, d := range []dialect{
		{"sqlite", testenv.SQLite, testenv.DumpSQLite, "UPDATE sqlite_sequence SET seq = 2000 WHERE name = 'plugbus_events'"},
		{"postgres", testenv.Postgres, testenv.DumpPostgres, "SELECT setval('plugbus_events_seq_seq', 2000)"},
	} {
		t.Run(d.name, func(t *testing.T) {
			t.Parallel()
			test(t, d)
		})
	}
}

func (d dialect) fixture(t *testing.T, format int) string {
	dump, err := os.ReadFile(fmt.Sprintf("testdata/format%d.%s.sql", format, d.name))
	require.NoError(t, err)
	return string(dump)
}

func (d dialect) load(t *testing.T, dump string) *sql.DB {
	db := d.empty(t)
	execute(t, db, dump)
	return db
}

func keepingAll(db *sql.DB) conformance.Backend {
	return conformance.Backend{DB: db, Open: func(t *testing.T) bus.Store {
		store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{Retention: conformance.Forever})
		require.NoError(t, err)
		return store
	}}
}

// onFormat1 runs the test on each fixture. Those are dumps of what format 1 wrote, and must never change. Client
// "c" has handled "done" and its "effect", which caused the next three. It has
// buried "dead" after its Once, and is paused with "retrying" after one attempt
// and "queued" behind it. "delayed" is due, and the key "i" is taken. Three times
// were then set so that the date does not matter: due, retry_at and expires_at.
func onFormat1(t *testing.T, test func(*testing.T, *sql.DB)) {
	onDialects(t, func(t *testing.T, d dialect) { test(t, d.load(t, d.fixture(t, 1))) })
}

func TestFormat1StillOpens(t *testing.T) {
	const id = "019b5a3e-7c00-7a41-9f3b-00000000000"
	onFormat1(t, func(t *testing.T, db *sql.DB) {
		p, count := bootWith(t, db, sqlstore.Options{Retention: conformance.Forever}), counter(t, db)
		var got list
		p.handle("c", bus.ClientOptions{}, func(ctx context.Context, e event) error {
			got.add(fmt.Sprintf("%s %s %s attempt %d %s", e.Source, e.Key, e.Payload.Text, e.Attempt, e.Header("h")))
			if e.Payload.Text == "retrying" {
				assert.Equal(t, []string{id + "2", id + "1"}, []string{e.Cause.String(), e.Flow.String()})
				assert.Equal(t, 2026, e.PublishedAt.UTC().Year())
			}
			return bus.Once(ctx, db, increment)
		}, "a").start()
		require.True(t, p.stats("c").Paused)
		letters, err := p.DeadLetters(p.ctx, "c", bus.Page{})
		require.NoError(t, err)
		require.Len(t, letters, 1)
		require.Equal(t, []any{id + "3", "broken", 1}, []any{letters[0].ID.String(), letters[0].Error, letters[0].Attempts})

		require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k", "repeat"}, bus.IdempotencyKey("i")))
		require.NoError(t, p.Resume(p.ctx, "c"))
		p.flush()
		require.Equal(t, []string{"source k retrying attempt 2 v", "source k queued attempt 1 ", "source k delayed attempt 1 "}, got.all())
		require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
		p.flush()
		require.Equal(t, []string{"source k done attempt 1 ", "source k effect attempt 1 ", "source k dead attempt 1 "}, got.all()[3:6])
		require.Equal(t, 3, count(), "the marks of Once were read")
	})
}

// The fixtures are dumps of what conformance.WriteFormat2 left, and must never change.
func TestFormat2StillOpens(t *testing.T) {
	onDialects(t, func(t *testing.T, d dialect) {
		conformance.CheckFormat2(t, func(t *testing.T) conformance.Backend { return keepingAll(d.load(t, d.fixture(t, 2))) })
	})
}

// This is how a fixture is made. For a new format, add its states to the story, and run
//
//	PLUGBUS_FIXTURE=$PWD/bus/sqlstore/testdata/format3 go test ./bus/sqlstore -run TestWriteFixture
func TestWriteFixture(t *testing.T) {
	prefix := os.Getenv("PLUGBUS_FIXTURE")
	if prefix == "" {
		t.Skip("PLUGBUS_FIXTURE names no file to write")
	}
	onDialects(t, func(t *testing.T, d dialect) {
		var original func(dump string) conformance.Original
		original = func(dump string) conformance.Original {
			db := d.load(t, dump)
			return conformance.Original{
				Backend: keepingAll(db),
				Copy:    func() conformance.Original { return original(d.dump(t, db)) },
				Index: func(publish func()) {
					execute(t, db, d.skip) // a block of real events would make the dump ten times as large
					publish()
					until(t, "the block is indexed", func() bool { return number(t, db, "SELECT count(*) FROM plugbus_tags") > 0 })
				},
			}
		}
		written := conformance.WriteFormat2(t, original(d.fixture(t, 1)))
		require.NoError(t, os.WriteFile(prefix+"."+d.name+".sql", []byte(d.dump(t, written.DB)), 0o644))
	})
}

// A released migration is never run again, so a change to it would reach only new databases.
func TestReleasedMigrationsNeverChange(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{
		"sqlite/00001_create.sql":   "ed1e409316db4438",
		"postgres/00001_create.sql": "6070b78cd29db8f9",
		"sqlite/00002_extend.sql":   "c27de6ca32fdadc8",
		"postgres/00002_extend.sql": "bda7bdcd91a1636d",
	} {
		script, err := fs.ReadFile(sqlstore.Migrations(), name)
		require.NoError(t, err)
		sum := sha256.Sum256(bytes.ReplaceAll(script, []byte("\r"), nil))
		require.Equal(t, want, hex.EncodeToString(sum[:8]), "%s has changed; put a change to the schema in a new file", name)
	}
}
