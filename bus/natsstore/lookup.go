package natsstore

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

// indexes are what Lookup searches.
type indexes struct {
	using           notify.Mutex // guards both
	letters, events index
}

func newIndexes(s *store) *indexes {
	names := layout{name: s.options.Name}
	letterIn := func(m *storedMessage) *driver.Event {
		e, _ := readDeadLetter(m)
		return e.Event
	}
	return &indexes{
		using:   notify.NewMutex(),
		letters: index{stream: names.dead(), eventIn: letterIn, limit: maxIndexed},
		events:  index{stream: names.events(), eventIn: s.eventIn, limit: maxIndexed},
	}
}

// eventIn decodes a message of the stream of events, and returns nil for a note.
func (s *store) eventIn(m *storedMessage) *driver.Event {
	if s.layout.isNote(m.Subject) {
		return nil
	}
	header := m.header()
	topic, _ := s.layout.topicOf(m.Subject, header)
	return decode(topic, header, m.Data, m.Seq, m.Time).Event
}

// PrepareLookups has nothing to do, as the first Lookup begins the indexes.
func (s *store) PrepareLookups() {}

// candidate is a message with a term's tag. It may have another term, or be gone.
type candidate struct {
	indexEntry
	index *index
}

func (s *store) Lookup(ctx context.Context, term driver.Term, limit int) (driver.Found, error) {
	found, pruned, err := s.lookUpOnce(ctx, term, limit)
	if pruned && err == nil { // its dead letter or a copy may stand in for that event now
		found, _, err = s.lookUpOnce(ctx, term, limit)
	}
	return found, err
}

// lookUpOnce also reports whether an event was pruned after the index had named it.
func (s *store) lookUpOnce(ctx context.Context, term driver.Term, limit int) (found driver.Found, pruned bool, err error) {
	candidates, complete, err := s.findCandidates(ctx, term)
	if err != nil {
		return found, false, err
	}
	found.Unsearched = !complete

	seen := map[driver.ID]bool{}
	for pageSize := firstPageSize; len(candidates) > 0; {
		page := candidates[:min(pageSize, len(candidates))]
		candidates = candidates[len(page):]
		messages, err := inParallel(ctx, page, func(ctx context.Context, c candidate) (*storedMessage, error) {
			return s.server.get(ctx, c.index.stream, query{Seq: c.seq})
		})
		if err != nil {
			return driver.Found{}, false, err
		}
		pageSize = pageSizeAfter(messages)
		for i, c := range page {
			pruned = pruned || messages[i] == nil && !c.isCopy
			e := c.eventWith(term, messages[i])
			switch {
			case e.Event == nil, c.isCopy && seen[e.ID]:
			case len(found.Events) == limit:
				found.More = true
				return found, pruned, nil
			default:
				found.Events, seen[e.ID] = append(found.Events, e), true
			}
		}
	}
	return found, pruned, nil
}

// findCandidates returns them in the order of Lookup, and reports whether the indexes have every message.
func (s *store) findCandidates(ctx context.Context, term driver.Term) (candidates []candidate, complete bool, err error) {
	x, deadline := s.indexes, time.Now().Add(indexingTime)
	complete = true
	err = x.using.Do(ctx, func() error {
		// The events come first, as a letter is stored before its event is pruned.
		for _, each := range []*index{&x.events, &x.letters} {
			hasAll, err := each.update(ctx, s, deadline)
			if err != nil {
				return err
			}
			complete = complete && hasAll
		}
		candidates = x.find(term)
		return nil
	})
	if term.Kind != driver.ByFlow {
		slices.Reverse(candidates)
	}
	return candidates, complete, err
}

// find returns the candidates, oldest first. A copy counts only if its original is pruned, so it is older than all that are not.
func (x *indexes) find(term driver.Term) []candidate {
	var copies, originals []candidate
	tag, orphaned := term.Tag(), map[uint32]bool{} // by the tag of the ID
	for _, each := range []*index{&x.letters, &x.events} {
		for _, entry := range each.entries {
			switch {
			case entry.tags[term.Kind] != tag:
			case entry.isCopy:
				copies, orphaned[entry.tags[driver.ByID]] = append(copies, candidate{entry, each}), true
			default:
				originals = append(originals, candidate{entry, each})
			}
		}
	}
	for _, c := range originals {
		delete(orphaned, c.tags[driver.ByID])
	}
	copies = slices.DeleteFunc(copies, func(c candidate) bool { return !orphaned[c.tags[driver.ByID]] })
	return append(copies, originals...)
}

// eventWith returns no event unless the candidate's message is there and has the term.
func (c candidate) eventWith(term driver.Term, m *storedMessage) driver.Retained {
	if m == nil {
		return driver.Retained{}
	}
	e := driver.Retained{Event: c.index.eventIn(m)}
	if e.Event == nil || !term.Matches(e.Event) {
		return driver.Retained{}
	}
	if term.Kind != driver.ByID {
		e.Data = nil // a page of payloads could be large
	}
	if isEventStream(c.index.stream) {
		e.Position = int64(m.Seq)
	}
	return e
}
