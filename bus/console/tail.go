package console

import (
	"fmt"
	"net/http"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const (
	firstEntries = 20      // what a tail begins with
	cursorFormat = "%x-%d" // the history's epoch, and a record's number
)

// tail lists the history's entries that match the search q, from the cursor after.
func (c *console) tail(r *http.Request) (consoleapi.Tail, error) {
	tail := consoleapi.Tail{Entries: []consoleapi.Entry{}}
	words, err := parseSearch(r.URL.Query().Get("q"))
	if err != nil {
		return tail, err
	}
	after, end := r.URL.Query().Get("after"), c.history.end()
	var epoch, next uint64
	if after != "" {
		if _, err := fmt.Sscanf(after, cursorFormat, &epoch, &next); err != nil {
			return tail, refuse(http.StatusBadRequest, `%.80q is not a cursor; give "after" the "next" of the answer before`, after)
		}
		if epoch != c.history.epoch || next > end {
			next = 0 // the app has restarted
		}
	}
	for n, record := range c.history.between(next, end) {
		if after != "" {
			if tail.Missed += n - next; len(tail.Entries) == consoleapi.MaxEntries {
				end, next = n, n
				break
			}
		}
		next = n + 1
		if _, ok := words.rank(&record.event); ok {
			tail.Entries = append(tail.Entries, describeRecord(record))
		}
		if after == "" && len(tail.Entries) > firstEntries {
			tail.Entries = tail.Entries[1:]
		}
	}
	if after != "" {
		tail.Missed += end - next
	}
	tail.Next = fmt.Sprintf(cursorFormat, c.history.epoch, end)
	return tail, nil
}

func describeRecord(r *record) consoleapi.Entry {
	entry := consoleapi.Entry{Event: describeEvent(&r.event), Client: r.event.Source}
	if r.outcome != "" {
		entry.Client, entry.Attempt = r.client, new(describeAttempt(r.attempt))
		entry.Attempt.Stack = "" // its flow has it
	}
	return entry
}
