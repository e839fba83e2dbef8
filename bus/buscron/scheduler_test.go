package buscron

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

var (
	leapDayTopic = bus.NewTopic[Tick]("leap-day")
	farLeapDay   = time.Date(2104, time.February, 29, 2, 0, 0, 0, time.UTC)
)

// withLeapDays returns a fake with a schedule for farLeapDay, and a way to deliver timers of that schedule.
func withLeapDays(t *testing.T) (fake *bustest.Fake, fire func(at time.Time)) {
	id := scheduleID{Topic: leapDayTopic.Name(), Cron: "0 2 29 2 *", Zone: "UTC"}
	fake = bustest.New(t)
	require.NoError(t, Register(t.Context(), fake.Bus(), "cron", Schedule{Topic: leapDayTopic, Cron: id.Cron, Zone: id.Zone}))
	return fake, func(at time.Time) {
		require.NoError(t, bustest.Deliver(fake, dueTopic("cron"), due{Schedule: id, At: at}))
	}
}

func TestATimerFromBeforeAChangeOfTheZonesRulesGivesNoTick(t *testing.T) {
	fake, fire := withLeapDays(t)
	fire(farLeapDay.Add(-time.Hour))
	require.Empty(t, bustest.Published(fake, leapDayTopic))
	timers := bustest.Published(fake, dueTopic("cron"))
	require.Equal(t, farLeapDay, timers[len(timers)-1].At)
}

func TestATimerThatIsRepeatedDaysLaterGivesNoSecondTick(t *testing.T) {
	fake, fire := withLeapDays(t)
	fire(farLeapDay)
	require.NoError(t, fake.Advance(48*time.Hour))
	fire(farLeapDay)
	require.Equal(t, []Tick{{At: farLeapDay}}, bustest.Published(fake, leapDayTopic))
}
