package natsstore

import (
	"context"
	"maps"
	"slices"
	"time"
)

// A process trusts its claims for less time than the others wait for it. Each
// measures with its own clock, so the clocks need not agree.
const (
	beatEvery  = time.Second
	trustFor   = 6 * time.Second
	evictAfter = 9 * time.Second

	// checkpointDelay gathers acknowledgements, and is about what a crash repeats.
	checkpointDelay = 50 * time.Millisecond
	// declareWait is how long, after the workers start, a stored topic may go
	// undeclared before its events stop holding up those behind them.
	declareWait = 5 * time.Second
)

// sighting is a member's latest beat, and when this process first saw it.
type sighting struct{ beat, at time.Time }

// keep is the queue's goroutine, which keeps it in step with the record.
func (q *queue) keep(ctx context.Context) {
	beat := time.NewTicker(beatEvery)
	defer beat.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-beat.C:
		case <-q.urgent:
		case <-q.dirty:
			q.urgent.await(ctx, checkpointDelay)
		}
		q.store.report("storing a client's progress", q.sync(ctx))
	}
}

// sync stores this process's beat and progress, takes and gives up partitions,
// and puts the stored state in force.
func (q *queue) sync(ctx context.Context) error {
	select {
	case q.syncing <- struct{}{}:
		defer func() { <-q.syncing }()
	case <-ctx.Done():
		return ctx.Err()
	}
	id := q.recordID()
	if id == "" {
		return nil
	}

	began := time.Now()
	var beat, moved bool
	var skipped []*claim
	r, err := q.store.update(ctx, id, func(r *record) error {
		q.mu.Lock()
		defer q.mu.Unlock()
		q.save(r)
		skipped = q.noteSkipped(r)
		q.reportRemoved(r)
		q.evict(r)
		worked := r.Members[q.store.process].Works
		beat = q.enrol(r, began)
		moved = q.share(r) || worked != r.Members[q.store.process].Works
		return nil
	})
	// A write that timed out may still arrive, unless a later one gets there first.
	q.mustBeat = err != nil
	if err != nil {
		return err
	}
	if moved {
		q.store.hint(id)
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	if beat {
		q.beatAt = began
	}
	makeFinal(skipped)
	q.adopt(r)
	return nil
}

// evict removes the members whose beat has stood still.
func (q *queue) evict(r *record) {
	now := time.Now()
	if now.Sub(q.syncedAt) > trustFor {
		q.watched = nil // the outage may have kept them from beating too
	}
	watched := map[string]sighting{}
	for process, m := range r.Members {
		seen := q.watched[process]
		if !seen.beat.Equal(m.Beat) {
			seen = sighting{m.Beat, now}
		}
		if watched[process] = seen; now.Sub(seen.at) > evictAfter && process != q.store.process {
			delete(r.Members, process)
		}
	}
	q.watched, q.syncedAt = watched, now
}

// enrol describes this process in the record, and reports whether it beat.
func (q *queue) enrol(r *record, now time.Time) (beat bool) {
	if q.left {
		delete(r.Members, q.store.process)
		return false
	}
	m, known := r.Members[q.store.process]
	if beat = !known || q.mustBeat || now.Sub(q.beatAt) > beatEvery/2; beat {
		m.Beat = now.UTC()
	}
	m.Topics, m.Seen = slices.Sorted(maps.Keys(q.declared)), r.Version
	m.Local, m.Works = !q.Elsewhere, !q.workingSince.IsZero()
	r.Members[q.store.process] = m
	// Seen promises that these hold already.
	q.paused = q.paused || r.Paused
	return beat
}

// save copies the progress of the lanes that are still this process's into the record.
func (q *queue) save(r *record) {
	if q.replays == r.Replays {
		r.Newest.raise(q.newest)
	}
	for _, l := range q.lanesIn(r) {
		stored := &r.Partitions[l.partition]
		stored.catchUp(&l.progress, r.Subscriptions)
		stored.Retry, stored.Needs = l.Retry, l.Needs
	}
}

// lanesIn returns the lanes that the record still gives to this process.
func (q *queue) lanesIn(r *record) (owned []*lane) {
	for p, l := range q.lanes {
		if stored := &r.Partitions[p]; l != nil && stored.Owner == q.store.process && stored.Epoch == l.Epoch {
			owned = append(owned, l)
		}
	}
	return owned
}

// share moves partitions towards their assignees.
// It reports whether it freed one for another process.
func (q *queue) share(r *record) (freed bool) {
	self := q.store.process
	for p := range r.Partitions {
		stored, l := &r.Partitions[p], q.lanes[p]
		_, alive := r.Members[stored.Owner]
		assigned := r.assignee(p) == self
		leaving := stored.Owner == self && !assigned
		if leaving && l != nil {
			l.leaving = true
		}
		if stored.Owner != "" && !alive || leaving && q.busy[p] == nil {
			stored.Owner, freed = "", true
		}
		if stored.Owner == "" && assigned {
			stored.Owner = self
			stored.Epoch++
		}
	}
	return freed
}

// adopt puts a stored record in force.
func (q *queue) adopt(r *record) {
	if r.Version != q.known.Version {
		q.outdated.fire()
	}
	q.paused, q.known = r.Paused, new(r.snapshot())
	if q.replays != r.Replays {
		q.newest, q.replays = landmark{}, r.Replays
	}
	feed := q.feedFor(r)
	for p, stored := range r.Partitions {
		l, owned := q.lanes[p], stored.Owner == q.store.process
		if l != nil && (!owned || l.Epoch != stored.Epoch) {
			l.stopReading()
			l = nil
		}
		if l == nil && owned {
			l = &lane{progress: stored, queue: q, partition: p, replays: r.Replays, stopReading: func() {}}
		}
		if q.lanes[p] = l; l != nil {
			l.leaving = r.assignee(p) != q.store.process
			l.catchUp(&stored, r.Subscriptions) // a new subscription may come with a cursor
			l.follow(feed)
		}
	}
	q.ready.fire()
}

// feedFor returns the subscriptions that the lanes read. Beside those declared
// here, these are the ones whose handler may yet come, here or in another
// process: a lane stops at their events, which keeps the order across topics.
func (q *queue) feedFor(r *record) []subscription {
	return r.where(func(s subscription) bool {
		wanted := !s.chosen() || q.handlerFor(s.Topic) != nil || time.Since(q.workingSince) < declareWait
		for _, m := range r.Members {
			wanted = wanted || m.Local && m.declares(s.Topic)
		}
		return wanted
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
	clear(q.lanes)
	for _, c := range q.busy {
		if c != nil {
			c.end() // the bus has stopped, or has given up on the attempt
		}
	}
	return err
}

// trusted reports whether no other process can have taken the lanes. It needs q.mu.
func (q *queue) trusted() bool { return !q.left && time.Since(q.beatAt) < trustFor }
