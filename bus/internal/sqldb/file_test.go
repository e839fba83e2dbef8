package sqldb

import (
	"os"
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
