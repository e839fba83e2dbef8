package natsstore_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// An error's text may name a person, so no copy of it may stay for ever.

// recordHasError reports whether the record of client "c" has the text of errBroken.
func (p *process) recordHasError() bool {
	p.Helper()
	stream, err := p.js.Stream(p.ctx, clientsStream)
	require.NoError(p, err)
	m, err := stream.GetLastMsgForSubject(p.ctx, "plugbus.client.c")
	require.NoError(p, err)
	return strings.Contains(string(m.Data), errBroken.Error())
}

func TestTheErrorOfAnEventThatWaitedWhenItsSubscriptionEndedIsPruned(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1, Retention: time.Millisecond})
	subscription, err := bus.Subscribe(p.ctx, p.client("c", bus.ClientOptions{}), topic("a"), waitAnHour)
	require.NoError(t, err)
	p.start()
	p.publish("a", "x")
	p.until("it waits", p.recordHasError)

	require.NoError(t, subscription.Unsubscribe(p.ctx))
	p.until("the error is gone", func() bool { return !p.recordHasError() })
	p.stop()
	require.False(t, p.recordHasError(), "the partition's owner does not store it again")
}

func TestTheErrorOfAnEventThatWaitedAtAForgottenModuleIsPruned(t *testing.T) {
	t.Parallel()
	url, options := natstest.New(t).URL(), natsstore.Options{Partitions: 1, Retention: time.Millisecond}
	p := newProcess(t, url, options)
	p.handle(bus.ClientOptions{}, waitAnHour, "a")
	p.start()
	p.publish("a", "x")
	p.until("it waits", p.recordHasError)
	p.stop()

	p = newProcess(t, url, options)
	p.start()
	_, err := p.Forget(p.ctx, "c")
	require.NoError(t, err)
	p.until("the error is gone", func() bool { return !p.recordHasError() })
}

func TestPruningKeepsTheErrorOfAnEventThatStillWaits(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1, Retention: time.Millisecond})
	p.handle(bus.ClientOptions{}, waitAnHour, "a")
	p.start()
	p.publish("unread", "pruned")
	p.publish("a", "x")
	p.until("it waits", p.recordHasError)
	p.until("it is the stream's first", func() bool { return p.stream().CachedInfo().State.Msgs == 1 })

	_, err := p.db.ExecContext(p.ctx, `INSERT INTO plugbus_keys (hash, expires_at) VALUES (x'00', 0)`)
	require.NoError(t, err)
	p.until("a round of pruning has ended", func() bool { return p.rowsIn("plugbus_keys") == 0 })
	p.stop()
	require.True(t, p.recordHasError())
}

func TestTheDatabasesCopyOfARecordHasNoError(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	p.handle(bus.ClientOptions{}, waitAnHour, "a")
	p.start()
	p.publish("a", "x")
	p.until("it waits", p.recordHasError)
	p.stop()

	require.Equal(t, 1, p.rowsIn(`plugbus_records WHERE record LIKE '%"retry"%'`))
	require.Zero(t, p.rowsIn(`plugbus_records WHERE record LIKE '%`+errBroken.Error()+`%'`))
	require.True(t, p.recordHasError())
}

func TestAMoveFromSQLStoreLeavesNoErrorsAndNoIndexBehind(t *testing.T) {
	t.Parallel()
	db := testenv.SQLite(t)
	old := onSQLStore(t, db)
	old.handle(bus.ClientOptions{}, waitAnHour, "a")
	old.start()
	old.publish("a", "x")
	old.until("it waits", func() bool { return len(old.waiting()) == 1 })
	old.stop()
	_, err := db.ExecContext(old.ctx, `INSERT INTO plugbus_tags (kind, first_seq, tags) VALUES (2, 0, x'01020304')`)
	require.NoError(t, err)

	moved := processOn(t, natstest.New(t).URL(), db, natsstore.Options{})
	require.Equal(t, []int{0, 0}, []int{moved.rowsIn("plugbus_failures"), moved.rowsIn("plugbus_tags")})
}

// rowsIn takes a table, and perhaps a condition.
func (p *process) rowsIn(table string) (n int) {
	p.Helper()
	require.NoError(p, p.db.QueryRowContext(p.ctx, "SELECT count(*) FROM "+table).Scan(&n))
	return n
}
