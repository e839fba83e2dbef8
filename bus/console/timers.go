package console

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// timers lists the first timers to fall due: those that one client has set, or all.
func (c *console) timers(r *http.Request) (consoleapi.Timers, error) {
	page := consoleapi.Timers{Timers: []consoleapi.Timer{}}
	client := strings.TrimSpace(r.URL.Query().Get("client"))

	// A timer keeps the name that its client had when it was set.
	sources, presentNames, known := []string{client}, map[string]string{}, client == ""
	for _, m := range c.observed.Clients() {
		for _, former := range m.FormerNames {
			presentNames[former] = m.Name
		}
		if m.Name == client {
			sources, known = append(sources, m.FormerNames...), true
		}
	}
	var events []*driver.Event
	for _, source := range sources {
		next, err := c.observed.Store.NextTimers(r.Context(), source, maxPageEvents+1)
		if err != nil {
			return page, fmt.Errorf("reading the timers: %w", err)
		}
		events = append(events, next...)
	}
	if len(events) == 0 && !known {
		_, err := c.bus.WaitingEvents(r.Context(), client, bus.Page{Limit: 1}) // fails unless the store knows the client
		return page, err
	}

	slices.SortStableFunc(events, func(a, b *driver.Event) int { return a.Due.Compare(b.Due) })
	page.More = len(events) > maxPageEvents
	for _, e := range events[:min(len(events), maxPageEvents)] {
		timer := consoleapi.Timer{Event: describeEvent(e), Name: e.Timer.Name, Due: e.Due}
		timer.Source = cmp.Or(presentNames[e.Source], e.Source)
		page.Timers = append(page.Timers, timer)
	}
	return page, nil
}
