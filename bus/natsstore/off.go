package natsstore

import "context"

// A client is switched off while its record has a gap without an end. Its subscriptions,
// cursors and dead letters stay as they are, and so does its backlog from before the gap.
//
// A process that has it off begins the gap when no live process has it on, and so a rolling
// deploy takes nothing from the replicas that still run it. Subscribe ends the gap.

func (r *record) off() bool { return r.Gaps.endless() }

// needsSwitchOff reports whether the client is on, although no live process has it on.
func (r *record) needsSwitchOff() bool {
	return !r.off() && !r.hasMember(func(m member) bool { return m.alive() && m.Local })
}

// expectsOff reports whether the client is likely to be off, for when its record cannot be read.
func (q *queue) expectsOff() bool {
	saved := q.store.backup.find(q.Name)
	return q.Off || q.Elsewhere && saved != nil && saved.off()
}

// switchOffIfUnused switches the client off, if this process has it off and no other has it on.
func (q *queue) switchOffIfUnused(ctx context.Context) error {
	s := q.store
	if !q.Off || !q.cached.Load().needsSwitchOff() {
		return nil
	}
	// An earlier run may have left events in the outbox, which belong to the backlog. Go on
	// after a timeout, as the stream may be full until this client stops holding up pruning.
	flushing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_ = s.outbox.flush(flushing)

	var switched bool
	_, err := s.updateRecord(ctx, q.recordID(), func(r *record) error {
		switched = r.needsSwitchOff()
		if !switched {
			return nil
		}
		last, err := s.lastCheckpoint(ctx)
		if err != nil {
			return err
		}
		r.Version++
		r.Gaps = append(r.Gaps, gap{span{last.Seq, never}, r.Version})
		r.Newest.raise(last)
		return nil
	})
	if err != nil {
		return err
	}
	if switched {
		s.Log.Info("module is switched off; it keeps its backlog and dead letters, and gets no new events", "client", q.Name)
	}
	s.capacity.clientChanged(ctx, q.recordID())
	return q.sync(ctx)
}

// switchOn ends the gap at the message last. It moves each cursor up to the next event
// for the client, so that only a partition with a backlog has to read through the gap.
func (s *store) switchOn(ctx context.Context, r *record, last uint64) error {
	heads, err := s.firstQueued(ctx, r)
	if err != nil {
		return err
	}
	lowest := last
	for _, at := range s.layout.topicPartitions(r.Subscriptions.where(subscription.explicit)) {
		cursor := last
		if head, ok := heads[at]; ok {
			cursor = head - 1
		}
		r.Partitions[at.partition].advance(cursor, at.subscription)
		lowest = min(lowest, cursor)
	}
	r.Version++
	r.Gaps = r.Gaps.without(span{last, never})
	for len(r.Gaps) > 0 && r.Gaps[0].Last <= lowest {
		r.addChange(r.Gaps[0].asChange(last))
		r.Gaps = r.Gaps[1:]
	}
	return nil
}

// undoSwitchOff removes the gap that has no end, so that the client gets its events. It is for a process
// that has the client on and finds it off: that one was taken for dead, or was just starting.
func (r *record) undoSwitchOff() {
	if r.off() {
		r.Version++
		r.Gaps = r.Gaps[:len(r.Gaps)-1]
	}
}
