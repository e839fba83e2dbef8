package sqlstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
	"github.com/plugbus/plugbus/internal/testenv"
)

// withEvents returns a store without goroutines, in whose partition 0 client 1 has n events of that size.
func withEvents(t *testing.T, n, size int) *store {
	db, err := sqldb.Open(t.Context(), testenv.SQLite(t), sqldb.Options{})
	require.NoError(t, err)
	tx := db.OnPool(t.Context())
	run := func(statement string, args ...any) {
		_, err := tx.Raw(statement, args...)
		require.NoError(t, err)
	}
	run(`WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
		INSERT INTO plugbus_events (`+eventColumns+`) SELECT '', 'a', 0, 0, '', zeroblob(?) FROM n`, n, size)
	run(`INSERT INTO plugbus_queue (client, seq, part, topic) SELECT 1, seq, part, topic FROM plugbus_events`)
	run(`INSERT INTO plugbus_clients (name, max_backlog, at_most_once) VALUES ('c', 1, FALSE)`)
	s := newStore(db, defaultRetention)
	require.NoError(t, db.Write(t.Context(), func(tx sqldb.Session) (err error) {
		s.lease, err = replaceLease(tx, 0)
		return err
	}))
	s.lease.renewedAt = time.Now()
	return s
}

// owning returns the queue of client 1, which owns those partitions and handles every topic.
func owning(t *testing.T, s *store, parts partitions) *queue {
	made, err := s.Queue(driver.Client{Name: "c", Workers: 1})
	require.NoError(t, err)
	q := made.(*queue)
	q.id, q.stored = 1, &client{record: record{revision: 1}}
	q.handlers.Add(&driver.Subscription{Topic: driver.AllTopics})
	q.setOwned(parts)
	return q
}

func TestReplicaPassesAnothersBacklogOnlyOnce(t *testing.T) {
	t.Parallel()
	q := owning(t, withEvents(t, 100, 1), 1<<1)
	batch, err := q.Fetch(t.Context(), dispatch.Request{})
	require.NoError(t, err)
	require.Empty(t, batch.Messages)
	require.EqualValues(t, 100, q.cursor.seq)
}

func TestReadAheadIsABoundedPartOfTheBacklog(t *testing.T) {
	t.Parallel()
	for n, size := range map[int]int{2 * readAheadRows: 1, 40: driver.MaxPayload} {
		q := owning(t, withEvents(t, n, size), 1<<0)
		require.NoError(t, q.dispatcher.ReadAhead(t.Context()))
		read := int(q.cursor.seq)
		require.Positive(t, read)
		require.LessOrEqual(t, read, readAheadRows)
		require.LessOrEqual(t, read*size, readAheadBytes+size)
	}
}

// Such a read may come from a standby that is behind.
func TestEmptyReadThatFailsTheLeaseCheckIsMadeAgain(t *testing.T) {
	t.Parallel()
	s := withEvents(t, 1, 1)
	s.lease.expires++
	q := owning(t, s, 1<<1)
	require.ErrorIs(t, q.dispatcher.ReadAhead(t.Context()), dispatch.ErrClaimLost)
	require.Zero(t, q.cursor.seq)

	s.lease.expires--
	require.NoError(t, q.dispatcher.ReadAhead(t.Context()))
	require.EqualValues(t, 1, q.cursor.seq)
}

// After a restore the stored revision may be lower, and one from before would hide later pauses and replays.
func TestReadThatOutlastsItsLeaseIsDiscarded(t *testing.T) {
	t.Parallel()
	s := withEvents(t, 1, 1)
	q := owning(t, s, 1<<0)
	pool := s.DB.Pool
	pool.SetMaxOpenConns(1)
	conn, err := pool.Conn(t.Context())
	require.NoError(t, err)
	waits := pool.Stats().WaitCount
	fetched := make(chan dispatch.Batch[rowRef])
	go func() {
		batch, _ := q.Fetch(t.Context(), dispatch.Request{})
		fetched <- batch
	}()
	require.Eventually(t, func() bool { return pool.Stats().WaitCount > waits }, time.Minute, time.Millisecond)

	s.mu.Lock()
	s.lease.id++ // these two are what join does
	q.stored.revision = 0
	s.mu.Unlock()
	require.NoError(t, conn.Close())
	batch := <-fetched
	require.Zero(t, q.stored.revision)
	require.Empty(t, batch.Messages)
}
