package buspgx_test

import (
	"context"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buspgx"
)

// wanted has a key for each event.
var wanted = bus.NewTopic[string]("wanted").KeyedBy(func(text string) string { return text })

// desk is a module that books what is asked for, and then calls then.
type desk struct {
	*app
	then func(context.Context, pgx.Tx, string) error
}

func (d *desk) DB() *pgxpool.Pool { return d.pool }

func (d *desk) handle(ctx context.Context, tx pgx.Tx, e bus.Event[string]) error {
	if err := d.book(e.Payload, nil)(ctx, tx); err != nil {
		return err
	}
	return d.then(ctx, tx, e.Payload)
}

// queue publishes the texts while the client "desk" is paused, so that it finds them together.
func (a *app) queue(topic bus.Topic[string], texts ...string) {
	a.Helper()
	source, err := a.bus.NewClient("source", bus.ClientOptions{})
	require.NoError(a, err)
	publisher, err := bus.NewPublisher(source, topic)
	require.NoError(a, err)
	require.NoError(a, a.bus.Pause(a.ctx, "desk"))
	for _, text := range texts {
		require.NoError(a, publisher.Publish(a.ctx, text))
	}
	require.NoError(a, a.bus.Resume(a.ctx, "desk"))
}

func TestEventsShareAPgxTransactionAndOnlyTheBadOnesDie(t *testing.T) {
	onStores(t, allStores, func(a *app) {
		client, err := a.bus.Register(bus.NewManifest("desk",
			buspgx.SubscribesTx(requested, (*desk).handle, bus.Optional()),
			bus.Configure(bus.ClientOptions{Retry: bus.Retry{Attempts: 1}}),
		))
		require.NoError(a, err)
		require.NoError(a, client.Bind(&desk{a, func(ctx context.Context, tx pgx.Tx, text string) error {
			switch text {
			case "fails":
				return errBroken
			case "commits":
				return tx.Commit(ctx)
			case "rolls back":
				return tx.Rollback(ctx)
			}
			return nil
		}}))
		// The second "1" breaks a deferred constraint.
		a.queue(requested, "1", "2", "fails", "3", "4", "1", "5", "6", "commits", "7", "8", "rolls back", "9")
		a.holds("1", "2", "3", "4", "5", "6", "7", "8", "9")
		letters, err := a.bus.DeadLetters(a.ctx, "desk", bus.Page{})
		require.NoError(a, err)
		require.Len(a, letters, 4)
		var commits int
		require.NoError(a, a.pool.QueryRow(a.ctx, `SELECT count(DISTINCT xmin::text) FROM bookings`).Scan(&commits))
		require.Less(a, commits, 9)
	})
}

func TestAHandlerThatIgnoresItsContextHoldsUpNoOtherKeyOfItsGroup(t *testing.T) {
	onStores(t, []string{"Memory", "PostgreSQL"}, func(a *app) {
		client, err := a.bus.NewClient("desk", bus.ClientOptions{Workers: 2, Retry: bus.Retry{Attempts: 1}})
		require.NoError(a, err)
		released := make(chan struct{})
		release := sync.OnceFunc(func() { close(released) })
		defer release()
		d := &desk{a, func(_ context.Context, _ pgx.Tx, text string) error {
			if text == "5" {
				<-released
			}
			return nil
		}}
		_, err = buspgx.SubscribeTx(a.ctx, client, a.pool, wanted, d.handle)
		require.NoError(a, err)
		var texts []string
		for i := range 20 {
			texts = append(texts, strconv.Itoa(i))
		}
		a.queue(wanted, texts...)
		a.until("all other keys are booked", func() bool { return len(a.rows()) == len(texts)-1 })
		release()
		require.ElementsMatch(a, texts, a.events())
		require.ElementsMatch(a, texts, a.rows())
	})
}

func TestOnceCoversAWholeBatch(t *testing.T) {
	onStores(t, durableStores, func(a *app) {
		client, err := a.bus.NewClient("desk", bus.ClientOptions{Retry: bus.Retry{Attempts: 1}})
		require.NoError(a, err)
		_, err = bus.SubscribeBatch(a.ctx, client, requested, func(ctx context.Context, events []bus.Event[string]) error {
			return buspgx.Once(ctx, a.pool, func(ctx context.Context, tx pgx.Tx) error {
				for _, e := range events {
					if err := a.book(e.Payload, nil)(ctx, tx); err != nil {
						return err
					}
				}
				return nil
			})
		})
		require.NoError(a, err)
		a.queue(requested, "1", "2", "3")
		a.holds("1", "2", "3")
		require.NoError(a, a.bus.Replay(a.ctx, "desk", time.Now().Add(-time.Hour)))
		a.holds("1", "2", "3")
		letters, err := a.bus.DeadLetters(a.ctx, "desk", bus.Page{})
		require.NoError(a, err)
		require.Empty(a, letters)
	})
}

func TestSubscribeTxRefusesANilPool(t *testing.T) {
	b, err := bus.New(bus.Options{})
	require.NoError(t, err)
	client, err := b.Register(bus.NewManifest("desk", buspgx.SubscribesTx(requested, (*desk).handle)))
	require.NoError(t, err)
	require.ErrorContains(t, client.Bind(&desk{app: &app{}}), "DB method")
	client, err = b.NewClient("other", bus.ClientOptions{})
	require.NoError(t, err)
	_, err = buspgx.SubscribeTx(t.Context(), client, nil, requested, new(desk).handle)
	require.ErrorContains(t, err, "needs a database")
}
