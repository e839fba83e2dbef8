package sqlstore

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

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
	s.lease, err = replaceLease(tx, 0)
	require.NoError(t, err)
	s.lease.renewedAt = time.Now()
	return s
}

func TestReplicaPassesAnothersBacklogOnlyOnce(t *testing.T) {
	t.Parallel()
	q := withEvents(t, 100, 1).Queue(driver.Client{Name: "c"}).(*queue)
	q.id, q.stored, q.owned = 1, &client{record: record{revision: 1}}, 1<<1
	got, err := q.read(t.Context(), new(readBatch))
	require.NoError(t, err)
	require.Zero(t, got)
	require.EqualValues(t, 100, q.readTo)
}

func TestWindowHoldsABoundedPartOfTheBacklog(t *testing.T) {
	t.Parallel()
	for n, size := range map[int]int{2 * windowItems: 1, 40: driver.MaxPayload} {
		s := withEvents(t, n, size)
		q := s.Queue(driver.Client{Name: "c"}).(*queue)
		q.id, q.stored = 1, &client{}
		q.own(1 << 0)
		for limit := readBatch; q.wantsRead(); {
			_, err := q.read(t.Context(), &limit)
			require.NoError(t, err)
		}
		require.NotEmpty(t, q.window.items)
		require.LessOrEqual(t, len(q.window.items), windowItems)
		require.LessOrEqual(t, q.window.bytes, windowBytes+size)
	}
}

func TestRecentStopsAtItsBoundInBytes(t *testing.T) {
	t.Parallel()
	const fit = recentBytes / driver.MaxPayload
	events, err := withEvents(t, fit+3, driver.MaxPayload).Recent(t.Context(), 5000)
	require.NoError(t, err)
	require.Len(t, events, fit+1)
}

// Such a read may come from a standby that is behind.
func TestEmptyReadThatTheLeaseDoesNotVouchForIsMadeAgain(t *testing.T) {
	t.Parallel()
	s := withEvents(t, 1, 1)
	s.lease.expires++
	q := s.Queue(driver.Client{Name: "c"}).(*queue)
	q.id, q.stored, q.owned, q.readTo = 1, &client{}, ^partitions(0), 1
	_, err := q.read(t.Context(), new(readBatch))
	require.ErrorIs(t, err, errClaimLost)
	require.True(t, q.unread)
}
