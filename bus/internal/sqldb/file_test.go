package sqldb

import (
	"os"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

func TestAFileThatIsReplacedDuringTheWaitForAConnectionTakesNoWrite(t *testing.T) {
	t.Parallel()
	pool := testenv.SQLite(t)
	pool.SetMaxOpenConns(1)
	db, err := Open(t.Context(), pool, Options{})
	require.NoError(t, err)
	held, err := pool.Conn(t.Context())
	require.NoError(t, err)

	written := make(chan error)
	go func() { written <- db.Write(t.Context(), func(Session) error { return nil }) }()
	require.Eventually(t, func() bool { return pool.Stats().WaitCount > 0 }, time.Minute, time.Millisecond)
	path := db.file.Load().path
	require.NoError(t, os.WriteFile(path+".new", nil, 0o600))
	require.NoError(t, os.Rename(path+".new", path))
	require.NoError(t, held.Close())

	require.ErrorIs(t, <-written, errFileReplaced)
}

func TestManyCallersReopenAReplacedFile(t *testing.T) {
	t.Parallel()
	swapped := testenv.SQLiteSwapped(t)
	db, err := Open(t.Context(), swapped.DB, Options{})
	require.NoError(t, err)
	swapped.Backup()()
	held, err := swapped.Conn(t.Context())
	require.NoError(t, err)

	const callers = 8
	var writes sync.WaitGroup
	var opened atomic.Bool
	for range callers {
		writes.Go(func() {
			for tries := 0; tries < 10 && !opened.Load(); tries++ { // each gives up after a second
				if db.Write(t.Context(), func(Session) error { return nil }) == nil {
					opened.Store(true)
				}
			}
		})
	}
	require.Eventually(t, func() bool { return swapped.Stats().WaitCount > 0 }, time.Minute, time.Millisecond)
	time.Sleep(50 * time.Millisecond) // time for the others to queue for the connection too
	require.NoError(t, held.Close())
	writes.Wait()
	require.True(t, opened.Load())
	require.Less(t, swapped.Stats().WaitCount, int64(10*callers), "they do not pass connections to each other")
}
