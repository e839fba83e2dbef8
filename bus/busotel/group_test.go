package busotel_test

import (
	"context"
	"database/sql"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// publishThree returns the spans that handled three publishes, in their order.
func (a *app) publishThree() (handling []sdktrace.ReadOnlySpan) {
	orders := a.publisher(a.client("shop", twice()), placed)
	for _, order := range []string{"1", "2", "3"} {
		require.NoError(a.t, orders.Publish(a.t.Context(), order))
	}
	a.drain()
	handled := a.named("process placed", 3)
	for _, sent := range a.named("publish placed", 3) {
		i := slices.IndexFunc(handled, func(span sdktrace.ReadOnlySpan) bool { return span.Parent().SpanID() == sent.SpanContext().SpanID() })
		require.NotEqual(a.t, -1, i, "a publish has no handling in its trace")
		handling = append(handling, handled[i])
	}
	return handling
}

func TestEachEventOfASharedTransactionHasItsOwnSpan(t *testing.T) {
	a := newApp(t, bus.Store{})
	shipping := a.client("shipping", twice())
	out := a.publisher(shipping, shipped)
	_, err := bus.SubscribeTx(t.Context(), shipping, testenv.SQLite(t), placed, func(ctx context.Context, _ *sql.Tx, e bus.Event[string]) error {
		return out.Publish(ctx, e.Payload)
	})
	require.NoError(t, err)
	for i, handling := range a.publishThree() {
		requireChild(t, handling.SpanContext(), a.named("publish shipped", 3)[i])
	}
}

func TestEachEventOfABatchHasItsOwnSpan(t *testing.T) {
	a := newApp(t, bus.Store{})
	var calls []trace.SpanContext
	_, err := bus.SubscribeBatch(t.Context(), a.client("search", twice()), placed, func(ctx context.Context, _ []bus.Event[string]) error {
		calls = append(calls, trace.SpanContextFromContext(ctx))
		return nil
	})
	require.NoError(t, err)
	first := a.publishThree()[0]
	require.Equal(t, []trace.SpanContext{first.SpanContext()}, calls)
}
