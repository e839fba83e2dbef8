package console

import (
	"context"
	"errors"
	"net/http"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const (
	maxPageBytes = 4 << 20         // of payloads end a page of dead letters early
	maxPageTime  = 2 * time.Second // and so does looking this long for letters that pass a filter
)

// dead lists a page of a client's dead letters that pass the filter or, given an id, that event's.
func (c *console) dead(r *http.Request) (consoleapi.Letters, error) {
	page := consoleapi.Letters{Letters: []consoleapi.Letter{}}
	query := r.URL.Query()
	client, after, err := parsePaging(query, "dead letters", "dead")
	if err != nil {
		return page, err
	}
	filter, err := parseLetterFilter(query.Get("cause"), query.Get("q"))
	if err != nil {
		return page, err
	}
	var only bus.ID
	if query.Has("id") {
		if only, err = parseID(query.Get("id")); err != nil {
			return page, err
		}
	}

	size, last, deadline := 0, after, time.Now().Add(maxPageTime)
	err = c.eachCandidate(r.Context(), client, after, filter, func(d driver.DeadLetter) bool {
		wanted := (!query.Has("id") || d.Event.ID == driver.ID(only)) && (filter.empty() || filter.passes(summarize(client, d)))
		full := len(page.Letters) == maxPageEvents || size > maxPageBytes
		late := !filter.empty() && last > after && time.Now().After(deadline)
		if wanted && full || late {
			page.Next = last
			return false
		}
		last = d.Position
		if !wanted {
			return true
		}
		letter := consoleapi.Letter{
			Client: client, Event: describeEvent(d.Event), Content: c.describeContent(d.Event),
			Attempts: d.Attempts, Error: d.Error, Stack: d.Stack, DiedAt: d.DiedAt,
		}
		page.Letters = append(page.Letters, letter)
		size += len(letter.Payload)
		return !query.Has("id")
	})
	return page, err
}

// eachCandidate is eachLetter, but steps over the letters whose summaries do not pass the filter.
// What it visits comes from the store, so a summary that has outlived its letter does no harm.
func (c *console) eachCandidate(ctx context.Context, client string, after int64, filter letterFilter, visit func(driver.DeadLetter) bool) error {
	var known []letterSummary
	if !filter.empty() {
		known = c.summaries.peek(ctx, client)
	}
	for _, summary := range known {
		if summary.position <= after {
			continue
		}
		after = summary.position
		if !filter.passes(summary) {
			continue
		}
		letters, err := c.observed.Store.DeadLetters(ctx, client, summary.position-1, 1)
		if err != nil || len(letters) == 0 || !visit(letters[0]) {
			return err
		}
		after = letters[0].Position
	}
	return c.eachLetter(ctx, client, after, maxPageEvents+1, visit)
}

// eachLetter visits the client's dead letters until visit returns false. It
// reads the store, because Bus.DeadLetters would encode every payload.
func (c *console) eachLetter(ctx context.Context, client string, after int64, batch int, visit func(driver.DeadLetter) bool) error {
	for ctx.Err() == nil {
		letters, err := c.observed.Store.DeadLetters(ctx, client, after, batch)
		if errors.Is(err, driver.ErrNoClient) {
			_, err = c.bus.DeadLetters(ctx, client, bus.Page{Limit: 1}) // for the error that suggests a name
		}
		if err != nil {
			return err
		}
		for _, letter := range letters {
			if after = letter.Position; !visit(letter) {
				return nil
			}
		}
		if len(letters) < batch {
			return nil
		}
	}
	return ctx.Err()
}
