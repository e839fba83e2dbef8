package natsstore

import "context"

// Whoever frees the partition of an evicted member sets its Crashed. Each later owner passes
// that on to its dispatcher, which then marks attempts (see package dispatch), until
// one has an outcome there. A partition runs one attempt at a time, so it has one Mark.

// boundCrashes lowers Crashed to the end of the stream in this process's partitions,
// so that events which are published from now on need no marks.
func (s *store) boundCrashes(ctx context.Context, r *record) {
	var unbounded []*progress
	for i := range r.Partitions {
		if p := &r.Partitions[i]; p.Owner == s.process && p.Crashed == never {
			unbounded = append(unbounded, p)
		}
	}
	if len(unbounded) == 0 {
		return
	}
	last, err := s.lastCheckpoint(ctx)
	if err != nil {
		return // the next sync tries again, and until then more is marked than need be
	}
	for _, p := range unbounded {
		p.Crashed = last.Seq
	}
}

// reportCrash tells the dispatcher if an earlier owner has crashed. It needs queue.mu.
func (c *claim) reportCrash() {
	if c.Crashed > 0 {
		c.queue.dispatcher.Recover(int64(c.Crashed), c.partition)
	}
}

// storeMark stores the mark of an attempt that is about to start.
func (q *queue) storeMark(ctx context.Context, m *message, crashes int) error {
	q.mu.Lock()
	m.Ref.claim.Mark = mark{Seq: uint64(m.Seq), Crashes: crashes}
	q.mu.Unlock()
	err := q.sync(ctx)
	if err == nil {
		err = q.checkClaim(m) // a sync stores nothing of a claim that has ended
	}
	if err != nil {
		q.lowerMark(m, m.Crashes)
	}
	return err
}

// unmark takes back the mark of an attempt that may still be running.
func (q *queue) unmark(ctx context.Context, unmark settlement) error {
	lowered := q.lowerMark(unmark.Message, unmark.Mark)
	if !lowered {
		return nil
	}
	return q.sync(ctx)
}

// lowerMark lowers the message's mark in memory, and reports whether it was higher.
func (q *queue) lowerMark(m *message, crashes int) (lowered bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	c := q.claims[m.Partition] // a later claim than the message's has taken the mark over
	if c == nil || c.Mark.Seq != uint64(m.Seq) || c.Mark.Crashes <= crashes {
		return false
	}
	c.Mark.Crashes = crashes
	if crashes == 0 {
		c.Mark = mark{}
	}
	return true
}
