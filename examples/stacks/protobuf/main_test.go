package main

import (
	"context"
	"encoding/json"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/stacks/protobuf/internal/paymentpb"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestEachCommittedPaymentGetsOneReceipt(t *testing.T) {
	url := testenv.PostgresURL(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), url, &out))

	require.Equal(t, `order 93: committed
order 94: rolled back, as the bank declined
order 95: committed
order 93, attempt 1: receipt for 1250 cents by card 4242
order 95, attempt 1: receipt for 500 cents by voucher SPRING
order 95, attempt 2: Once skipped the receipt
`, out.String())
	db := testenv.OpenPostgres(t, url)
	for _, table := range []string{"protobuf_payments", "protobuf_receipts"} {
		var orders string
		require.NoError(t, db.QueryRow("SELECT string_agg(order_id, ' ' ORDER BY order_id) FROM "+table).Scan(&orders))
		require.Equal(t, "93 95", orders, table)
	}
}

func TestAFieldFromANewerReplicaIsSkipped(t *testing.T) {
	ctx, db := t.Context(), testenv.Postgres(t)
	start := func(name string) (*bus.Bus, *bus.Client) {
		store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
		require.NoError(t, err)
		b, err := bus.New(bus.Options{Store: store})
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, b.Stop(context.Background())) })
		client, err := b.NewClient(name, bus.ClientOptions{})
		require.NoError(t, err)
		require.NoError(t, b.Start(ctx))
		return b, client
	}
	older, receipts := start("receipts")
	lines := make(chan string, 1)
	_, err := bus.Subscribe(ctx, receipts, paymentTaken, func(_ context.Context, e bus.Event[*paymentpb.PaymentTaken]) error {
		lines <- receiptLine(e.Payload)
		return nil
	})
	require.NoError(t, err)

	_, payments := start("payments")
	newer, err := bus.NewPublisher(payments, bus.NewTopic[json.RawMessage](paymentTaken.Name()))
	require.NoError(t, err)
	require.NoError(t, newer.Publish(ctx, json.RawMessage(`{"orderId": "96", "cents": "700", "wallet": {"brand": "x"}}`)))
	require.NoError(t, older.Flush(ctx))
	require.Len(t, lines, 1)
	require.Equal(t, "700 cents", <-lines)
}
