package natsstore

import (
	"context"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// recentBytes is about the most payload that Recent returns.
const recentBytes = 32 << 20

func (s *store) Recent(ctx context.Context, limit int) (events []*driver.Event, err error) {
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return nil, err
	}
	for seq, size := state.LastSeq, 0; len(events) < limit && size < recentBytes && seq >= max(state.FirstSeq, 1); {
		window := make([]*driver.Event, min(uint64(limit-len(events)), seq, maxParallel))
		var places []int
		for i := range window {
			places = append(places, i)
		}
		err := inParallel(ctx, places, func(ctx context.Context, i int) error {
			m, err := s.server.get(ctx, s.layout.events(), query{Seq: seq - uint64(i)})
			if m != nil && !s.layout.isRedrive(m.Subject) {
				window[i] = decode(nameIn(m.Subject), m.header(), m.Data, m.Seq, m.Time).Event
			}
			return err
		})
		if err != nil {
			return nil, err
		}
		seq -= uint64(len(window))
		for _, e := range window {
			if e != nil {
				events, size = append(events, e), size+len(e.Data)
			}
		}
	}
	return events, nil
}

// firstSince returns the first message that the server stored at or after the time, or the next to come.
func (s *store) firstSince(ctx context.Context, since time.Time) (uint64, error) {
	state, err := s.server.state(ctx, s.layout.events())
	switch {
	case err != nil || state.Msgs == 0 || since.After(state.LastTime):
		return state.LastSeq + 1, err
	case !since.After(state.FirstTime):
		return state.FirstSeq, nil
	}
	m, err := s.server.get(ctx, s.layout.events(), query{Since: since, Next: ">"})
	if m == nil {
		return state.LastSeq + 1, err
	}
	return m.Seq, nil
}

func (s *store) Replay(ctx context.Context, client string, from time.Time) error {
	r, err := s.find(ctx, client)
	if err != nil || r.Version == 0 {
		return err
	}
	first, err := s.firstSince(ctx, from)
	if err != nil {
		return err
	}
	defer s.capacity.invalidate()
	if q := s.queueOf(r.id); q != nil {
		// The rewind ends every claim, so progress that is not stored by then is repeated.
		if err := q.sync(ctx); err != nil {
			return err
		}
	}
	return s.announce(ctx, r.id, func(r *record) error {
		r.rewind(r.where(subscription.chosen), first)
		return nil
	})
}

func (s *store) Forget(ctx context.Context, client string) (int, error) {
	r, err := s.find(ctx, client)
	if err != nil || r.Version == 0 {
		return 0, err
	}
	removed, err := s.removeSubscriptions(ctx, r.id, func(r *record) []subscription {
		gone := r.orphans()
		if len(gone) > 0 && len(gone) == len(r.Subscriptions)-1 {
			return slices.Clone(r.Subscriptions) // nobody is left to take what was redriven
		}
		return gone
	})
	lost := s.countRemoved(ctx, client, removed)
	if err != nil || len(removed.gone) == 0 {
		return lost, err
	}
	dead, err := s.removeLetters(ctx, r.id, driver.AllTopics, driver.Selection{All: true}, func(m *storedMessage) (bool, error) {
		topic := m.header().Get("ce-type")
		return removed.before.covers(topic) && !removed.after.covers(topic), nil
	})
	return lost + dead, err
}
