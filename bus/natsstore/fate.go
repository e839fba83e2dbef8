package natsstore

import (
	"cmp"
	"context"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Fates reads the records before the notes, as a note is stored before the progress that relies on it.
func (s *store) Fates(ctx context.Context, events []driver.Retained) (map[driver.ID][]driver.Fate, error) {
	clients, err := s.listClients(ctx)
	if err != nil {
		return nil, err
	}
	blocks := &blockCache{store: s, notes: map[string]func() ([]note, error){}}
	trails, err := inParallel(ctx, events, func(ctx context.Context, e driver.Retained) (trail, error) { return s.readTrail(ctx, e, blocks) })
	if err != nil {
		return nil, err
	}
	// Read this last: the notes of a message that is still there cannot have been pruned.
	stream, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return nil, err
	}
	err = forEach(ctx, clients, func(ctx context.Context, r *record) error {
		for _, c := range []checkpoint{r.Newest, r.History.Noted} {
			lost, err := s.server.hasLost(ctx, s.layout.events(), stream, c)
			if err != nil {
				return err
			}
			if lost { // and no process has rewound the client yet
				r.restartHistory(0)
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}

	fates, err := inParallel(ctx, trails, func(ctx context.Context, t trail) ([]driver.Fate, error) {
		return s.fatesOf(ctx, t, clients, max(stream.FirstSeq, 1))
	})
	if err != nil {
		return nil, err
	}
	all := map[driver.ID][]driver.Fate{}
	for i, t := range trails {
		if fates[i] != nil {
			all[t.ID] = append(all[t.ID], fates[i]...)
		}
	}
	return all, nil
}

// fatesOf returns nil if the store has nothing of the event. The stream begins at the message first.
func (s *store) fatesOf(ctx context.Context, t trail, clients []*record, first uint64) ([]driver.Fate, error) {
	fates, known := []driver.Fate{}, t.original.seq >= first
	for _, r := range clients {
		f, err := s.fateAt(ctx, t, r, first)
		if err != nil {
			return nil, err
		}
		if f.State == 0 {
			continue
		}
		f.Client = r.name()
		if q := s.queueOf(r.id); q != nil {
			f.Client = q.Name
		}
		fates, known = append(fates, f), known || f.State != driver.Unknown
	}
	if !known {
		return nil, nil
	}
	slices.SortFunc(fates, func(x, y driver.Fate) int { return cmp.Compare(x.Client, y.Client) })
	return fates, nil
}

// fateAt returns the fate of the event's latest delivery: the original, or the copy that has followed its death.
func (s *store) fateAt(ctx context.Context, t trail, r *record, first uint64) (driver.Fate, error) {
	var d delivery
	switch {
	case t.original.seq >= first:
		d = r.deliveryOf(t.original)
	case r.Subscriptions.covers(t.Topic):
		d.State = driver.Unknown
	}
	copied := t.lastNote(r.id, note.isCopy)
	death := t.lastDeath(r.id, d)
	if copied <= death || death < 0 && d.isKnown() {
		return s.applyNotes(ctx, t, r.id, d)
	}

	n := t.notes[copied]
	d = r.deliveryOf(place{redriveTopic, s.layout.partitionOf(t.Key), n.Seqs[0]})
	if d.seq < first || d.State == 0 {
		d.Fate = driver.Fate{State: driver.Unknown}
	}
	f, err := s.applyNotes(ctx, t, r.id, d)
	if n.Kind == redriven && f.State != driver.Discarded && f.State != driver.Lost {
		f.RedrivenAt = n.at
	}
	return f, err
}

// applyNotes corrects what the record says by the client's notes and dead letters.
func (s *store) applyNotes(ctx context.Context, t trail, client string, d delivery) (driver.Fate, error) {
	if drop := t.lastNote(client, func(n note) bool { return n.Kind == dropped && n.isAbout(d) }); drop >= 0 {
		return t.notes[drop].fate(driver.Lost), nil
	}
	death := t.lastDeath(client, d)
	if death < 0 && d.isKnown() {
		return d.Fate, nil // any letter is from an earlier delivery
	}

	letter, err := s.server.get(ctx, s.layout.dead(), query{Last: s.layout.subject("dead", client, t.Topic, t.ID.String())})
	if err != nil {
		return driver.Fate{}, err
	}
	removal := t.lastNote(client, func(n note) bool { return n.Kind == discarded || n.Kind == redriven })
	switch {
	case letter != nil:
		_, info := readDeadLetter(letter)
		f := info.fate(driver.Dead)
		f.At = letter.Time
		return f, nil
	case removal > death && t.notes[removal].Kind == discarded:
		return t.notes[removal].fate(driver.Discarded), nil
	case d.State == driver.Handled: // the letter is lost, or the first release has removed it
		return driver.Fate{State: driver.Unknown}, nil
	}
	return d.Fate, nil
}

// lastNote returns the index of the client's last note that passes the test, or -1.
func (t trail) lastNote(client string, test func(note) bool) int {
	for i, n := range slices.Backward(t.notes) {
		if n.Client == client && test(n) {
			return i
		}
	}
	return -1
}

func (t trail) lastDeath(client string, d delivery) int {
	return t.lastNote(client, func(n note) bool { return n.Kind == died && n.isAbout(d) })
}

func (info failureInfo) fate(state driver.State) driver.Fate {
	return driver.Fate{State: state, Error: string(info.Error), Stack: string(info.Stack), Attempts: info.Attempts}
}

func (n note) fate(state driver.State) driver.Fate {
	f := n.Failure.fate(state)
	f.At = n.at
	return f
}
