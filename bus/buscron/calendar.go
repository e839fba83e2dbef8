package buscron

import (
	"errors"
	"fmt"
	"regexp"
	"sort"
	"strings"
	"time"

	cron "github.com/netresearch/go-cron"
)

// maxYearsApart covers the 29th of February in a century's first years.
const maxYearsApart = 8

// calendar is the times of a schedule.
//
// The library matches the expression with readings of a clock that never changes, written
// as times in UTC. The calendar finds the instants at which the zone's clock shows them.
type calendar struct {
	readings  *cron.SpecSchedule
	zone      *time.Location
	everyHour bool
}

// misread matches the typing errors that the library would accept: an empty item in a list, and a range from *.
var misread = regexp.MustCompile(`(^|[ ,]),|,( |$)|\*-`)

// parseCalendar takes an expression in lower case, with one space between its fields.
func parseCalendar(expression string, seconds bool, zoneName string) (calendar, error) {
	if zoneName == "" || zoneName == "Local" {
		return calendar{}, errors.New(`it names no time zone; set Zone to one such as "Europe/Berlin" or "UTC", so that all replicas agree`)
	}
	zone, err := time.LoadLocation(zoneName)
	if err != nil {
		return calendar{}, fmt.Errorf(`%w; use a name such as "Europe/Berlin", and import time/tzdata if the machine has no zone files`, err)
	}
	if strings.Contains(expression, "tz=") {
		return calendar{}, errors.New("the expression names a time zone; move that to Zone")
	}
	if misread.MatchString(expression) {
		return calendar{}, errors.New(`a list or a range is incomplete; write them without spaces, as in "9,17" and "9-17"`)
	}
	fields := cron.Minute | cron.Hour | cron.Dom | cron.Month | cron.Dow
	if seconds {
		fields |= cron.Second
	}
	parser := cron.MustNewParser(fields | cron.Descriptor | cron.Extended | cron.DowOrDom).WithMaxSearchYears(maxYearsApart)
	parsed, err := parser.Parse(expression)
	if err != nil {
		return calendar{}, fmt.Errorf(`%w; write the minute, hour, day, month and weekday, as in "30 2 * * MON-FRI", after the second if Seconds is set`, err)
	}
	readings, ok := parsed.(*cron.SpecSchedule)
	if !ok {
		return calendar{}, errors.New(`it has no fixed times for replicas to agree on; write an interval as in "*/15 * * * *"`)
	}
	readings.Location = time.UTC

	const allHours = 1<<24 - 1
	c := calendar{readings: readings, zone: zone, everyHour: readings.Hour&allHours == allHours}
	if c.next(time.Now()).IsZero() {
		return calendar{}, errors.New("no such day ever comes; check the day and the month")
	}
	return c, nil
}

// next returns the first tick after the given time, or zero if there is none.
//
// A schedule for certain hours ticks when the clock first reaches or jumps over its reading. One
// for every hour keeps its rhythm: it ticks in both of a repeated hour's runs, and not for a skipped one.
func (c calendar) next(after time.Time) time.Time {
	from := after.In(c.zone)
	passed := readingAt(from)
	if changedAt, _ := from.ZoneBounds(); !c.everyHour && !changedAt.IsZero() {
		passed = later(passed, readingAt(changedAt.Add(-time.Second))) // the clock may have been put back since
	}
	for {
		reading := c.readings.Next(passed)
		if reading.IsZero() {
			return reading
		}
		at := from.Add(reading.Sub(readingAt(from))) // if the clock does not change before then
		change := nextChange(from)
		if change.IsZero() || at.Before(change) {
			return later(at, from)
		}
		from = change
		if c.everyHour {
			passed = readingAt(from).Add(-time.Second)
		}
	}
}

// has reports whether there is a tick at that time.
func (c calendar) has(at time.Time) bool { return c.next(at.Add(-time.Second)).Equal(at) }

// latest returns the last tick up to now, or else the known time, which has come.
func (c calendar) latest(known, now time.Time) time.Time {
	seconds := max(int(now.Sub(known)/time.Second), 0)
	last := sort.Search(seconds, func(n int) bool { return c.next(known.Add(time.Duration(n) * time.Second)).After(now) })
	return known.Add(time.Duration(last) * time.Second).In(c.zone)
}

// readingAt returns what the clock of t's zone shows at t.
func readingAt(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// nextChange returns a time after t before which the zone's clock does not change, or zero if it never does.
func nextChange(t time.Time) time.Time {
	_, end := t.ZoneBounds()
	if !end.IsZero() && !end.After(t) { // package time ends a leap year's last period a day early
		return end.Add(24 * time.Hour)
	}
	return end
}

func later(x, y time.Time) time.Time {
	if x.After(y) {
		return x
	}
	return y
}
