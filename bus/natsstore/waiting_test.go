package natsstore_test

import (
	"context"
	"database/sql"
	"encoding/json"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

func waitAnHour(context.Context, event) error { return bus.RetryAfter(time.Hour, errBroken) }

func (p *process) waiting() []bus.WaitingEvent {
	p.Helper()
	events, err := p.WaitingEvents(p.ctx, "c", bus.Page{})
	require.NoError(p, err)
	return events
}

func TestAnEventStopsWaitingWhenItsSubscriptionEnds(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{})
	c := p.client("c", bus.ClientOptions{})
	subscription, err := bus.Subscribe(p.ctx, c, topic("a"), waitAnHour)
	require.NoError(t, err)
	p.start()
	p.publish("a", "x")
	p.until("it waits", func() bool { return len(p.waiting()) == 1 })

	require.NoError(t, subscription.Unsubscribe(p.ctx))
	require.Empty(t, p.waiting())
	_, err = bus.Subscribe(p.ctx, c, topic("a"), waitAnHour)
	require.NoError(t, err)
	require.Empty(t, p.waiting(), "a new subscription does not bring it back")
	require.Zero(t, p.stats().Waiting)
}

func TestManyPartitionsKeepLessOfEachError(t *testing.T) {
	t.Parallel()
	p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 128})
	p.handle(bus.ClientOptions{}, func(context.Context, event) error {
		return bus.RetryAfter(time.Hour, errors.New(strings.Repeat("€", 1000)))
	}, "a")
	p.start()
	p.publish("a", "x")
	p.until("it waits", func() bool { return len(p.waiting()) == 1 })
	require.Equal(t, strings.Repeat("€", 512/len("€")), p.waiting()[0].Error)
}

func TestAnEventStillWaitsAfterTheFirstReleaseHasRewrittenTheRecord(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	first := newProcess(t, url, natsstore.Options{})
	first.handle(bus.ClientOptions{}, waitAnHour, "a")
	first.start()
	first.publish("a", "waits", "behind")
	first.until("it waits", func() bool { return len(first.waiting()) == 1 })
	want := first.waiting()
	first.stop()

	p := newProcess(t, url, natsstore.Options{})
	p.rewriteAsTheFirstRelease()
	r := p.listen("a")
	want[0].Error = ""
	require.Equal(t, want, p.waiting())
	found, err := p.RetryNow(p.ctx, "c", want[0].ID)
	require.NoError(t, err)
	require.Equal(t, 1, found)
	p.flush()
	require.Equal(t, []string{"waits", "behind"}, r.texts())
}

// rewriteAsTheFirstRelease keeps of each partition of client "c" only the fields which that release knows.
func (p *process) rewriteAsTheFirstRelease() {
	stream, err := p.js.Stream(p.ctx, "plugbus_clients")
	require.NoError(p, err)
	m, err := stream.GetLastMsgForSubject(p.ctx, "plugbus.client.c")
	require.NoError(p, err)
	var record map[string]json.RawMessage
	require.NoError(p, json.Unmarshal(m.Data, &record))
	var partitions []struct {
		Epoch int            `json:"epoch"`
		Done  map[int]uint64 `json:"done"`
		Retry struct {
			Seq      uint64    `json:"seq"`
			Attempts int       `json:"attempts"`
			At       time.Time `json:"at"`
		} `json:"retry"`
	}
	require.NoError(p, json.Unmarshal(record["partitions"], &partitions))
	record["partitions"], err = json.Marshal(partitions)
	require.NoError(p, err)
	data, err := json.Marshal(record)
	require.NoError(p, err)
	_, err = p.js.Publish(p.ctx, m.Subject, data)
	require.NoError(p, err)
}

func TestAnotherProcessCannotGiveUpAnEventWhoseRetryHasSucceeded(t *testing.T) {
	t.Parallel()
	url := natstest.New(t).URL()
	p, operator := newProcess(t, url, natsstore.Options{Partitions: 1}), newProcess(t, url, natsstore.Options{})
	var r recorder
	p.handle(attempts(2), func(ctx context.Context, e event) error {
		switch {
		case e.Payload.Text == "fails once" && e.Attempt == 1:
			return errBroken
		case e.Payload.Text == "last":
			_, err := operator.GiveUp(ctx, "c", r.events()[0].ID)
			return errors.Join(err, r.record(ctx, e))
		}
		return r.record(ctx, e)
	}, "a")
	p.publish("a", "fails once", "next", "last")
	p.start()
	p.flush()
	require.Equal(t, []string{"fails once", "next", "last"}, r.texts())
	require.Empty(t, p.dead())
}

func TestOnceKnowsAnEventThatAProcessOnAnotherDatabaseGaveUp(t *testing.T) {
	t.Parallel()
	url, options := natstest.New(t).URL(), natsstore.Options{Partitions: 1, Retention: 100 * time.Millisecond}
	p, operator := newProcess(t, url, options), newProcess(t, url, options)
	var done recorder
	var mended atomic.Bool
	p.handle(bus.ClientOptions{}, func(ctx context.Context, e event) error {
		err := bus.Once(ctx, p.db, func(ctx context.Context, _ *sql.Tx) error { return done.record(ctx, e) })
		if e.Payload.Text == "given up" && !mended.Load() {
			return bus.RetryAfter(time.Hour, errBroken)
		}
		return err
	}, "a")
	p.start()
	p.publish("a", "given up", "handled")
	p.until("it waits", func() bool { return len(p.waiting()) == 1 })
	_, err := operator.GiveUp(p.ctx, "c", p.waiting()[0].ID)
	require.NoError(t, err)
	p.flush()

	_, err = p.db.ExecContext(p.ctx, `UPDATE plugbus_inbox SET done_at = done_at - 7200000000`) // two hours pass
	require.NoError(t, err)
	p.until("old marks are pruned", func() bool {
		var marked int
		require.NoError(t, p.db.QueryRowContext(p.ctx, `SELECT COUNT(DISTINCT event_id) FROM plugbus_inbox`).Scan(&marked))
		return marked < 2
	})
	mended.Store(true)
	_, err = operator.RedriveAll(p.ctx, "c")
	require.NoError(t, err)
	p.flush()
	require.Equal(t, []string{"given up", "handled"}, done.texts())
}
