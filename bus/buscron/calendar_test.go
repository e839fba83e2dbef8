package buscron

import (
	"flag"
	"fmt"
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"
)

func mustParse(t require.TestingT, expression, zone string) calendar {
	c, err := parseCalendar(expression, strings.Count(expression, " ") == 5, zone)
	require.NoError(t, err)
	return c
}

func instant(t *testing.T, text string) time.Time {
	parsed, err := time.Parse(time.RFC3339, text)
	require.NoError(t, err)
	return parsed
}

func TestTheNextTicks(t *testing.T) {
	for name, c := range map[string]struct {
		cron, zone string
		times      []string // the start, and then the ticks
	}{
		"a skipped time comes with the jump": {"30 2 * * *", "Europe/Berlin",
			[]string{"2027-03-27T12:00:00+01:00", "2027-03-28T03:00:00+02:00", "2027-03-29T02:30:00+02:00"}},
		"a repeated time comes once": {"30 2 * * *", "Europe/Berlin",
			[]string{"2027-10-30T12:00:00+02:00", "2027-10-31T02:30:00+02:00", "2027-11-01T02:30:00+01:00"}},
		"also after a start in the repeated hour": {"30 2 * * *", "Europe/Berlin",
			[]string{"2027-10-31T02:10:00+01:00", "2027-11-01T02:30:00+01:00"}},
		"hourly, in both runs of an hour": {"30 * * * *", "America/New_York",
			[]string{"2027-11-07T01:00:00-04:00", "2027-11-07T01:30:00-04:00", "2027-11-07T01:30:00-05:00", "2027-11-07T02:30:00-05:00"}},
		"hourly, not in a skipped hour": {"30 * * * *", "America/New_York",
			[]string{"2027-03-14T01:30:00-05:00", "2027-03-14T03:30:00-04:00"}},
		"a skipped midnight": {"@daily", "America/Sao_Paulo",
			[]string{"2018-11-03T00:00:00-03:00", "2018-11-04T01:00:00-02:00", "2018-11-05T00:00:00-02:00"}},
		"a change of half an hour": {"15 2 * * *", "Australia/Lord_Howe",
			[]string{"2027-10-02T02:15:00+10:30", "2027-10-03T02:30:00+11:00", "2027-10-04T02:15:00+11:00"}},
		"the end of a far leap year": {"0 12 * * *", "Europe/Berlin",
			[]string{"2040-12-30T12:00:00+01:00", "2040-12-31T12:00:00+01:00", "2041-01-01T12:00:00+01:00"}},
		"a leap day in eight years": {"0 0 29 2 *", "Europe/Berlin", []string{"2096-02-29T00:00:00+01:00", "2104-02-29T00:00:00+01:00"}},
		"the last day":              {"0 0 l * *", "UTC", []string{"2027-02-01T00:00:00Z", "2027-02-28T00:00:00Z", "2027-03-31T00:00:00Z"}},
		"the second Monday":         {"0 0 * * mon#2", "UTC", []string{"2027-01-01T00:00:00Z", "2027-01-11T00:00:00Z", "2027-02-08T00:00:00Z"}},
		"a day or a weekday":        {"0 0 13 * 7", "UTC", []string{"2027-01-09T00:00:00Z", "2027-01-10T00:00:00Z", "2027-01-13T00:00:00Z"}},
		"seconds":                   {"*/20 * * * * *", "UTC", []string{"2027-01-01T00:00:21Z", "2027-01-01T00:00:40Z", "2027-01-01T00:01:00Z"}},
	} {
		t.Run(name, func(t *testing.T) {
			times, at := mustParse(t, c.cron, c.zone), instant(t, c.times[0])
			for _, want := range c.times[1:] {
				at = times.next(at)
				require.Equal(t, want, at.Format(time.RFC3339))
			}
		})
	}
}

func TestADailyScheduleTicksOnceADayFromAnyStart(t *testing.T) {
	if seed := flag.Lookup("rapid.seed"); seed.Value.String() == "0" {
		require.NoError(t, seed.Value.Set("1"))
	}
	zones := []string{"Europe/Berlin", "Europe/Dublin", "America/Santiago", "America/Havana", "Australia/Lord_Howe", "Antarctica/Troll", "Africa/Casablanca"}
	rapid.Check(t, func(t *rapid.T) {
		hour, minute := rapid.IntRange(0, 4).Draw(t, "hour"), rapid.IntRange(0, 59).Draw(t, "minute")
		times := mustParse(t, fmt.Sprintf("%d %d * * *", minute, hour), rapid.SampledFrom(zones).Draw(t, "zone"))
		year := rapid.IntRange(2024, 2044).Draw(t, "year")
		later := time.Duration(rapid.IntRange(0, 3*60*60).Draw(t, "seconds")) * time.Second

		first := times.next(time.Date(year-1, time.December, 31, 12, 0, 0, 0, times.zone))
		at := first
		for day := range 367 {
			require.Equal(t, time.Date(year, time.January, 1+day, 0, 0, 0, 0, time.UTC).Format(time.DateOnly), at.Format(time.DateOnly))
			next := times.next(at)
			require.Equal(t, next, times.next(at.Add(later)), "after a restart")
			at = next
		}
		require.Equal(t, at, times.latest(first, at.Add(later)))
	})
}

func TestTheLatestTickIsNeverBeforeTheKnownOne(t *testing.T) {
	times, known := mustParse(t, "* * * * * *", "UTC"), instant(t, "2027-01-01T00:00:00Z")
	require.Equal(t, known, times.latest(known, known.Add(-time.Minute)), "this clock is behind")
	require.Equal(t, known, times.latest(known, known.Add(999*time.Millisecond)))
	require.Equal(t, known.AddDate(10, 0, 0), times.latest(known, known.AddDate(10, 0, 0).Add(time.Millisecond)))
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"30 2 * * mon-fri", "@daily", "@every 1s", "0 0 l-3 * *", "*/0 * * * *", "tz=", "1-2/3,4 * 15w * 7#2"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, expression string) {
		if times, err := parseCalendar(expression, false, "Europe/Berlin"); err == nil {
			now := time.Now()
			require.True(t, times.next(now).After(now))
		}
	})
}
