package sqlstore

import (
	"cmp"
	"maps"
	"math/bits"
	"slices"
	"strings"
	"time"
)

// partitionCount is part of the stored format: as many as a BIGINT has bits.
const partitionCount = 64

const longAttempt = 5 * time.Second

// partitions is a set of a client's partitions, with a bit for each.
type partitions uint64

func (p partitions) size() int { return bits.OnesCount64(uint64(p)) }

// first returns up to n of the partitions.
func (p partitions) first(n int) (some partitions) {
	for ; n > 0 && p != 0; n-- {
		lowest := p & -p
		some, p = some|lowest, p&^lowest
	}
	return some
}

// share works out this process's part in the client, changes the record to
// match, and returns the members that differ from their rows. It stops using
// partitions at once, and begins to use new ones only after the commit. It needs store.mu.
func (q *queue) share(r *record, lease int64) (changed []member) {
	before := slices.Clone(r.members)
	i, found := slices.BinarySearchFunc(r.members, lease, func(m member, lease int64) int { return cmp.Compare(m.lease, lease) })
	if !found {
		r.members = slices.Insert(r.members, i, member{lease: lease})
	}
	me := &r.members[i]
	me.topics, me.live = strings.Join(slices.Sorted(maps.Keys(q.handlers)), ","), true
	me.elsewhere, me.runs = q.Elsewhere, q.workers > 0 && len(q.handlers) > 0

	free, alike := ^partitions(0), true
	var runners []*member
	for j := range r.members {
		m := &r.members[j]
		if free &^= m.parts; m.live && m.runs {
			runners, alike = append(runners, m), alike && m.topics == me.topics
		}
	}
	quota := 0
	if rank := slices.Index(runners, me); rank >= 0 {
		quota = (partitionCount + len(runners) - 1 - rank) / len(runners)
	}
	me.parts |= free.first(quota - me.parts.size())

	// While the processes differ, as in a rolling deploy, evening out would only undo the handovers.
	// Busy partitions leave like any other, or keys that are never idle would never be
	// shared. Only a long attempt is worth keeping, as the rest of its partition would wait for it.
	busy, slow := q.window.busy(time.Now().Add(-longAttempt))
	var leaving partitions
	if excess := me.parts.size() - quota; alike || !me.runs {
		leaving = (me.parts &^ slow).first(excess)
		leaving |= (me.parts & slow).first(excess - leaving.size())
	}
	q.wanted = me.parts &^ leaving
	me.parts &^= q.letGo(leaving, busy)
	q.handOver(me, runners, busy)
	q.own(q.owned & q.wanted)

	return slices.DeleteFunc(slices.Clone(r.members), func(m member) bool { return slices.Contains(before, m) })
}

// letGo returns the leaving partitions that can go now. The idle ones wait a while
// for the busy ones, or one newcomer could fill its quota with partitions that have no events.
func (q *queue) letGo(leaving, busy partitions) partitions {
	switch {
	case leaving&busy == 0:
		q.leaveBy = time.Time{}
		return leaving
	case q.leaveBy.IsZero():
		q.leaveBy = time.Now().Add(longAttempt)
	}
	if time.Now().Before(q.leaveBy) {
		return 0
	}
	return leaving &^ busy
}

// handOver passes each partition in which a key waits for a handler that this
// process lacks to a process that has it.
func (q *queue) handOver(me *member, runners []*member, busy partitions) {
	for part, topic := range q.stranded {
		if me.parts&part == 0 || q.handlerOf(topic) != nil {
			delete(q.stranded, part)
			continue
		}
		var taker *member
		for _, m := range runners {
			if m.declares(topic) && (taker == nil || m.parts.size() < taker.parts.size()) {
				taker = m
			}
		}
		if taker == nil {
			continue
		}
		if q.wanted &^= part; busy&part == 0 {
			me.parts, taker.parts = me.parts&^part, taker.parts|part
			delete(q.stranded, part)
		}
	}
}
