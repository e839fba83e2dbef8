package console

import (
	"slices"
	"strings"
	"time"
	"unique"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// letterSummary is as much of a dead letter as it takes to group it and filter it.
type letterSummary struct {
	position   int64
	id         bus.ID
	diedAt     int64 // as UnixNano
	key, error string
	cause      unique.Handle[cause]
}

func summarize(client string, d driver.DeadLetter) letterSummary {
	return letterSummary{
		position: d.Position, id: bus.ID(d.Event.ID), diedAt: d.DiedAt.UnixNano(), error: d.Error,
		key:   strings.Clone(d.Event.Key), // the original may be part of a larger string
		cause: unique.Make(causeOf(client, d)),
	}
}

func (s letterSummary) bytes() int {
	const fixed = 100 // the struct, and its share of the slice's spare capacity
	return fixed + len(s.key) + len(s.error)
}

// reach says why the reading of a list has stopped.
type reach int

const (
	outOfTime reach = iota
	outOfMemory
	reachedEnd
)

// summaryList is the summaries of one client's oldest dead letters, in order.
type summaryList struct {
	client  string
	began   time.Time
	letters []letterSummary // only appended to or replaced, so that requests can share it
	bytes   int             // of letters
	reach   reach
	stored  int // the store's latest count

	// Once another process has removed letters, the list is read again from the start. That can end as
	// soon as all the missing ones are accounted for, which is early, as operators begin with the oldest.
	doubted []letterSummary // those that the reading has not come to
	missing int             // how many of them are gone
}

func newSummaryList(client string) *summaryList {
	return &summaryList{client: client, began: time.Now()}
}

func (l *summaryList) reset() { *l = *newSummaryList(l.client) }

func (l *summaryList) doubt(missing int) {
	letters := l.letters
	l.reset()
	l.doubted, l.missing = letters, missing
}

func (l *summaryList) lastPosition() int64 {
	if len(l.letters) == 0 {
		return 0
	}
	return l.letters[len(l.letters)-1].position
}

// add takes the next letters of the store.
func (l *summaryList) add(letters []driver.DeadLetter) {
	for _, d := range letters {
		l.keep(summarize(l.client, d))
	}
	for len(l.doubted) > 0 && l.doubted[0].position <= l.lastPosition() {
		position := l.doubted[0].position
		if !slices.ContainsFunc(letters, func(d driver.DeadLetter) bool { return d.Position == position }) {
			l.missing--
		}
		l.doubted = l.doubted[1:]
	}
	if l.missing <= 0 {
		l.keep(l.doubted...)
		l.doubted = nil
	}
}

// addLast takes the letters with which the store's end.
func (l *summaryList) addLast(letters []driver.DeadLetter) {
	l.doubted, l.missing = nil, 0
	l.add(letters)
	l.reach = reachedEnd
}

func (l *summaryList) keep(summaries ...letterSummary) {
	l.letters = append(l.letters, summaries...)
	for _, s := range summaries {
		l.bytes += s.bytes()
	}
}

func (l *summaryList) remove(ids []bus.ID) {
	gone := map[bus.ID]bool{}
	for _, id := range ids {
		gone[id] = true
	}
	before := l.letters
	l.letters, l.bytes = nil, 0
	for _, s := range before {
		if !gone[s.id] {
			l.keep(s)
		}
	}
	l.stored -= len(before) - len(l.letters)
}
