package console

import (
	"cmp"
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console/internal/errorpattern"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const (
	maxCauses     = 100 // in one answer
	causeIDLength = 12
	hexDigits     = "0123456789abcdef"
)

// cause is what a group of one client's dead letters has in common.
type cause struct{ id, topic, pattern string }

func causeOf(client string, d driver.DeadLetter) cause {
	key := d.Event.Key
	if key == d.Event.Topic { // the topic has no keys
		key = ""
	}
	pattern := errorpattern.Of(d.Error, key)
	sum := sha256.Sum256([]byte(client + " " + d.Event.Topic + " " + pattern))
	return cause{id: hex.EncodeToString(sum[:causeIDLength/2]), topic: d.Event.Topic, pattern: pattern}
}

// causes groups the dead letters that pass the filter: those of one client, or of all.
func (c *console) causes(r *http.Request) (consoleapi.Causes, error) {
	answer := consoleapi.Causes{Causes: []consoleapi.Cause{}}
	query := r.URL.Query()
	client := strings.TrimSpace(query.Get("client"))
	filter, err := parseLetterFilter(query.Get("cause"), query.Get("q"))
	if err != nil {
		return answer, err
	}
	lists, err := c.summaries.refresh(r.Context(), client)
	if err != nil {
		return answer, err
	}
	if len(lists) == 0 && client != "" {
		_, err := c.bus.DeadLetters(r.Context(), client, bus.Page{Limit: 1}) // fails if there is no such client
		return answer, err
	}

	var notes []string
	for _, list := range lists {
		causes, lastPosition := groupByCause(list, filter)
		answer.Causes = append(answer.Causes, causes...)
		if client != "" {
			answer.UpTo = lastPosition
		}
		if list.reach != reachedEnd {
			notes = append(notes, describeUnread(list))
		}
		answer.Reading = answer.Reading || list.reach == outOfTime
	}
	answer.Count = countLetters(answer.Causes)
	slices.SortFunc(answer.Causes, func(a, b consoleapi.Cause) int {
		return cmp.Or(b.Count-a.Count, a.First.Compare(b.First), cmp.Compare(a.ID, b.ID))
	})
	if len(answer.Causes) > maxCauses {
		notes = append(notes, fmt.Sprintf("Only the %d largest of %d causes are listed, which leaves out %d of the letters; a filter finds the rest.",
			maxCauses, len(answer.Causes), countLetters(answer.Causes[maxCauses:])))
		answer.Causes = answer.Causes[:maxCauses]
	}
	answer.Covered = strings.Join(notes, " ")
	return answer, nil
}

func groupByCause(list clientSummaries, filter letterFilter) (causes []consoleapi.Cause, lastPosition int64) {
	indexes := map[string]int{} // by the cause's ID
	for _, letter := range list.letters {
		if !filter.passes(letter) {
			continue
		}
		about, diedAt := letter.cause.Value(), time.Unix(0, letter.diedAt)
		i, seen := indexes[about.id]
		if !seen {
			i = len(causes)
			indexes[about.id] = i
			causes = append(causes, consoleapi.Cause{Client: list.client, ID: about.id, Topic: about.topic, Error: about.pattern, First: diedAt})
		}
		causes[i].Count++
		causes[i].Example, causes[i].Last = letter.error, diedAt
		lastPosition = letter.position
	}
	return causes, lastPosition
}

func countLetters(causes []consoleapi.Cause) (n int) {
	for _, c := range causes {
		n += c.Count
	}
	return n
}

func describeUnread(list clientSummaries) string {
	rest := "the rest are still being read"
	if list.reach == outOfMemory {
		rest = "the rest do not fit in memory until some are redriven or discarded"
	}
	read := len(list.letters)
	return fmt.Sprintf("This covers the oldest %d of the %d dead letters of %s; %s.", read, max(read, list.stored), list.client, rest)
}
