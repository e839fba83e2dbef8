package buscron_test

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/bus/topology"
)

var (
	nightlyTopic = bus.NewTopic[buscron.Tick]("nightly")
	hourlyTopic  = bus.NewTopic[buscron.Tick]("hourly")
	nightly      = buscron.Schedule{Topic: nightlyTopic, Cron: "30 2 * * *", Zone: "Europe/Berlin"}
)

// report is a module's service that keeps its ticks.
type report struct {
	mu    sync.Mutex
	ticks []bus.Event[buscron.Tick]
}

func (r *report) onTick(_ context.Context, e bus.Event[buscron.Tick]) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	// A durable store may deliver an event again. A tick that is published again has another ID.
	if !slices.ContainsFunc(r.ticks, func(seen bus.Event[buscron.Tick]) bool { return seen.ID == e.ID }) {
		r.ticks = append(r.ticks, e)
	}
	return nil
}

func (r *report) times() (times []time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, e := range r.ticks {
		times = append(times, e.Payload.At)
	}
	return times
}

func reportModule(r *report) busfx.Module {
	return busfx.NewModule(bus.NewManifest("report", bus.Subscribes(nightlyTopic, (*report).onTick)), fx.Supply(r))
}

func TestAdvanceBringsEachSchedulesTicks(t *testing.T) {
	var r report
	fake := bustest.Start(t, busfx.Register(reportModule(&r), buscron.Module("cron",
		buscron.Schedule{Topic: nightlyTopic, Cron: "30 2 * * *", Zone: "Asia/Tokyo"},
		buscron.Schedule{Topic: hourlyTopic, Cron: "0 */2 * * *", Zone: "UTC"},
		buscron.Schedule{Topic: hourlyTopic, Cron: " @HOURLY\n", Zone: " UTC "},
	)))
	require.NoError(t, fake.Advance(3*24*time.Hour))

	require.Len(t, bustest.Published(fake, hourlyTopic), 72, "two schedules of a topic give one tick for each time")
	require.Len(t, r.ticks, 3)
	for _, e := range r.ticks {
		require.Equal(t, "02:30:00+09:00", e.Payload.At.Format("15:04:05Z07:00"))
		require.True(t, e.PublishedAt.Equal(e.Payload.At))
		require.Equal(t, "cron", e.Source)
		require.Equal(t, e.ID, e.Flow, "each tick begins a flow")
	}
}

func TestTheGraphShowsWhoGetsTheTicks(t *testing.T) {
	var graph strings.Builder
	require.NoError(t, topology.Write(&graph, "mermaid", []busfx.Module{buscron.Module("cron", nightly), reportModule(nil)}))
	for _, line := range []string{`m0["cron"]`, `m1["report"]`, `t1(["nightly"])`, "m0 --> t1", "t1 --> m1"} {
		require.Contains(t, graph.String(), line)
	}
}

func TestTwoModulesRunSideBySide(t *testing.T) {
	fake := bustest.Start(t, busfx.Register(
		buscron.Module("first", buscron.Schedule{Topic: nightlyTopic, Cron: "@daily", Zone: "UTC"}),
		buscron.Module("second", buscron.Schedule{Topic: hourlyTopic, Cron: "@hourly", Zone: "UTC"}),
	))
	require.NoError(t, fake.Advance(24*time.Hour))
	require.Len(t, bustest.Published(fake, nightlyTopic), 1)
	require.Len(t, bustest.Published(fake, hourlyTopic), 24)
}

func TestInMemoryAYearHasATickEachDayAndStopLosesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var r report
		app := fx.New(busfx.Register(buscron.Module("cron", nightly), reportModule(&r)))
		require.NoError(t, app.Start(t.Context()))
		time.Sleep(366 * 24 * time.Hour) // the year 2000
		require.NoError(t, app.Stop(t.Context()))
		require.Len(t, r.times(), 366)
		for i, at := range r.times() {
			require.Equal(t, i+1, at.YearDay())
		}
	})
}

func TestAfterAPauseTheLatestTickComes(t *testing.T) {
	fake := bustest.New(t)
	b := fake.Bus()
	require.NoError(t, buscron.Register(t.Context(), b, "cron", buscron.Schedule{Topic: hourlyTopic, Cron: "@hourly", Zone: "UTC"}))
	require.NoError(t, fake.Advance(time.Hour))
	require.NoError(t, b.Pause(t.Context(), "cron"))
	require.NoError(t, fake.Advance(10*time.Hour))
	require.NoError(t, b.Resume(t.Context(), "cron"))
	require.NoError(t, fake.Advance(time.Hour))

	ticks := bustest.Published(fake, hourlyTopic)
	require.Len(t, ticks, 3)
	require.Equal(t, 10*time.Hour, ticks[1].At.Sub(ticks[0].At))
	require.Equal(t, time.Hour, ticks[2].At.Sub(ticks[1].At))
}

func TestAMistakeFailsTheStart(t *testing.T) {
	for want, s := range map[string]buscron.Schedule{
		"write the minute, hour":   {Cron: "0 25 * * *", Zone: "UTC"},
		`schedule "" of topic`:     {Zone: "UTC"},
		`"0 2 * *" of topic`:       {Cron: "0 2 * *", Zone: "UTC"},
		"if Seconds is set":        {Cron: "0 2 * * * *", Zone: "UTC"},
		"without spaces":           {Cron: "0 9, 17 * *", Zone: "UTC"},
		"is incomplete":            {Cron: "0 9 *-5 * *", Zone: "UTC"},
		"no such day":              {Cron: "0 0 30 2 *", Zone: "UTC"},
		"no fixed times":           {Cron: "@every 5m", Zone: "UTC"},
		"move that to Zone":        {Cron: "CRON_TZ=UTC 0 2 * * *", Zone: "UTC"},
		"names no time zone":       {Cron: "@daily"},
		"so that all replicas":     {Cron: "@daily", Zone: "Local"},
		"unknown time zone Berlin": {Cron: "@daily", Zone: "Berlin"},
	} {
		s.Topic = nightlyTopic
		err := fx.New(busfx.Register(buscron.Module("cron", s)), fx.NopLogger).Err()
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, `of topic "nightly"`)
		require.ErrorContains(t, buscron.Register(t.Context(), bustest.New(t).Bus(), "cron", s), want)
	}
}
