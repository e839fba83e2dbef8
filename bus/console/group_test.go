package console_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestEachEventOfAGroupHasItsOwnOutcome(t *testing.T) {
	r := emptyRig(t, bus.Store{}, console.Options{})
	options := bus.ClientOptions{Retry: bus.Retry{Attempts: 1}}
	refuse := func(events ...bus.Event[order]) error {
		for _, e := range events {
			if e.Payload.ID == "4" {
				return errors.New("refused")
			}
		}
		return nil
	}
	_, err := bus.SubscribeTx(t.Context(), r.client("ledger", options), testenv.SQLite(t), placedTopic,
		func(_ context.Context, _ *sql.Tx, e bus.Event[order]) error { return refuse(e) })
	require.NoError(t, err)
	_, err = bus.SubscribeBatch(t.Context(), r.client("search", options), placedTopic,
		func(_ context.Context, events []bus.Event[order]) error { return refuse(events...) })
	require.NoError(t, err)
	placed := publisher(r, placedTopic)
	for _, o := range numbered(1, 5) {
		require.NoError(t, placed.Publish(t.Context(), o))
	}
	require.NoError(t, r.bus.Start(t.Context()))
	r.flush()

	traces := r.search("")
	require.ElementsMatch(t, []string{
		"order-placed mugshop/1 ledger:handled search:handled",
		"order-placed mugshop/2 ledger:handled search:handled",
		"order-placed mugshop/3 ledger:handled search:handled",
		"order-placed mugshop/4 ledger:dead search:dead",
		"order-placed mugshop/5 ledger:handled search:handled",
	}, summary(traces))
	for _, trace := range traces {
		for _, delivery := range r.flowOf(trace.Event)[0].Deliveries {
			require.Len(t, delivery.Attempts, 1, "a group's failed try is no attempt")
		}
	}
}
