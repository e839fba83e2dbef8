package natsstore

import (
	"context"
	"maps"
	"slices"
	"time"
)

// lastSeen is a member's latest heartbeat, and when this process first saw it.
type lastSeen struct{ heartbeat, at time.Time }

// keepInSync is the queue's goroutine, which keeps it in step with the record.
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
		// Messages on their way are lost with a connection, and a consumer never sends them again.
		if now := conn.Stats().Reconnects; now != reconnects {
			reconnects = now
			q.dispatcher.Reload()
		}
		q.store.warn("storing a client's progress", q.sync(ctx))
	}
}

// sync stores this process's heartbeat and progress, takes and gives up
// partitions, and puts the stored state in force.
func (q *queue) sync(ctx context.Context) error {
	return q.syncing.Do(ctx, func() error {
		id := q.recordID()
		if id == "" {
			return nil
		}
		began := time.Now()
		var sentHeartbeat, othersAffected bool
		var skipped []*message
		r, err := q.store.update(ctx, id, func(r *record) error {
			q.mu.Lock()
			defer q.mu.Unlock()
			q.noteUnroutable()
			q.saveProgress(r)
			skipped = q.noteSkipped(r)
			q.reportRemoved(r)
			q.evictSilent(r)
			worked := r.Members[q.store.process].Works
			sentHeartbeat = q.register(r, began)
			freed := q.rebalance(r)
			othersAffected = freed || worked != r.Members[q.store.process].Works
			return nil
		})
		// A write that timed out may still arrive, unless a later one gets there first.
		q.mustHeartbeat = err != nil
		if err != nil {
			return err
		}
		if othersAffected {
			q.store.notifyMembers(id)
		}
		q.mu.Lock()
		defer q.mu.Unlock()
		q.markDeleted(skipped...)
		q.apply(r)
		if sentHeartbeat {
			q.heartbeatAt = began
			q.dispatcher.SetLease(began.Add(leaseLength))
		}
		return nil
	})
}

// leave gives up all claims, once the queue's goroutines have ended.
func (q *queue) leave(ctx context.Context) error {
	q.mu.Lock()
	q.left = true
	q.mu.Unlock()
	err := q.sync(ctx)
	q.mu.Lock()
	defer q.mu.Unlock()
	clear(q.claims)
	for _, a := range q.dispatcher.Running() {
		if a.Ref.deleted && !a.Ref.acked { // Stop has given up on the attempt, and no other will come
			a.Ref.abandoned = true
			q.dispatcher.Abandon(a.Message)
		}
	}
	return err
}

// The methods below need q.mu.

// evictSilent removes the members whose heartbeat has stood still.
func (q *queue) evictSilent(r *record) {
	now := time.Now()
	if now.Sub(q.syncedAt) > leaseLength {
		q.lastSeen = nil // the outage may have stopped their heartbeats too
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

// register describes this process in the record, and reports whether that includes a new heartbeat.
func (q *queue) register(r *record, now time.Time) (heartbeat bool) {
	if q.left {
		delete(r.Members, q.store.process)
		return false
	}
	m, known := r.Members[q.store.process]
	heartbeat = !known || q.mustHeartbeat || now.Sub(q.heartbeatAt) > heartbeatEvery/2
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

// noteUnroutable asks for another owner where a partition waits for a handler that this process lacks.
func (q *queue) noteUnroutable() {
	for _, m := range q.dispatcher.Firsts() {
		if m.Unroutable {
			m.Ref.claim.Needs = m.Event.Topic
		}
	}
}

// saveProgress copies the progress of the claims that are still this process's into the record.
func (q *queue) saveProgress(r *record) {
	if q.replays == r.Replays {
		r.Newest.raise(q.newest)
	}
	for _, c := range q.claimsIn(r) {
		stored := &r.Partitions[c.partition]
		stored.catchUp(&c.progress, r.Subscriptions)
		stored.Retry, stored.Needs = c.Retry, c.Needs
	}
}

// claimsIn returns the claims that the record still gives to this process.
func (q *queue) claimsIn(r *record) (owned []*claim) {
	for p, c := range q.claims {
		if stored := &r.Partitions[p]; c != nil && stored.Owner == q.store.process && stored.Epoch == c.Epoch {
			owned = append(owned, c)
		}
	}
	return owned
}

// rebalance moves partitions towards their assignees. It reports whether it freed one for another process.
func (q *queue) rebalance(r *record) (freed bool) {
	self := q.store.process
	for p := range r.Partitions {
		stored, c := &r.Partitions[p], q.claims[p]
		_, ownerAlive := r.Members[stored.Owner]
		assigned := r.assignee(p) == self
		leaving := stored.Owner == self && !assigned
		if leaving && c != nil {
			c.update(c.feed, true)
		}
		if stored.Owner != "" && !ownerAlive || leaving && q.running(p) == nil {
			stored.Owner, freed = "", true
		}
		if stored.Owner == "" && assigned {
			stored.Owner = self
			stored.Epoch++
		}
	}
	return freed
}

// apply puts a stored record in force.
func (q *queue) apply(r *record) {
	if r.Version != q.known.Version {
		q.backUpNow.Send()
	}
	q.known = new(r.snapshot())
	if q.replays != r.Replays {
		q.newest, q.replays = checkpoint{}, r.Replays
	}
	feed := q.feedFor(r)
	for p, stored := range r.Partitions {
		c, owned := q.claims[p], stored.Owner == q.store.process
		if c != nil && (!owned || c.Epoch != stored.Epoch) {
			c.update(c.feed, true)
			c = nil
		}
		if c == nil && owned {
			c = &claim{progress: stored, queue: q, partition: p, replays: r.Replays}
		}
		q.claims[p] = c
		if c != nil {
			c.catchUp(&stored, r.Subscriptions) // a new subscription may come with a cursor
			c.update(feed, r.assignee(p) != q.store.process)
		}
	}
	q.dispatcher.SetPaused(r.Paused)
}

// feedFor returns the subscriptions to read. Beside those declared here, these
// are the ones whose handler may yet come, here or in another process: a
// partition waits at their events, which keeps the order across topics.
func (q *queue) feedFor(r *record) []subscription {
	return r.where(func(s subscription) bool {
		wanted := !s.chosen() || q.declared.For(s.Topic) != nil || time.Since(q.workingSince) < declareWait
		for _, m := range r.Members {
			wanted = wanted || m.Local && m.declares(s.Topic)
		}
		return wanted
	})
}
