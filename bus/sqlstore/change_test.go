package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func TestOrphanedTopicIsReportedKeptAndPassedBy(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		before := boot(t, db)
		before.listen("c", "kept", "removed")
		before.publish("removed", upTo(3)...)
		before.stop()

		var got list
		p := boot(t, db).handle("c", bus.ClientOptions{MaxBacklog: 2}, got.record, "kept").start()
		require.Equal(t, []string{"removed"}, p.stats("c").Orphaned)
		p.publish("kept", "same key, and no room if orphans took any")
		p.flush()
		require.Len(t, got.all(), 1)
		until(t, "the orphan is logged", func() bool { return p.logged("client=c orphaned=[removed]") })
		p.stop()

		again := boot(t, db)
		back := again.listen("c", "kept", "removed")
		again.start().flush()
		require.Equal(t, upTo(3), back.all())
	})
}

func TestForgetRemovesOnlyWhatNobodyDeclares(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		before := boot(t, db).handle("gone", tries(1), func(context.Context, event) error { return errors.New("broken") }, "a").start()
		before.listen("shrunk", "a", "b")
		before.publish("a", "dead")
		before.flush()
		before.stop()

		p := boot(t, db)
		got := p.listen("shrunk", "b")
		p.publish("a", "1", "2")
		p.publish("b", "kept")
		require.Equal(t, []string{"a"}, p.stats("gone").Orphaned)
		for name, want := range map[string]int{"gone": 3, "shrunk": 2} {
			lost, err := p.Forget(p.ctx, name)
			require.NoError(t, err)
			require.Equal(t, want, lost, name)
		}
		p.publish("a", "unheard")
		p.start().flush()
		require.Equal(t, []string{"kept"}, got.all())
		require.Zero(t, p.stats("gone"))
		require.Zero(t, p.stats("shrunk").Backlog)
	})
}

func TestNewSubscriberIsNotFloodedWithEarlierEvents(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db).start()
		p.publish("a", upTo(20)...)
		got := p.listen("c", "a")
		p.publish("a", "new")
		p.flush()
		require.Equal(t, []string{"new"}, got.all())
	})
}

func TestReplayDuringAnAttemptDeliversThatEventAgain(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		var got list
		proceed, open := gate(t)
		p := boot(t, db).handle("c", bus.ClientOptions{Workers: 2}, func(ctx context.Context, e event) error {
			if _ = got.record(ctx, e); e.Payload.Text == "1" {
				<-proceed
			}
			return nil
		}, "a").start()
		p.publish("a", upTo(3)...)
		until(t, "the second event runs", func() bool { return len(got.all()) == 2 })
		require.NoError(t, p.Replay(p.ctx, "c", time.Time{}))
		open()
		p.flush()
		require.Equal(t, []string{"0", "1", "0", "1", "2"}, got.all())
	})
}

func TestDamagedEventBecomesADeadLetterWithItsRawBytes(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db)
		p.publish("a", "damaged")
		var got list
		c, err := p.NewClient("c", bus.ClientOptions{})
		require.NoError(t, err)
		_, err = bus.Subscribe(p.ctx, c, topic("a"), got.record, bus.FromOldest())
		require.NoError(t, err)
		_, err = db.Exec(`UPDATE plugbus_events SET envelope = $1`, []byte("\x01rot"))
		require.NoError(t, err)
		p.publish("a", "sound")
		p.start().flush()

		require.Equal(t, []string{"sound"}, got.all())
		letters, err := p.DeadLetters(p.ctx, "c", bus.Page{})
		require.NoError(t, err)
		require.Len(t, letters, 1)
		require.Equal(t, "\x01rot", string(letters[0].Payload))
		require.Contains(t, letters[0].Error, "damaged")
		n, err := p.Discard(p.ctx, "c", letters[0].ID)
		require.NoError(t, err)
		require.Equal(t, 1, n)
	})
}

func TestAnyBytesSurviveInKeysPayloadsAndErrors(t *testing.T) {
	onBoth(t, func(t *testing.T, db *sql.DB) {
		p := boot(t, db).handle("c", tries(1), func(_ context.Context, e event) error { return errors.New(e.Payload.Text + "\xff") }, "a").start()
		require.NoError(t, p.publisher("a").Publish(p.ctx, note{"k\x00", "a\x00'$1"}, bus.IdempotencyKey("\x00\xff")))
		p.flush()
		letters, err := p.DeadLetters(p.ctx, "c", bus.Page{})
		require.NoError(t, err)
		require.Equal(t, []string{"k\x00", "a\x00'$1\xff"}, []string{letters[0].Key, letters[0].Error})
		require.ErrorContains(t, p.Pause(p.ctx, "c\x00"), "no such client")
	})
}
