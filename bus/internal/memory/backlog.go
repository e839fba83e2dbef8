package memory

import "github.com/plugbus/plugbus/bus/internal/driver"

// entry is an event for one subscription.
type entry struct {
	event        *driver.Event
	subscription *driver.Subscription
}

// span is some rows of a page, for the queue in one column. It has 16 bytes.
type span struct {
	page     *page
	from, to uint16
	column   int32
}

func (s span) size() int { return int(s.to - s.from) }

// at returns the span's entry with that index.
func (s span) at(i int) entry { return s.page[int(s.from)+i].entry(s.column) }

// backlog is a queue of entries, kept as spans.
type backlog struct{ spans fifo[span] }

func (b *backlog) empty() bool { return b.spans.size == 0 }

func (b *backlog) push(s span) {
	if !b.empty() {
		if last := b.spans.last(); last.page == s.page && last.to == s.from {
			last.to = s.to
			return
		}
	}
	b.spans.push(s)
}

// first returns the oldest entry, or the zero entry.
func (b *backlog) first() entry {
	if b.empty() {
		return entry{}
	}
	return b.spans.first().at(0)
}

// take removes n entries of the first span, and returns them.
func (b *backlog) take(n int) span {
	first := b.spans.first()
	taken := *first
	taken.to = taken.from + uint16(n)
	if first.from = taken.to; first.size() == 0 {
		b.spans.pop()
	}
	return taken
}

func (b *backlog) deleteFunc(del func(entry) bool) {
	var kept backlog
	for !b.empty() {
		if one := b.take(1); !del(one.at(0)) {
			kept.push(one)
		}
	}
	*b = kept
}
