package natsstore

import (
	"math"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// place is where a message is in the stream of events.
type place struct {
	topic     string // redriveTopic for a copy
	partition int
	seq       uint64
}

// delivery is what a client's record says of one message. Its Handled
// holds only if no note says otherwise. Its State is zero if the message is nothing to the client.
type delivery struct {
	driver.Fate
	seq     uint64
	version int // of the record, when the message was last queued; notes from before that do not count
}

// isKnown reports whether the message is still in the stream, and the record can tell its fate.
func (d delivery) isKnown() bool { return d.seq > 0 && d.State != driver.Unknown }

// isAbout reports whether the note tells of this delivery, and not of an earlier one.
func (n note) isAbout(d delivery) bool {
	return n.Version >= d.version && slices.Contains(n.Seqs, d.seq)
}

// deliveryOf asks the present subscription, and then those that have ended, whether the message was theirs.
func (r *record) deliveryOf(m place) delivery {
	s, subscribed := r.subscriptionTo(m.topic)
	if subscribed {
		d, stored := r.passedDelivery(s, m, math.MaxInt), &r.Partitions[m.partition]
		switch {
		case stored.cursor(s) >= m.seq || r.Gaps.skips(s, m.seq):
		case stored.Retry.Seq == m.seq:
			d.Fate = driver.Fate{State: driver.Retrying, Error: stored.Retry.Error, Attempts: stored.Retry.Attempts, At: stored.Retry.At}
		default:
			d.Fate = driver.Fate{State: driver.Waiting}
		}
		if d.State != 0 {
			return d
		}
	}
	for _, c := range slices.Backward(r.History.Changes) {
		if c.Kind != ended || !c.Subscription.takes(m.topic) || m.seq > c.last() {
			continue
		}
		d := r.passedDelivery(c.Subscription, m, c.Version)
		if d.State == driver.Handled && c.Cursors[m.partition] < m.seq {
			d.Fate = driver.Fate{State: driver.Lost, Error: driver.LostToUnsubscribe, At: c.At}
		}
		if d.State != 0 {
			return d
		}
	}

	d := delivery{seq: m.seq}
	switch {
	case !subscribed:
	case slices.ContainsFunc(r.History.Changes, func(c change) bool { return c.Kind == unrecorded && c.Spans.has(m.partition, m.seq) }):
		d.State = driver.Unknown // it may have had an earlier subscription
	default:
		d.State = driver.NotSubscribed
	}
	return d
}

// subscriptionTo is subscriptionList.match, but gives no copy to the subscription to all topics.
func (r *record) subscriptionTo(topic string) (subscription, bool) {
	s, ok := r.Subscriptions.match(topic)
	return s, ok && s.takes(topic)
}

func (s subscription) takes(topic string) bool {
	return s.Topic == topic || s.Topic == driver.AllTopics && topic != redriveTopic
}

// passedDelivery returns what it means that the subscription's cursor has passed the message. The subscription ended at that Version.
func (r *record) passedDelivery(s subscription, m place, endVersion int) delivery {
	d := delivery{seq: m.seq, version: s.origin()}
	if m.seq > s.Since {
		d.State = driver.Handled
	}
	changes := slices.Clip(r.History.Changes)
	for _, g := range r.Gaps {
		changes = append(changes, g.asChange(never))
	}
	for _, c := range changes {
		switch {
		case c.Version < s.origin() || !c.Spans.has(m.partition, m.seq):
		case c.Kind == unrecorded:
			d.Fate = driver.Fate{State: driver.Unknown}
		case c.Kind == interrupted && d.State == driver.Handled:
			d.Fate = driver.Fate{State: driver.Unknown, Error: driver.LostToInterruption}
		case c.Kind == switchedOff && s.explicit():
			d.Fate = driver.Fate{State: driver.NotSubscribed}
		case c.Kind == replayed && s.explicit() && c.Version < endVersion:
			d.Fate, d.version = driver.Fate{State: driver.Handled}, c.Version
		}
	}
	for process, pending := range r.History.Pending {
		switch {
		case d.State != driver.Handled || !pending.has(m.partition, m.seq):
		case r.Members[process].alive():
			d.State = driver.Waiting
		default: // no process has been running to evict it
			d.Fate = driver.Fate{State: driver.Unknown, Error: driver.LostToInterruption}
		}
	}
	return d
}
