package main

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/examples/reservations/internal/booking"
	"github.com/plugbus/plugbus/examples/reservations/internal/summary"
	"github.com/plugbus/plugbus/examples/reservations/internal/summary/summaryevents"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestTheNightSumsUpWhatWasPaidAndWhatExpired(t *testing.T) {
	var bookings *booking.Service
	cron := buscron.Module("cron", buscron.Schedule{Topic: summary.NightlyTopic, Cron: "0 3 * * *", Zone: summary.Zone})
	fake := bustest.Start(t, busfx.Register(booking.Module, summary.Module, cron),
		fx.Supply(testenv.SQLite(t), booking.Hold(15*time.Minute)), fx.Populate(&bookings))

	// The clock starts at any time of day. Go to the hour after a tick, so that all below happens on one day.
	for hours := 0; len(bustest.Published(fake, summaryevents.SummaryTopic)) == 0; hours++ {
		require.Less(t, hours, 26, "no night has come")
		require.NoError(t, fake.Advance(time.Hour))
	}
	today := bustest.Published(fake, summaryevents.SummaryTopic)[0].At.Format(time.DateOnly)

	var ids []string
	for _, guest := range []string{"Ada", "Grace", "Edsger"} {
		id, err := bookings.Reserve(t.Context(), guest)
		require.NoError(t, err)
		ids = append(ids, id)
	}
	require.NoError(t, fake.Advance(14*time.Minute))
	require.NoError(t, bookings.Pay(t.Context(), ids[0]))
	require.NoError(t, fake.Advance(time.Minute))
	require.ErrorIs(t, bookings.Pay(t.Context(), ids[1]), booking.ErrNotOpen)

	require.NoError(t, fake.Advance(25*time.Hour)) // a day has 25 when the clocks go back
	summaries := bustest.Published(fake, summaryevents.SummaryTopic)
	require.Len(t, summaries, 2)
	require.Equal(t, summaryevents.Summary{At: summaries[1].At, Day: today, Paid: 1, Expired: 2}, summaries[1])
}

func TestLateAndRepeatedTickHasOneSummaryOfItsOwnDay(t *testing.T) {
	fake := bustest.Start(t, busfx.Register(summary.Module), fx.Supply(testenv.SQLite(t)))
	at := time.Date(2020, time.March, 1, 3, 0, 0, 0, time.UTC)

	require.NoError(t, bustest.DeliverTwice(fake, summary.NightlyTopic, buscron.Tick{At: at}))

	require.Equal(t, []summaryevents.Summary{{At: at, Day: "2020-02-29"}}, bustest.Published(fake, summaryevents.SummaryTopic))
}
