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

func (s *store) Lookup(ctx context.Context, term driver.Term, limit int) (found driver.Found, err error) {
	var candidates []candidate
	x, deadline := s.indexes, time.Now().Add(indexingTime)
	err = x.using.Do(ctx, func() error {
		for _, each := range []*index{&x.letters, &x.events} {
			complete, err := each.update(ctx, s, deadline)
			if err != nil {
				return err
			}
			found.Unsearched = found.Unsearched || !complete
		}
		candidates = x.find(term)
		return nil
	})
	if err != nil {
		return driver.Found{}, err
	}
	if term.Kind != driver.ByFlow {
		slices.Reverse(candidates)
	}

	seen := map[driver.ID]bool{}
	for page := range slices.Chunk(candidates, maxParallel) {
		events, err := inParallel(ctx, page, func(ctx context.Context, c candidate) (driver.Retained, error) { return s.readCandidate(ctx, c, term) })
		if err != nil {
			return driver.Found{}, err
		}
		for i, e := range events {
			switch {
			case e.Event == nil, page[i].isCopy && seen[e.ID]:
			case len(found.Events) == limit:
				found.More = true
				return found, nil
			default:
				found.Events, seen[e.ID] = append(found.Events, e), true
			}
		}
	}
	return found, nil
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

// readCandidate returns no event unless the message is there and has the term.
func (s *store) readCandidate(ctx context.Context, c candidate, term driver.Term) (driver.Retained, error) {
	m, err := s.server.get(ctx, c.index.stream, query{Seq: c.seq})
	if m == nil {
		return driver.Retained{}, err
	}
	e := driver.Retained{Event: c.index.eventIn(m)}
	if e.Event == nil || !term.Matches(e.Event) {
		return driver.Retained{}, nil
	}
	if term.Kind != driver.ByID {
		e.Data = nil // a page of payloads could be large
	}
	if isEventStream(c.index.stream) {
		e.Position = int64(m.Seq)
	}
	return e, nil
}
