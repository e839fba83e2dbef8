package natsstore

import (
	"context"
	"errors"
	"time"
)

// landmark is the newest message that a client has come across. A server that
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

var errRewound = errors.New("the stream has lost its latest messages")

// checkLandmark fails if the stream has gone back, after taking the client back too.
func (q *queue) checkLandmark(ctx context.Context) error {
	s := q.store
	q.mu.Lock()
	id, newest, replays := q.id, q.newest, q.replays
	q.mu.Unlock()
	if newest.Seq == 0 {
		return nil
	}
	// The state comes first, or the stream could grow past the landmark in between.
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return err
	}
	m, err := s.server.get(ctx, s.layout.events(), query{Seq: newest.Seq})
	if pruned := m == nil && newest.Seq <= state.LastSeq; err != nil || pruned || m != nil && m.Time.Equal(newest.At) {
		return err
	}

	first, err := s.firstSince(ctx, newest.At.Add(time.Nanosecond))
	if err != nil {
		return err
	}
	var rewound bool
	_, err = s.update(ctx, id, func(r *record) error {
		if rewound = r.Version > 0 && r.Replays == replays; rewound {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.save(r)
			r.rewind(r.Subscriptions, first)
			r.Newest = landmark{}
		}
		return nil
	})
	if rewound && err == nil {
		s.log.Error("natsstore: the server has lost its latest messages, or the stream was made anew; the client goes on with what is there",
			"client", q.Name, "lostUpTo", newest.At)
		s.hint(id)
	}
	q.urgent.fire()
	return errors.Join(errRewound, err)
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
