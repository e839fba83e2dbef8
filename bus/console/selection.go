package console

import (
	"context"
	"math"
	"net/http"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// onLetters is onEvents for dead letters, of which a change may also take a group.
func (c *console) onLetters(some byID, all func(context.Context, string) (int, error)) operation {
	act := func(ctx context.Context, client string, ids ...bus.ID) (int, error) {
		n, err := some(ctx, client, ids...)
		if err == nil {
			c.summaries.removed(ctx, client, ids)
		}
		return n, err
	}
	plain := onEvents("dead letters", act, all)
	return func(ctx context.Context, change consoleapi.Change) (int, error) {
		if !narrowed(change) || !change.All || len(change.IDs) > 0 {
			return plain(ctx, change)
		}
		group, err := c.selectLetters(ctx, change)
		if err != nil {
			return 0, err
		}
		if change.Count != nil && group.count > *change.Count {
			return 0, refuse(http.StatusConflict, "%d dead letters match, and not %d as counted, so nothing was done; look at them again", group.count, *change.Count)
		}
		n, err := act(ctx, change.Client, group.ids...)
		if err == nil && group.shared > 0 {
			err = refuse(http.StatusConflict, "%d of the dead letters were left alone, as each shares its event's ID with a letter that was not selected; "+
				"name those IDs to take both", group.shared)
		}
		return n, err
	}
}

// letterGroup is the dead letters that a change has selected.
type letterGroup struct {
	count int
	ids   []bus.ID
	// A store takes every letter of an ID. So ids lacks these letters, whose
	// event has another that died later or does not pass the filter.
	shared int
}

func (c *console) selectLetters(ctx context.Context, change consoleapi.Change) (group letterGroup, err error) {
	filter, err := parseLetterFilter(change.Cause, change.Query)
	if err != nil {
		return group, err
	}
	upTo, err := parseLimits(change)
	if err != nil {
		return group, err
	}
	selected, others := map[bus.ID]int{}, map[bus.ID]bool{}
	err = c.eachSummary(ctx, change.Client, func(letter letterSummary) {
		if letter.position <= upTo && filter.passes(letter) {
			selected[letter.id]++
		} else {
			others[letter.id] = true
		}
	})
	for id, letters := range selected {
		group.count += letters
		if others[id] {
			group.shared += letters
		} else {
			group.ids = append(group.ids, id)
		}
	}
	return group, err
}

// parseLimits checks "count" and "upTo", and returns the last position that the change may take.
func parseLimits(change consoleapi.Change) (upTo int64, err error) {
	switch {
	case change.Count != nil && *change.Count < 0, change.UpTo != nil && *change.UpTo < 0:
		return 0, refuse(http.StatusBadRequest, `"count" and "upTo" cannot be negative; take them from api/causes`)
	case change.UpTo == nil:
		return math.MaxInt64, nil
	case *change.UpTo > 0:
		return *change.UpTo, nil
	case change.Count == nil:
		return 0, refuse(http.StatusBadRequest, `an "upTo" of 0 limits nothing; take it from api/causes?client=NAME, or add "count"`)
	}
	return math.MaxInt64, nil
}

// eachSummary visits all the client's dead letters, also those beyond the summaries that are kept.
func (c *console) eachSummary(ctx context.Context, client string, visit func(letterSummary)) error {
	lists, err := c.summaries.refresh(ctx, client)
	if err != nil {
		return err
	}
	var after int64
	for _, list := range lists {
		for _, letter := range list.letters {
			visit(letter)
			after = letter.position
		}
	}
	return c.eachLetter(ctx, client, after, summaryBatch, func(d driver.DeadLetter) bool {
		visit(summarize(client, d))
		return true
	})
}
