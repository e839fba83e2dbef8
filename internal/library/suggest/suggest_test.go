package suggest_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/library/suggest"
)

func TestOnlyANearNameIsSuggested(t *testing.T) {
	known := []string{"order-shipped", "order-placed"}
	for typed, want := range map[string]string{
		"order-plaecd": `did you mean "order-placed"?`,
		"OrderShipped": `did you mean "order-shipped"?`,
		"order-shiped": `did you mean "order-shipped"?`,
		"invoice-paid": "none",
		"":             "none",
	} {
		require.Equal(t, want, suggest.DidYouMean(typed, known, "none"), typed)
	}
}
