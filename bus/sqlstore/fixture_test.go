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
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// onFormat1 runs the test on each fixture. Those are dumps of what format 1 wrote, and must never change. Client
// "c" has handled "done" and its "effect", which caused the next three. It has
// buried "dead" after its Once, and is paused with "retrying" after one attempt
// and "queued" behind it. "delayed" is due, and the key "i" is taken. Three times
// were then set so that the date does not matter: due, retry_at and expires_at.
func onFormat1(t *testing.T, test func(*testing.T, *sql.DB)) {
	t.Parallel()
	for name, empty := range map[string]func(testing.TB) *sql.DB{"sqlite": testenv.SQLite, "postgres": testenv.Postgres} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dump, err := os.ReadFile("testdata/format1." + name + ".sql")
			require.NoError(t, err)
			db := empty(t)
			execute(t, db, string(dump))
			test(t, db)
		})
	}
}

func TestFormat1StillOpens(t *testing.T) {
	const id = "019b5a3e-7c00-7a41-9f3b-00000000000"
	onFormat1(t, func(t *testing.T, db *sql.DB) {
		p, count := bootWith(t, db, sqlstore.Options{Retention: 200 * 365 * 24 * time.Hour}), counter(t, db)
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

// A released migration is never run again, so a change to it would reach only new databases.
func TestFirstMigrationNeverChanges(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{"sqlite": "ed1e409316db4438", "postgres": "6070b78cd29db8f9"} {
		script, err := fs.ReadFile(sqlstore.Migrations(), name+"/00001_create.sql")
		require.NoError(t, err)
		sum := sha256.Sum256(bytes.ReplaceAll(script, []byte("\r"), nil))
		require.Equal(t, want, hex.EncodeToString(sum[:8]), "put a change to the schema in a new file")
	}
}
