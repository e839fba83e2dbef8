package bus_test

import (
	"context"
	"database/sql"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestAOnceThatRollsBackRunsAgainThoughItsIDCameTwice(t *testing.T) {
	r := newRig(t)
	// Two databases let both transactions be open at once, as PostgreSQL would.
	dbs := map[string]*sql.DB{"first": testenv.SQLite(t), "second": testenv.SQLite(t)}
	topic := bus.NewTopic[string]("a").KeyedBy(func(s string) string { return s })
	inside, fail := make(chan struct{}), make(chan struct{})
	var committed atomic.Int32
	c := r.client("c", bus.ClientOptions{Workers: 2, Retry: bus.Retry{Min: 1, Max: 1}})
	_, err := bus.Subscribe(r.ctx, c, topic, func(ctx context.Context, e bus.Event[string]) error {
		return bus.Once(ctx, dbs[e.Key], func(context.Context, *sql.Tx) error {
			if e.Key == "first" && e.Attempt == 1 {
				close(inside)
				<-fail
				return errBroken
			}
			committed.Add(1)
			return nil
		})
	})
	require.NoError(t, err)
	require.NoError(t, r.Start(r.ctx))
	p, err := bus.NewPublisher(r.producer, topic)
	require.NoError(t, err)

	id := bus.WithID(bus.NewID())
	require.NoError(t, p.Publish(r.ctx, "first", id))
	<-inside
	require.NoError(t, p.Publish(r.ctx, "second", id))
	require.Eventually(t, func() bool { return r.stats("c").Backlog == 1 }, time.Minute, time.Millisecond)
	close(fail)
	r.flush()
	require.EqualValues(t, 1, committed.Load())
}
