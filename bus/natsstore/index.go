package natsstore

import (
	"context"
	"sort"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// maxIndexed bounds an index, at 32 bytes for each message. Beyond it, the oldest are not searched.
const maxIndexed = 2 << 20

// index has the tags of one stream's events, in memory. It is empty until the first Lookup.
type index struct {
	stream  string
	eventIn func(*storedMessage) *driver.Event // nil for a message that is no event
	limit   int

	entries []indexEntry // in the stream's order; a deleted dead letter may still have one
	last    checkpoint   // the latest message that was read
	skipped uint64       // the messages up to this one are left out because of the limit
}

type indexEntry struct {
	seq    uint64
	tags   [driver.ByLastWord + 1]uint32
	isCopy bool // it is a dead letter, or was sent to one client alone
}

// update reads what the stream has gained, until the deadline. It reports whether the index then has all of it.
func (x *index) update(ctx context.Context, s *store, deadline time.Time) (complete bool, err error) {
	state, err := s.server.state(ctx, x.stream)
	if err != nil {
		return false, err
	}
	lost, err := s.server.hasLost(ctx, x.stream, state, x.last)
	if err != nil {
		return false, err
	}
	x.entries = x.entries[sort.Search(len(x.entries), func(i int) bool { return x.entries[i].seq >= state.FirstSeq }):]
	mostlyDeleted := uint64(len(x.entries)) > 2*state.Msgs
	if lost || mostlyDeleted {
		x.entries, x.last, x.skipped = nil, checkpoint{}, 0
	}
	if limit := uint64(x.limit); state.Msgs > limit && x.last.Seq < state.LastSeq-limit {
		x.entries, x.skipped = nil, state.LastSeq-limit
	}

	add := func(m *storedMessage) { x.add(m, s.layout) }
	for x.last.Seq < state.LastSeq {
		// Only the leader knows that there is no more. Any replica may answer for the batch.
		next, err := s.server.get(ctx, x.stream, query{Seq: max(x.last.Seq, x.skipped) + 1, Next: ">"})
		if err != nil {
			return false, err
		}
		if next == nil {
			break
		}
		if time.Now().After(deadline) {
			return false, nil
		}
		add(next)
		if err := s.server.readBatch(ctx, x.stream, next.Seq, add); err != nil {
			return false, err
		}
	}
	return x.skipped < max(state.FirstSeq, 1), nil
}

func (x *index) add(m *storedMessage, l layout) {
	x.last = checkpoint{m.Seq, m.Time}
	e := x.eventIn(m)
	if e == nil {
		return
	}
	entry := indexEntry{seq: m.Seq, isCopy: x.stream == l.dead() || l.isRedrive(m.Subject)}
	for kind := range entry.tags {
		entry.tags[kind] = driver.TermKind(kind).Of(e).Tag()
	}
	if len(x.entries) == x.limit {
		x.skipped, x.entries = x.entries[0].seq, x.entries[1:]
	}
	x.entries = append(x.entries, entry)
}
