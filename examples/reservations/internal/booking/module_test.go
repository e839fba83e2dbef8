package booking

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/examples/reservations/internal/booking/bookingevents"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestTimerThatOutrunsItsCancellationChangesNothing(t *testing.T) {
	var service *Service
	fake := bustest.Start(t, busfx.Register(Module), fx.Supply(testenv.SQLite(t), Hold(time.Hour)), fx.Populate(&service))
	id, err := service.Reserve(t.Context(), "Ada")
	require.NoError(t, err)
	require.NoError(t, service.Pay(t.Context(), id))

	require.NoError(t, bustest.Deliver(fake, timeoutTopic, timeout{ID: id}))

	want := []bookingevents.Changed{{ID: id, Guest: "Ada", Status: "reserved"}, {ID: id, Guest: "Ada", Status: "paid"}}
	require.Equal(t, want, bustest.Published(fake, bookingevents.ChangedTopic))
}
