package driver

import (
	"context"
	"time"
)

// Tracer is the part of a durable store that finds retained events, and tells what
// became of them. Its answers are the same in every process, and after a restart.
//
// The events that it returns may lack their payload and headers, unless they were looked up [ByID].
type Tracer interface {
	// Recent returns up to limit retained events, newest first. It may stop early if they are large.
	Recent(ctx context.Context, limit int) (Found, error)
	// Unreleased returns up to limit events that are stored and not yet queued, as
	// delayed ones are, in the order in which they fall due. Timers are not among them.
	Unreleased(ctx context.Context, limit int) (Found, error)

	// PrepareLookups says that this process will call Lookup, so that only apps which
	// do pay for an index. It does no I/O, and may come before Start.
	PrepareLookups()
	// Lookup returns up to limit of all the retained events and dead letters that
	// have the term: a flow's oldest first, and otherwise the newest first.
	Lookup(ctx context.Context, term Term, limit int) (Found, error)

	// Fates returns, by ID, what became of the events at each client that subscribes to their topic, or
	// did then. An event that the store does not have gets no entry, and one without subscribers an empty one.
	// If several retained events have one ID, a client may have a fate for each.
	Fates(ctx context.Context, events []Retained) (map[ID][]Fate, error)
}

// Retained is an event, with its place in the store.
type Retained struct {
	*Event
	Position int64 // zero if the event was not read from the store's retained events
}

// Found is the result of a search of the store.
type Found struct {
	Events     []Retained
	More       bool // it stopped before the end
	Unsearched bool // a Lookup could not reach every retained event
}

// CutTo returns the first events, up to the limit. A store reads one more than that, to tell whether there are More.
func CutTo(limit int, events []Retained) Found {
	return Found{Events: events[:min(len(events), limit)], More: len(events) > limit}
}

// Fate is what became of an event at one client.
type Fate struct {
	Client string
	State  State

	// An event that has failed or was dropped has these, as far as they are known.
	Error    string
	Stack    string
	Attempts int
	At       time.Time // when the next attempt is due, or when the event died, was discarded or was dropped

	RedrivenAt time.Time // when it was last redriven, unless it has been discarded or dropped since
}

// State is how far an event has come at one client.
type State int

// The states, from the one that most needs an operator.
const (
	Dead          State = iota + 1
	Retrying            // see Admin.Waiting
	Waiting             // it is queued or running, and has not failed
	Discarded           // its dead letter was removed, by Discard or Forget
	Lost                // it was dropped: by AtMostOnce, or with its subscription
	Unknown             // the store has no record, as where a process of format 1 may have settled it
	Handled             // only if the store is sure of it
	NotSubscribed       // it was released before the subscription, or while the client was switched off
)

// The Error of an event that was dropped without a failed attempt. These are stored.
const (
	LostToFullQueue    = "the queue was full, and the module is AtMostOnce"
	LostToInterruption = "its only attempt began, and no outcome was stored, as after a crash; it may have succeeded"
	LostToUnsubscribe  = "the subscription ended while it was queued"
)
