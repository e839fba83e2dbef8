package natsstore

import (
	"context"
	"maps"
	"slices"
	"time"
)

// lastSeen is a member's latest heartbeat, and when this process first saw it.
type lastSeen struct{ heartbeat, at time.Time }

// keepInSync is the goroutine that calls sync, for each heartbeat and on request.
func (q *queue) keepInSync(ctx context.Context) {
	heartbeat := time.NewTicker(heartbeatEvery)
	defer heartbeat.Stop()
	conn := q.store.server.conn
	reconnects := conn.Stats().Reconnects
	for {
		select {
		case <-ctx.Done():
			return
		case <-heartbeat.C:
		case <-q.syncNow:
		case <-q.syncSoon:
			q.syncNow.Wait(ctx, saveWithin)
		}
		// Messages in transit are lost with a connection, and a consumer never sends them again.
		if now := conn.Stats().Reconnects; now != reconnects {
			reconnects = now
			q.dispatcher.Reload()
		}
		q.store.warn("storing a client's progress", q.sync(ctx))
		q.store.warn("a module is not switched off yet", q.switchOffIfUnused(ctx))
	}
}

// sync updates the record with this process's heartbeat and progress, and with the
// partitions that it takes and gives up. Then it applies the stored record to the queue.
func (q *queue) sync(ctx context.Context) error {
	return q.syncing.Do(ctx, func() error {
		if q.recordID() == "" {
			return nil
		}
		if err := q.syncRecord(ctx); err != nil {
			return err
		}
		q.store.warn("dropped events are not noted yet", q.noteDrops(ctx)) // the next sync tries again
		return nil
	})
}

// syncRecord needs q.syncing.
func (q *queue) syncRecord(ctx context.Context) error {
	id, began := q.recordID(), time.Now()
	var sentHeartbeat, othersAffected bool
	r, err := q.store.updateRecord(ctx, id, func(r *record) error {
		q.mu.Lock()
		defer q.mu.Unlock()
		storedPending := r.History.Pending[q.store.process]
		q.requestHandlers()
		q.saveProgress(r)
		q.saveAttempts(r)
		q.confirmSkipped(r) // an earlier write that got no answer may have arrived
		q.addSkipReceipt(r)
		q.reportRemoved(r)
		q.evictSilent(r)
		if !q.Elsewhere {
			r.undoSwitchOff()
		}
		worked := r.Members[q.store.process].Works
		sentHeartbeat = q.register(r, began)
		if !sentHeartbeat && !q.closed {
			r.History.undoShrinking(q.store.process, storedPending)
		}
		r.interruptPending()
		freed := q.rebalance(r)
		othersAffected = freed || worked != r.Members[q.store.process].Works
		return nil
	})
	// A write that timed out may still arrive. A heartbeat makes sure that the next sync writes, and so overrules it.
	q.mustHeartbeat = err != nil
	if err != nil {
		return err
	}
	if othersAffected {
		q.store.notifyMembers(id)
	}
	q.store.boundCrashes(ctx, r)
	q.mu.Lock()
	defer q.mu.Unlock()
	q.confirmSkipped(r)
	q.apply(r)
	if sentHeartbeat {
		q.heartbeatAt = began
		q.dispatcher.SetLease(began.Add(leaseLength))
	}
	return nil
}

// leave stores the last progress and gives up all claims. Call it after the queue's goroutines have ended.
func (q *queue) leave(ctx context.Context) error {
	q.mu.Lock()
	q.closed = true
	q.mu.Unlock()
	err := q.sync(ctx)
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(q.claims)
	for _, a := range q.dispatcher.Running() {
		if a.Ref.deleted && !a.Ref.acked { // Stop has given up on this attempt, and the event will not come again
			a.Ref.abandoned = true
			q.dispatcher.Abandon(a.Message)
		}
	}
	return err
}

// The methods below need q.mu.

// evictSilent removes the members whose heartbeat has not changed for evictAfter.
func (q *queue) evictSilent(r *record) {
	now := time.Now()
	if now.Sub(q.syncedAt) > leaseLength {
		q.lastSeen = nil // start over, as this process's outage may have stopped the others' heartbeats too
	}
	all := map[string]lastSeen{}
	for process, m := range r.Members {
		seen := q.lastSeen[process]
		if !seen.heartbeat.Equal(m.Heartbeat) {
			seen = lastSeen{m.Heartbeat, now}
		}
		all[process] = seen
		if now.Sub(seen.at) > evictAfter && process != q.store.process {
			delete(r.Members, process)
		}
	}
	q.lastSeen, q.syncedAt = all, now
}

