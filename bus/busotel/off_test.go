package busotel_test

import (
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func TestAModuleThatIsOffHasNoGaugeThatAnAlertGoesBy(t *testing.T) {
	a := newApp(t, bus.Store{})
	require.NoError(t, a.RegisterOff(bus.NewManifest("mail")))
	require.Equal(t, map[string]float64{
		"plugbus_off mail": 1, "plugbus_timers mail": 0, "plugbus_retries_total mail": 0, "plugbus_dropped_total mail": 0, "plugbus_store_up": 1,
	}, a.scrape())
}
