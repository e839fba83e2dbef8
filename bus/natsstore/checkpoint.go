package natsstore

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/nats-io/nats.go/jetstream"
)

// checkpoint is a message that none of a client's cursors is beyond. A server that
// loses its latest writes gives their numbers to other messages, which the
// client's cursors would pass over. The checkpoint is then gone, or has another time.
type checkpoint struct {
	Seq uint64    `json:"seq"`
	At  time.Time `json:"at"`
}

func (l *checkpoint) raise(to checkpoint) {
	if to.Seq > l.Seq {
		*l = to
	}
}

// checkpointBefore returns the last message that the server stored before the time.
func (s *store) checkpointBefore(ctx context.Context, since time.Time) (checkpoint, error) {
	first, err := s.firstSince(ctx, since)
	if err != nil || first <= 1 {
		return checkpoint{}, err
	}
	m, err := s.server.get(ctx, s.layout.events(), query{Seq: first - 1})
	if m == nil {
		return checkpoint{first - 1, since.UTC()}, err // it is pruned
	}
	return checkpoint{m.Seq, m.Time}, nil
}

// lost reports whether the stream has gone back to before the checkpoint. The state
// must be read after the checkpoint and before the call, or the stream could grow past it in between.
func (s server) lost(ctx context.Context, stream string, state jetstream.StreamState, l checkpoint) (bool, error) {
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

// verifyCheckpoints takes the client back if the stream has gone back. It returns
// errRewound if cursors that were read before the call no longer hold.
//
// The record's checkpoint and this process's are both checked, as the higher one
// may be from after a loss, and so hide it.
func (s *store) verifyCheckpoints(ctx context.Context, id string) error {
	var own checkpoint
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
		q.syncNow.Send()
		return errRewound
	case own.Seq == 0 && r.Newest.Seq == 0:
		return nil
	}
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return err
	}
	for _, l := range slices.Compact([]checkpoint{own, r.Newest}) {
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
func (s *store) takeBack(ctx context.Context, checked *record, lost checkpoint) error {
	kept, err := s.checkpointBefore(ctx, lost.At.Add(time.Nanosecond))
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
			q.saveProgress(r)
		}
		r.rewind(r.Subscriptions, kept.Seq+1)
		for i := range r.Subscriptions {
			r.Subscriptions[i].Since = min(r.Subscriptions[i].Since, kept.Seq)
		}
		r.Newest = kept
		return nil
	})
	if err == nil {
		s.Log.Error("natsstore: the server has lost its latest messages, or the stream was made anew; the client goes on with what is there",
			"client", checked.name(), "lostUpTo", lost.At)
		s.notifyMembers(checked.id)
	}
	if q != nil {
		q.syncNow.Send()
	}
	return err
}

// verifyAllCheckpoints is verifyCheckpoints for every client, whether it runs or not.
func (s *store) verifyAllCheckpoints(ctx context.Context, all []*record) error {
	var rewound error
	for _, r := range all {
		err := s.verifyCheckpoints(ctx, r.id)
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
