package console

import (
	"fmt"
	"slices"
	"strings"
)

// coverage is where a search has stopped short. Its zero value left nothing out.
type coverage struct {
	records     int      // in memory, the size of a history that has lost its start
	recent      int      // how many of a store's latest events were read, if it has more
	letters     bool     // the dead letters were read too
	unread      []string // the clients whose dead letters were not all read
	unindexed   bool     // a lookup could not reach every retained event
	crowded     bool     // a lookup found more events than it reads
	morePending bool     // there are more timers or delayed events than were read
}

// String says what was covered, or nothing if that was all.
func (c coverage) String() string {
	var sentences []string
	say := func(applies bool, format string, args ...any) {
		if applies {
			sentences = append(sentences, fmt.Sprintf(format, args...))
		}
	}
	andLetters := ""
	if c.letters {
		andLetters = " and the dead letters"
	}
	say(c.records > 0, "This covers the latest %d publications and attempts of this process%s. Memory keeps no older events.", c.records, andLetters)
	say(c.unindexed, "Some retained events were not searched: the store's index is still being built, or is too small for them all. Try again in a moment.")
	say(c.recent > 0 && !c.unindexed, "All retained events were searched for a whole key, its last word or an ID.")
	say(c.recent > 0, "The search for topics and for parts of keys or IDs covers the latest %d events%s.", c.recent, andLetters)
	say(c.crowded, "Where more than %d events have the key or end in the word, only the latest were searched.", maxCandidates)
	say(len(c.unread) > 0, "Only the oldest dead letters of %s were searched.", strings.Join(slices.Sorted(slices.Values(c.unread)), ", "))
	say(c.morePending, "Of the timers and delayed events that are not due yet, this covers the first %d of each, and this process's latest.", maxPending)
	return strings.Join(sentences, " ")
}