// register updates this process's entry among the members, and reports whether that has a new heartbeat.
func (q *queue) register(r *record, now time.Time) (heartbeat bool) {
	if q.closed {
		delete(r.Members, q.store.process)
		return false
	}
	m, known := r.Members[q.store.process]
	heartbeat = !known || q.mustHeartbeat || now.Sub(q.heartbeatAt) > minHeartbeatGap
	if heartbeat {
		m.Heartbeat = now.UTC()
	}
	m.Topics, m.Seen = slices.Sorted(maps.Keys(q.declared)), r.Version
	m.Local, m.Works = !q.Elsewhere, !q.workingSince.IsZero()
	r.Members[q.store.process] = m
	// Apply the pause before storing Seen: Pause returns once every member reports this version.
	if r.Paused {
		q.dispatcher.SetPaused(true)
	}
	return heartbeat
}

// requestHandlers sets Needs in each partition that waits for a handler which
// this process lacks, so that the partition is assigned to a process that has one.
func (q *queue) requestHandlers() {
	for _, m := range q.dispatcher.Firsts() {
		if m.Unroutable {
			m.Ref.claim.Needs = m.Event.Topic
		}
	}
}

// saveProgress copies the progress of this process's valid claims into the record.
func (q *queue) saveProgress(r *record) {
	if q.cached.Load().Replays == r.Replays {
		r.Newest.raise(q.newest)
		r.History.Noted.raise(q.noted)
	}
	q.savePending(r)
	for _, c := range q.validClaims(r) {
		stored := &r.Partitions[c.partition]
		stored.catchUp(&c.progress, r.Subscriptions)
		stored.Needs = c.Needs
	}
}

// saveAttempts copies the claims' retries and marks. It is no part of saveProgress,
// so that Waiting lists no event before other processes can find it too.
func (q *queue) saveAttempts(r *record) {
	for _, c := range q.validClaims(r) {
		stored := &r.Partitions[c.partition]
		stored.Retry, stored.Mark, stored.Crashed = c.Retry, c.Mark, c.Crashed
	}
}

// validClaims returns the claims that the record still gives to this process.
func (q *queue) validClaims(r *record) (valid []*claim) {
	for p, c := range q.claims {
		if stored := &r.Partitions[p]; c != nil && stored.Owner == q.store.process && stored.Epoch == c.Epoch {
			valid = append(valid, c)
		}
	}
	return valid
}

// rebalance frees the partitions of evicted members, and those of this process that are assigned
// to another and run no attempt. It takes the free ones that are assigned here, and reports whether it freed any.
func (q *queue) rebalance(r *record) (freed bool) {
	self := q.store.process
	for p := range r.Partitions {
		stored, c := &r.Partitions[p], q.claims[p]
		_, ownerAlive := r.Members[stored.Owner]
		assigned := r.assignee(p) == self
		revoke := stored.Owner == self && !assigned
		if revoke && c != nil {
			c.revoke()
		}
		if stored.Owner != "" && stored.Owner != self && !ownerAlive { // one that leaves frees its own
			stored.Crashed = never
		}
		if stored.Owner != "" && !ownerAlive || revoke && len(q.running(p)) == 0 {
			stored.Owner, freed = "", true
		}
		if stored.Owner == "" && assigned {
			stored.Owner = self
			stored.Epoch++
		}
	}
	return freed
}

// apply makes the claims and the dispatcher follow a record that has been stored.
func (q *queue) apply(r *record) {
	previous := q.cached.Swap(r.clone())
	if r.Version != previous.Version {
		q.backUpNow.Send()
	}
	if r.Replays != previous.Replays {
		q.newest, q.noted = checkpoint{}, checkpoint{}
	}
	subscriptions := q.subscriptionsToRead(r)
	for p, stored := range r.Partitions {
		c, owned := q.claims[p], stored.Owner == q.store.process
		if c != nil && (!owned || c.Epoch != stored.Epoch) {
			c.revoke()
			c = nil
		}
		if c == nil && owned {
			c = &claim{progress: stored, queue: q, partition: p, replays: r.Replays}
			c.reportCrash()
		}
		q.claims[p] = c
		if c != nil {
			c.catchUp(&stored, r.Subscriptions) // a new subscription may come with a cursor
			c.Crashed = min(c.Crashed, stored.Crashed)
			c.configure(subscriptions, r.assignee(p) != q.store.process)
		}
	}
	q.dispatcher.SetPaused(r.Paused)
}

// subscriptionsToRead returns the subscriptions that are handled here, or by another member,
// or may yet be declared. A partition waits at an event that it has no handler for, which keeps the order across topics.
func (q *queue) subscriptionsToRead(r *record) subscriptionList {
	return r.Subscriptions.where(func(s subscription) bool {
		hasHandler := func(m member) bool { return m.handles(s.Topic) }
		return q.handles(s) || time.Since(q.workingSince) < declareWait || r.hasMember(hasHandler)
	})
}
