package natsstore

import "slices"

// span is the messages of the stream of events after one, up to and including another.
type span struct {
	After uint64 `json:"after"`
	Last  uint64 `json:"last"` // never, if it has no end yet
}

// gap is the events that passed a client while it was switched off. A cursor
// cannot jump them while the client has a backlog from before, so the record lists them.
type gap struct {
	span
	// Version is the record's when the gap began. Later subscriptions have higher IDs, and no such gap.
	Version int `json:"version"`
}

// appliesTo is false for redriveTopic, as what is sent to the client alone always waits for it.
func (g gap) appliesTo(s subscription) bool { return s.explicit() && s.ID <= g.Version }

// gaps are in order, and do not overlap. Only the last can be without an end.
type gaps []gap

// skips reports whether the subscription does not get the message.
func (all gaps) skips(s subscription, seq uint64) bool {
	return slices.ContainsFunc(all, func(g gap) bool { return g.appliesTo(s) && g.has(seq) })
}

// spansAfter returns what the subscription gets beyond the cursor.
func (all gaps) spansAfter(s subscription, cursor uint64) (spans []span) {
	for _, g := range all {
		if !g.appliesTo(s) {
			continue
		}
		if cursor < g.After {
			spans = append(spans, span{cursor, g.After})
		}
		cursor = max(cursor, g.Last)
	}
	if cursor != never {
		spans = append(spans, span{cursor, never})
	}
	return spans
}

// without returns the gaps that are left when the client gets the span after all.
func (all gaps) without(wanted span) (left gaps) {
	if wanted.After >= wanted.Last {
		return all
	}
	for _, g := range all {
		before, after := g, g
		before.Last, after.After = min(g.Last, wanted.After), max(g.After, wanted.Last)
		for _, part := range []gap{before, after} {
			if part.After < part.Last {
				left = append(left, part)
			}
		}
	}
	return left
}

// afterLoss returns the gaps for a stream that gives the numbers after lastKept to new messages. A client that is off stays so.
func (all gaps) afterLoss(lastKept uint64) gaps {
	left := all.without(span{lastKept, never})
	if all.endless() {
		left = append(left, gap{span{lastKept, never}, all[len(all)-1].Version})
	}
	return left
}

func (all gaps) endless() bool { return len(all) > 0 && all[len(all)-1].Last == never }
