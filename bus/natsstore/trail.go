package natsstore

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxLocateSteps is how many messages are read in search of an event that has no Position.
const maxLocateSteps = 32

// trail is what the stream of events has of one event.
type trail struct {
	*driver.Event
	original place  // zero if it is pruned, or was only ever sent to single clients
	notes    []note // those on its own subject, oldest first, and then those of its blocks
}

func (s *store) readTrail(ctx context.Context, e driver.Retained, blocks *blockCache) (t trail, err error) {
	t.Event = e.Event
	t.notes, err = s.readNotes(ctx, s.layout.eventNotes(e.ID))
	if err != nil {
		return t, err
	}
	m, err := s.locate(ctx, e, t.notes)
	switch {
	case err != nil:
		return t, err
	case m == nil:
	case s.layout.isRedrive(m.Subject): // the first release makes a copy without a note
		t.notes = slices.Insert(t.notes, 0, note{Kind: moved, Client: nameIn(m.Subject), Seqs: []uint64{m.Seq}})
	default:
		// Another program may have chosen a partition that is not the key's.
		partition, _ := strconv.Atoi(m.Subject[strings.LastIndex(m.Subject, ".")+1:])
		t.original = place{nameIn(m.Subject), partition, m.Seq}
	}

	var subjects []string
	if t.original.seq > 0 {
		subjects = append(subjects, s.layout.blockNotes(t.original.seq))
	}
	for _, n := range t.notes {
		if n.isCopy() {
			subjects = append(subjects, s.layout.blockNotes(n.Seqs[0]))
		}
	}
	for _, subject := range subjects {
		drops, err := blocks.read(ctx, subject)
		if err != nil {
			return t, err
		}
		t.notes = append(t.notes, drops...)
	}
	return t, nil
}

func (n note) isCopy() bool { return (n.Kind == redriven || n.Kind == moved) && len(n.Seqs) == 1 }

// blockCache reads the notes of each block once, for all the events of a call.
type blockCache struct {
	store *store
	mu    sync.Mutex
	notes map[string]func() ([]note, error)
}

func (c *blockCache) read(ctx context.Context, subject string) ([]note, error) {
	c.mu.Lock()
	if c.notes[subject] == nil {
		c.notes[subject] = sync.OnceValues(func() ([]note, error) { return c.store.readNotes(ctx, subject) })
	}
	read := c.notes[subject]
	c.mu.Unlock()
	return read()
}

// locate returns the event's message, or nil. Without a Position or a
// note that has one, it reads the event's subject from when the event was due there.
func (s *store) locate(ctx context.Context, e driver.Retained, notes []note) (*storedMessage, error) {
	subject := s.layout.eventSubject(e.Topic, s.layout.partitionOf(e.Key))
	next, steps := query{Seq: uint64(e.Position)}, 1
	switch {
	case e.Position > 0:
	case len(notes) > 0 && len(notes[0].Seqs) > 0:
		next.Seq = notes[0].Seqs[0]
	case e.Delayed():
		next, steps = query{Since: e.Due, Next: subject}, maxLocateSteps
	default:
		next, steps = query{Since: e.PublishedAt(), Next: subject}, maxLocateSteps
	}
	for range steps {
		m, err := s.server.get(ctx, s.layout.events(), next)
		if m == nil {
			return nil, err
		}
		if !s.layout.isNote(m.Subject) && s.eventIn(m).ID == e.ID { // a restored stream gives the Position to another
			return m, nil
		}
		next = query{Seq: m.Seq + 1, Next: subject}
	}
	return nil, nil
}
