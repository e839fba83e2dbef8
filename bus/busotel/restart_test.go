package busotel_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// startMail is one run of a process whose client "mail" gives each event one attempt.
func startMail(t *testing.T, db *sql.DB, outcome error) (*app, *bus.Publisher[string]) {
	store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.NoError(t, err)
	a := newApp(t, store)
	mail := a.client("mail", bus.ClientOptions{Retry: bus.Retry{Attempts: 1}})
	a.subscribe(mail, placed, func(context.Context, bus.Event[string]) error { return outcome })
	p := a.publisher(mail, placed)
	require.NoError(t, a.Start(t.Context()))
	return a, p
}

func TestATraceSurvivesRestartsAndARedrive(t *testing.T) {
	db, ctx := testenv.SQLite(t), t.Context()

	first, p := startMail(t, db, nil)
	require.NoError(t, first.Pause(ctx, "mail"))
	request, root := first.traces.Tracer("test").Start(ctx, "POST /orders")
	require.NoError(t, bus.Transact(request, db, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, "93") }))
	root.End()
	require.NoError(t, first.Stop(ctx))
	first.named("process placed", 0)
	publish := first.named("publish placed", 1)[0]
	requireChild(t, root.SpanContext(), publish)

	second, _ := startMail(t, db, errors.New("no SMTP server"))
	require.NoError(t, second.Resume(ctx, "mail"))
	second.drain()
	require.EqualValues(t, 1, second.scrape()["plugbus_dead_letters mail"])
	require.NoError(t, second.Stop(ctx))
	requireChild(t, publish.SpanContext(), second.named("process placed", 1)[0])

	third, _ := startMail(t, db, nil)
	_, err := third.RedriveAll(ctx, "mail")
	require.NoError(t, err)
	third.drain()
	requireChild(t, publish.SpanContext(), third.named("process placed", 1)[0])
}

func TestAStoreThatFailsCostsOnlyItsOwnMetrics(t *testing.T) {
	db := testenv.SQLite(t)
	a, p := startMail(t, db, nil)
	require.NoError(t, p.Publish(t.Context(), "93"))
	require.NoError(t, a.Stop(t.Context()))
	require.NoError(t, db.Close())

	got := a.scrape()
	require.Subset(t, got, map[string]float64{"plugbus_store_up": 0, "messaging_client_sent_messages_total mail placed": 1})
	require.NotContains(t, got, "plugbus_backlog mail")
}
