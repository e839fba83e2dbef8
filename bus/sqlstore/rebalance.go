package sqlstore

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// partitionCount is part of the stored format: as many as a BIGINT has bits.
const partitionCount = sqldb.QueuePartitions

// partitions is a set of a client's partitions, with a bit for each.
type partitions uint64

func (p partitions) size() int { return bits.OnesCount64(uint64(p)) }

// first returns the lowest n partitions, or all if there are fewer.
func (p partitions) first(n int) (some partitions) {
	for ; n > 0 && p != 0; n-- {
		lowest := p & -p
		some, p = some|lowest, p&^lowest
	}
	return some
}

// rebalance decides which of the client's partitions this process claims, updates the record's
// members to match, and returns those that have changed. The process stops delivering from a
// partition at once, but starts on a new one only after the commit. It needs store.mu.
func (q *queue) rebalance(r *record, lease int64) (changed []member) {
	before := r.members
	r.members = slices.Clone(before) // the stored client shares them, and these may never be committed
	i, found := slices.BinarySearchFunc(r.members, lease, func(m member, lease int64) int { return cmp.Compare(m.lease, lease) })
	if !found {
		r.members = slices.Insert(r.members, i, member{client: r.id, lease: lease})
	}
	me := &r.members[i]
	me.topics, me.live = strings.Join(slices.Sorted(maps.Keys(q.handlers)), ","), true
	me.elsewhere, me.runs = q.Elsewhere, q.hasWorkers && len(q.handlers) > 0

	free, sameTopics := ^partitions(0), true
	var runners []*member
	for j := range r.members {
		m := &r.members[j]
		free &^= m.parts
		if m.live && m.runs {
			runners, sameTopics = append(runners, m), sameTopics && m.topics == me.topics
		}
	}
	quota := 0
	if rank := slices.Index(runners, me); rank >= 0 {
		quota = (partitionCount + len(runners) - 1 - rank) / len(runners)
	}
	me.parts |= free.first(quota - me.parts.size())

	// Give up what exceeds the quota, unless the processes have different topics, as in a rolling
	// deploy: evening out would then undo the moves of unroutable partitions below.
	// Busy partitions leave too, or keys that are never idle would never be shared. Those with a
	// long attempt leave last, as their other keys would have to wait for that attempt.
	var leaving partitions
	if excess := me.parts.size() - quota; excess > 0 && (sameTopics || !me.runs) {
		_, slow := q.busy()
		leaving = (me.parts &^ slow).first(excess)
		leaving |= (me.parts & slow).first(excess - leaving.size())
	}
	q.wanted = me.parts &^ leaving
	targets := q.findTargets(me, runners)
	for part := range targets {
		q.wanted &^= part
	}

	// Stop delivery from the leaving partitions before asking which are busy, so that no attempt begins in between.
	q.setOwned(q.owned & q.wanted)
	var busy partitions
	if q.wanted != me.parts {
		busy, _ = q.busy()
	}
	me.parts &^= q.revoke(leaving, busy)
	for part, target := range targets {
		if me.parts&^busy&part != 0 {
			me.parts, target.parts = me.parts&^part, target.parts|part
		}
	}
	q.claimed = me.parts
	return slices.DeleteFunc(slices.Clone(r.members), func(m member) bool { return slices.Contains(before, m) })
}

// revoke returns the leaving partitions that can be given up now. Idle ones wait up to revokeWait
// for the busy ones. Otherwise a new process could fill its quota with partitions that have no events.
func (q *queue) revoke(leaving, busy partitions) partitions {
	switch {
	case leaving&busy == 0:
		q.revokeBy = time.Time{}
		return leaving
	case q.revokeBy.IsZero():
		q.revokeBy = time.Now().Add(revokeWait)
	}
	if time.Now().Before(q.revokeBy) {
		return 0
	}
	return leaving &^ busy
}

// busy returns the partitions with a running attempt or a pending ack, whose events a
// new owner would repeat. slow is those with an attempt older than longAttempt.
func (q *queue) busy() (parts, slow partitions) {
	for _, a := range q.pendingAcks() {
		parts |= 1 << a.partition
	}
	for _, a := range q.dispatcher.Running() {
		parts |= 1 << a.Partition
		if time.Since(a.Began) > longAttempt {
			slow |= 1 << a.Partition
		}
	}
	return parts, slow
}

// findTargets returns the partitions in which a key waits for a handler that this
// process lacks, each with the least loaded process that has that handler.
func (q *queue) findTargets(me *member, runners []*member) map[partitions]*member {
	for _, m := range q.dispatcher.Firsts() {
		if m.Unroutable {
			q.unroutable[1<<m.Partition] = m.Event.Topic
		}
	}
	targets := map[partitions]*member{}
	for part, topic := range q.unroutable {
		if me.parts&part == 0 || q.handlers.For(topic) != nil {
			delete(q.unroutable, part)
			continue
		}
		for _, m := range runners {
			if m.declares(topic) && (targets[part] == nil || m.parts.size() < targets[part].parts.size()) {
				targets[part] = m
			}
		}
	}
	return targets
}
