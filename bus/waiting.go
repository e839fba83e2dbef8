package bus

import (
	"context"
	"time"
)

// WaitingEvent is an event that has failed, or got [RetryAfter], and will be tried again.
// Later events of its key wait behind it.
type WaitingEvent struct {
	ID          ID
	Topic       string
	Key         string
	Source      string
	PublishedAt time.Time

	Attempts int       // spent so far
	Error    string    // the last one, up to 1 KiB
	RetryAt  time.Time // when the next attempt is due; in the past while that runs or waits for a worker
	Position int64     // its place among the client's waiting events, for [Page]
}

// WaitingEvents returns a page of the client's waiting events.
func (b *Bus) WaitingEvents(ctx context.Context, client string, page Page) ([]WaitingEvent, error) {
	limit, err := page.limit()
	if err != nil {
		return nil, err
	}
	stored, err := b.store.Waiting(ctx, client, page.After, limit)
	if err != nil {
		return nil, b.explain(client, err)
	}
	var waiting []WaitingEvent
	for _, w := range stored {
		e := w.Event
		waiting = append(waiting, WaitingEvent{
			ID: ID(e.ID), Topic: e.Topic, Key: e.Key, Source: e.Source, PublishedAt: e.PublishedAt(),
			Attempts: w.Attempts, Error: w.Error, RetryAt: w.RetryAt, Position: w.Position,
		})
	}
	return waiting, nil
}

// RetryNow ends the wait of those of the client's waiting events, and returns how many
// it found. The attempt counts like any other. With no IDs it does nothing.
func (b *Bus) RetryNow(ctx context.Context, client string, ids ...ID) (int, error) {
	n, err := b.store.RetryNow(ctx, client, selection(ids).IDs)
	return n, b.explain(client, err)
}

// GiveUp makes those of the client's waiting events dead letters, which lets the later events
// of their keys run, and returns how many it found. An attempt that is under way finishes
// first, and the letter stays even if that succeeds. A PerProcess client drops them instead.
// With no IDs it does nothing.
func (b *Bus) GiveUp(ctx context.Context, client string, ids ...ID) (int, error) {
	n, err := b.store.GiveUp(ctx, client, selection(ids).IDs)
	if n > 0 {
		b.log.Warn("waiting events given up; they are now dead letters, or dropped if the client is PerProcess", "client", client, "events", n)
	}
	return n, b.explain(client, err)
}
