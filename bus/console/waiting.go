package console

import (
	"context"
	"net/http"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// waitingBatch events are read at a time to find the IDs of all.
const waitingBatch = 1_000

// waiting lists a page of a client's waiting events.
func (c *console) waiting(r *http.Request) (consoleapi.WaitingEvents, error) {
	page := consoleapi.WaitingEvents{Events: []consoleapi.WaitingEvent{}}
	client, after, err := parsePaging(r.URL.Query(), "waiting events", "waiting")
	if err != nil {
		return page, err
	}
	events, err := c.bus.WaitingEvents(r.Context(), client, bus.Page{After: after, Limit: maxPageEvents + 1})
	if err != nil {
		return page, err
	}
	if len(events) > maxPageEvents {
		events = events[:maxPageEvents]
		page.Next = events[maxPageEvents-1].Position
	}
	for _, e := range events {
		page.Events = append(page.Events, consoleapi.WaitingEvent{
			Client: client, ID: e.ID.String(), Topic: e.Topic, Key: e.Key, Source: e.Source, PublishedAt: e.PublishedAt,
			Attempts: e.Attempts, Error: e.Error, RetryAt: e.RetryAt,
		})
	}
	return page, nil
}

// onWaiting lists all waiting events before it acts on any. Giving one up lets the next of its
// key run and fail, so acting page by page could make dead letters of the whole backlog.
func (c *console) onWaiting(act byID) operation {
	return onEvents("waiting events", act, func(ctx context.Context, client string) (int, error) {
		ids, err := c.waitingIDs(ctx, client)
		if err != nil {
			return 0, err
		}
		return act(ctx, client, ids...)
	})
}

func (c *console) waitingIDs(ctx context.Context, client string) (ids []bus.ID, err error) {
	page := bus.Page{Limit: waitingBatch}
	for ctx.Err() == nil {
		events, err := c.bus.WaitingEvents(ctx, client, page)
		if err != nil {
			return nil, err
		}
		for _, e := range events {
			ids = append(ids, e.ID)
			page.After = e.Position
		}
		if len(events) < page.Limit {
			return ids, nil
		}
	}
	return nil, ctx.Err()
}
