package buscron

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/bustest"
)

func TestATimerFromBeforeAChangeOfTheZonesRulesGivesNoTick(t *testing.T) {
	fake, topic := bustest.New(t), bus.NewTopic[Tick]("leap-day")
	require.NoError(t, Register(t.Context(), fake.Bus(), "cron", Schedule{Topic: topic, Cron: "0 2 29 2 *", Zone: "UTC"}))
	id := scheduleID{Topic: "leap-day", Cron: "0 2 29 2 *", Zone: "UTC"}
	byOldRules := time.Date(2104, time.February, 29, 1, 0, 0, 0, time.UTC)

	require.NoError(t, bustest.Deliver(fake, dueTopic("cron"), due{Schedule: id, At: byOldRules}))
	require.Empty(t, bustest.Published(fake, topic))
	timers := bustest.Published(fake, dueTopic("cron"))
	require.Equal(t, byOldRules.Add(time.Hour), timers[len(timers)-1].At)
}
