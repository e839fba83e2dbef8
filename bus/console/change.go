package console

import (
	"context"
	"encoding/json"
	"errors"
	"net/http"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// maxChangeBytes has room for over 25,000 IDs.
const maxChangeBytes = 1 << 20

// An operation carries out a change, and returns how many events it acted on.
type operation func(context.Context, consoleapi.Change) (int, error)

// byID is a method of the bus that acts on some events of a client.
type byID func(ctx context.Context, client string, ids ...bus.ID) (int, error)

func (c *console) change(do operation) func(*http.Request) (consoleapi.Changed, error) {
	return func(r *http.Request) (changed consoleapi.Changed, err error) {
		if !c.options.AllowChanges {
			return changed, refuse(http.StatusForbidden, "this console is read-only; the app must set console.Options.AllowChanges")
		}
		change, err := readChange(r)
		if err != nil {
			return changed, err
		}
		changed.Count, err = do(r.Context(), change)
		if err != nil {
			return changed, unfinished{err, changed.Count}
		}
		return changed, nil
	}
}

func readChange(r *http.Request) (change consoleapi.Change, err error) {
	decoder := json.NewDecoder(http.MaxBytesReader(nil, r.Body, maxChangeBytes))
	decoder.DisallowUnknownFields()
	err = decoder.Decode(&change)
	change.Client = strings.TrimSpace(change.Client)
	switch _, tooLarge := errors.AsType[*http.MaxBytesError](err); {
	case tooLarge:
		return change, refuse(http.StatusRequestEntityTooLarge, `the body is over 1 MiB; send fewer IDs at a time, or "all"`)
	case err != nil:
		return change, refuse(http.StatusBadRequest, `the body must be JSON such as {"client":"NAME"}: %w`, err)
	case decoder.More():
		return change, refuse(http.StatusBadRequest, "the body goes on after its JSON object; send one change at a time")
	case change.Client == "":
		return change, refuse(http.StatusBadRequest, `the body names no client; add "client":"NAME"`)
	}
	return change, nil
}

func narrowed(change consoleapi.Change) bool {
	return change.Cause != "" || change.Query != "" || change.UpTo != nil || change.Count != nil
}

func onEvents(what string, some byID, all func(context.Context, string) (int, error)) operation {
	return func(ctx context.Context, change consoleapi.Change) (n int, err error) {
		if narrowed(change) {
			return 0, refuse(http.StatusBadRequest, `"cause", "q", "upTo" and "count" only narrow "all":true, on api/redrive and api/discard`)
		}
		if change.All == (len(change.IDs) > 0) {
			return 0, refuse(http.StatusBadRequest, `say which %s, with either "ids":[…] or "all":true`, what)
		}
		if change.All {
			return all(ctx, change.Client)
		}
		ids := make([]bus.ID, len(change.IDs))
		for i, text := range change.IDs {
			if ids[i], err = parseID(text); err != nil {
				return 0, err
			}
		}
		return some(ctx, change.Client, ids...)
	}
}

func onClient(do func(context.Context, string) error) operation {
	return func(ctx context.Context, change consoleapi.Change) (int, error) {
		if change.All || len(change.IDs) > 0 || narrowed(change) {
			return 0, refuse(http.StatusBadRequest, `pause and resume act on one whole client; send only "client"`)
		}
		return 0, do(ctx, change.Client)
	}
}
