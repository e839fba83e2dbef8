package sqlstore_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// A replay gives up when it has to wait for a row. If outcomes kept theirs, that of a busy client would never end.
func TestOutcomesGiveTheirRowsUpToAChangeThatTheyWaitFor(t *testing.T) {
	t.Parallel()
	db := testenv.Postgres(t)
	p := boot(t, db)
	var got list
	next, effects := p.publisher("b"), p.listen("listener", "b")
	p.handle("c", bus.ClientOptions{}, func(ctx context.Context, e event) error {
		got.add(e.Payload.Text)
		if e.Payload.Text == "first" {
			return nil
		}
		return next.Publish(ctx, e.Payload, bus.IdempotencyKey("i")) // so its outcome is stored at once, with the first's ack
	}, "a")
	require.NoError(t, p.Pause(p.ctx, "c"))
	p.start().publish("a", "first", "second")
	until(t, "both are queued", func() bool { return number(t, db, `SELECT count(*) FROM plugbus_queue`) == 2 })

	change := begin(t, db, `SET LOCAL lock_timeout = '750ms'; SELECT FROM plugbus_queue ORDER BY seq DESC LIMIT 1 FOR UPDATE`)
	require.NoError(t, p.Resume(p.ctx, "c"))
	until(t, "the outcome waits", func() bool {
		return number(t, db, `SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND wait_event = 'transactionid'`) > 0
	})
	_, err := change.Exec(`SELECT FROM plugbus_queue FOR UPDATE`)
	require.NoError(t, err)
	require.NoError(t, change.Commit())
	p.flush()
	require.Equal(t, []string{"first", "second"}, got.all())
	require.Equal(t, []string{"second"}, effects.all())
}
