package main

import (
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestEachConsumerPrintsItsMessagesInOrder(t *testing.T) {
	defer goleak.VerifyNone(t)
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))

	got := map[string][]string{}
	for line := range strings.Lines(out.String()) {
		consumer, message, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " received ")
		got[consumer] = append(got[consumer], message)
	}
	orders := []string{"Order Created", "Order Confirmed", "Order Shipped"}
	both := slices.Concat(orders, []string{"Payment Initiated", "Payment Completed"})
	require.Equal(t, map[string][]string{
		"consumerA": both, "consumerB": orders, "consumerC": both, "consumerD": orders, "consumerE": both,
	}, got)
}
