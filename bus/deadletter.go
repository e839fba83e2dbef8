package bus

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const defaultPage, maxPage = 100, 10_000

// DeadLetter is an event that a client has given up on. It is a copy: changing
// it does not change what a redrive delivers. Its Topic and Payload are as they
// were published, before any upgrade.
type DeadLetter struct {
	ID          ID
	Topic       string
	Key         string
	Source      string
	PublishedAt time.Time
	Cause, Flow ID
	Headers     map[string]string // nil if the event has none
	Payload     []byte            // JSON, or the raw bytes of a stored payload that is not

	Attempts int
	Error    string // the last attempt's, up to 16 KiB
	Stack    string // if that attempt panicked
	DiedAt   time.Time
	Position int64 // its place among the client's dead letters, for [Page]
}

// Page selects a run of dead letters or waiting events. The zero Page is the first 100.
type Page struct {
	After int64 // the Position of the last one already seen
	Limit int   // up to 10,000
}

func (p Page) limit() (int, error) {
	if p.Limit < 0 || p.Limit > maxPage {
		return 0, fmt.Errorf("bus: Page.Limit is %d; use 1 to %d, and Page.After for the rest", p.Limit, maxPage)
	}
	return cmp.Or(p.Limit, defaultPage), nil
}

// DeadLetters returns a page of the client's dead letters, oldest first.
func (b *Bus) DeadLetters(ctx context.Context, client string, page Page) ([]DeadLetter, error) {
	limit, err := page.limit()
	if err != nil {
		return nil, err
	}
	stored, err := b.store.DeadLetters(ctx, client, page.After, limit)
	if err != nil {
		return nil, b.explain(client, err)
	}
	var letters []DeadLetter
	for _, d := range stored {
		letters = append(letters, copyLetter(d))
	}
	return letters, nil
}

// copyLetter shares nothing with the stored event, which other clients may still have queued.
func copyLetter(d driver.DeadLetter) DeadLetter {
	e := d.Event
	letter := DeadLetter{
		ID: ID(e.ID), Topic: e.Topic, Key: e.Key, Source: e.Source, PublishedAt: e.PublishedAt(),
		Cause: ID(e.Ancestry().Cause), Flow: ID(e.Ancestry().Flow), Payload: slices.Clone(e.JSON()),
		Attempts: d.Attempts, Error: d.Error, Stack: d.Stack, DiedAt: d.DiedAt, Position: d.Position,
	}
	if e.Extra != nil {
		letter.Headers = maps.Clone(e.Headers)
	}
	return letter
}

// Redrive puts those of the client's dead letters back in its queue, with fresh
// attempts, and returns how many it found. With no IDs it does nothing.
func (b *Bus) Redrive(ctx context.Context, client string, ids ...ID) (int, error) {
	return b.redrive(ctx, client, selection(ids))
}

// RedriveAll is [Bus.Redrive] for all the client's dead letters.
func (b *Bus) RedriveAll(ctx context.Context, client string) (int, error) {
	return b.redrive(ctx, client, driver.Selection{All: true})
}

// Discard deletes those of the client's dead letters, counts them as dropped,
// and returns how many it found. With no IDs it does nothing.
func (b *Bus) Discard(ctx context.Context, client string, ids ...ID) (int, error) {
	return b.discard(ctx, client, selection(ids))
}

// DiscardAll is [Bus.Discard] for all the client's dead letters.
func (b *Bus) DiscardAll(ctx context.Context, client string) (int, error) {
	return b.discard(ctx, client, driver.Selection{All: true})
}

func (b *Bus) redrive(ctx context.Context, client string, which driver.Selection) (int, error) {
	if b.stopping.Load() {
		return 0, ErrStopped
	}
	n, err := b.store.Redrive(ctx, client, which)
	return n, b.explain(client, err)
}

func (b *Bus) discard(ctx context.Context, client string, which driver.Selection) (int, error) {
	n, err := b.store.Discard(ctx, client, which)
	b.drops.add(client, n)
	return n, b.explain(client, err)
}

func selection(ids []ID) driver.Selection {
	var which driver.Selection
	for _, id := range ids {
		which.IDs = append(which.IDs, driver.ID(id))
	}
	return which
}
