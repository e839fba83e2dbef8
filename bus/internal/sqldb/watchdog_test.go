package sqldb

import (
	"bytes"
	"context"
	"net"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/testenv"
)

// transferTime is longer than it takes to find a silent connection.
const transferTime = answerTimeout + 5*watchEvery

// slowLink takes transferTime for a write that says "upload", or for the 50 KB that follow one that says "download".
type slowLink struct {
	net.Conn
	downloading atomic.Bool
}

func (l *slowLink) Write(message []byte) (int, error) {
	l.downloading.Store(bytes.Contains(message, []byte("download")))
	if bytes.Contains(message, []byte("upload")) {
		time.Sleep(transferTime)
	}
	return l.Conn.Write(message)
}

func (l *slowLink) Read(into []byte) (int, error) {
	if l.downloading.Load() {
		time.Sleep(transferTime / 50)
		into = into[:min(len(into), 1000)]
	}
	return l.Conn.Read(into)
}

// The server shows no statement while it receives one, or once its answer is in the network's buffers.
func TestASlowTransferIsNotTakenForSilence(t *testing.T) {
	t.Parallel()
	config, err := pgx.ParseConfig(testenv.PostgresURL(t))
	require.NoError(t, err)
	config.DialFunc = func(ctx context.Context, network, address string) (net.Conn, error) {
		conn, err := new(net.Dialer).DialContext(ctx, network, address)
		return &slowLink{Conn: conn}, err
	}
	pool := stdlib.OpenDB(*config)
	defer pool.Close()
	db, err := Open(t.Context(), pool, Options{})
	require.NoError(t, err)
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	defer running.Wait()
	defer cancel()
	running.Go(func() { db.WatchConnections(ctx) })

	var transfers sync.WaitGroup
	transfers.Go(func() {
		assert.NoError(t, db.Write(ctx, func(tx Session) error {
			return tx.Insert("InsertRelay", Values{{0, "upload", make([]byte, 512<<10)}})
		}), "upload")
	})
	transfers.Go(func() {
		assert.NoError(t, db.Read(ctx, func(tx Session) error {
			skip := func(driver.Rows) error { return ErrSkipRest }
			return tx.query(skip, `SELECT rpad($1, 1000) FROM generate_series(1, 50)`, []any{"download"})
		}), "download")
	})
	transfers.Wait()
}
