package console

import (
	"context"
	"errors"
	"net/http"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// maxPageBytes of payloads end a page of dead letters early.
const maxPageBytes = 4 << 20

// dead lists a page of a client's dead letters or, given an id, that event's.
func (c *console) dead(r *http.Request) (consoleapi.Letters, error) {
	page := consoleapi.Letters{Letters: []consoleapi.Letter{}}
	query := r.URL.Query()
	client, after, err := parsePaging(query, "dead letters", "dead")
	if err != nil {
		return page, err
	}
	var only bus.ID
	if query.Has("id") {
		if only, err = parseID(query.Get("id")); err != nil {
			return page, err
		}
	}

	size, last := 0, after
	err = c.eachLetter(r.Context(), client, after, maxPageEvents+1, func(d driver.DeadLetter) bool {
		if query.Has("id") && d.Event.ID != driver.ID(only) {
			return true
		}
		if len(page.Letters) == maxPageEvents || size > maxPageBytes {
			page.Next = last
			return false
		}
		letter := consoleapi.Letter{
			Client: client, Event: describeEvent(d.Event), Content: c.describeContent(d.Event),
			Attempts: d.Attempts, Error: d.Error, Stack: d.Stack, DiedAt: d.DiedAt,
		}
		page.Letters = append(page.Letters, letter)
		size, last = size+len(letter.Payload), d.Position
		return !query.Has("id")
	})
	return page, err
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
