package natsstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// landmark is a message that none of a client's cursors is beyond. A server that
// loses its latest writes gives their numbers to other messages, which the
// client's cursors would pass over. The landmark is then gone, or has another time.
type landmark struct {
	Seq uint64    `json:"seq"`
	At  time.Time `json:"at"`
}

func (l *landmark) raise(to landmark) {
	if to.Seq > l.Seq {
		*l = to
	}
}

// landmarkBefore returns the last message that the server stored before the time.
func (s *store) landmarkBefore(ctx context.Context, since time.Time) (landmark, error) {
	first, err := s.firstSince(ctx, since)
	if err != nil || first <= 1 {
		return landmark{}, err
	}
	m, err := s.server.get(ctx, s.layout.events(), query{Seq: first - 1})
	if m == nil {
		return landmark{first - 1, since.UTC()}, err // it is pruned
	}
	return landmark{m.Seq, m.Time}, nil
}

// lost reports whether the stream has gone back to before the landmark. The state
// must be read after the landmark and before the call, or the stream could grow past it in between.
func (s server) lost(ctx context.Context, stream string, state jetstream.StreamState, l landmark) (bool, error) {
	if l.Seq == 0 || l.Seq == state.LastSeq && l.At.Equal(state.LastTime) {
		return false, nil
	}
	m, err := s.get(ctx, stream, query{Seq: l.Seq})
	if err != nil {
		return false, err
	}
	if m == nil {
		return l.Seq > state.LastSeq, nil // otherwise it was pruned
	}
	return !m.Time.Equal(l.At), nil
}

var errRewound = errors.New("natsstore: the client's cursors have just been moved back")

// checkLandmarks takes the client back if the stream has gone back. It returns
// errRewound if cursors that were read before the call no longer hold.
//
// The record's landmark and this process's are both checked, as the higher one
// may be from after a loss, and so hide it.
func (s *store) checkLandmarks(ctx context.Context, id string) error {
	var own landmark
	var replays int
	q := s.queueOf(id)
	if q != nil {
		q.mu.Lock()
		own, replays = q.newest, q.replays
		q.mu.Unlock()
	}
	r, _, err := s.read(ctx, id)
	switch {
	case err != nil:
		return err
	case q != nil && r.Replays != replays:
		q.urgent.fire()
		return errRewound
	case own.Seq == 0 && r.Newest.Seq == 0:
		return nil
	}
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return err
	}
	for _, l := range slices.Compact([]landmark{own, r.Newest}) {
		lost, err := s.server.lost(ctx, s.layout.events(), state, l)
		if err != nil {
			return err
		}
		if lost {
			return cmp.Or(s.takeBack(ctx, r, l), errRewound)
		}
	}
	return nil
}

// takeBack makes the client go on from the first message that came after the
// loss, unless another process has moved its cursors since checked was read.
func (s *store) takeBack(ctx context.Context, checked *record, lost landmark) error {
	kept, err := s.landmarkBefore(ctx, lost.At.Add(time.Nanosecond))
	if err != nil {
		return err
	}
	q := s.queueOf(checked.id)
	_, err = s.update(ctx, checked.id, func(r *record) error {
		if r.Version == 0 || r.Replays != checked.Replays {
			return errRewound
		}
		if q != nil {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.save(r)
		}
		r.rewind(r.Subscriptions, kept.Seq+1)
		for i := range r.Subscriptions {
			r.Subscriptions[i].Since = min(r.Subscriptions[i].Since, kept.Seq)
		}
		r.Newest = kept
		return nil
	})
	if err == nil {
		s.log.Error("natsstore: the server has lost its latest messages, or the stream was made anew; the client goes on with what is there",
			"client", checked.name(), "lostUpTo", lost.At)
		s.hint(checked.id)
	}
	if q != nil {
		q.urgent.fire()
	}
	return err
}

// checkAllLandmarks is checkLandmarks for every client, whether it runs or not.
func (s *store) checkAllLandmarks(ctx context.Context, all []*record) error {
	var rewound error
	for _, r := range all {
		err := s.checkLandmarks(ctx, r.id)
		if errors.Is(err, errRewound) {
			rewound = err
		} else if err != nil {
			return err
		}
	}
	return rewound
}

// rewind makes the subscriptions go on from the given message, unless they are before it.
func (r *record) rewind(subscriptions []subscription, first uint64) {
	r.Replays++
	for i := range r.Partitions {
		p := &r.Partitions[i]
		p.Epoch, p.Retry = p.Epoch+1, retry{}
		for _, s := range subscriptions {
			p.setCursor(s, min(p.cursor(s), first-1))
		}
	}
}
