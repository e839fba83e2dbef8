package console

import (
	"net/http"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// letterFilter picks dead letters. Listing, counting and changing share it, so that they agree.
type letterFilter struct {
	cause string   // the ID of the letter's cause, or empty for any
	words []string // in lower case; its topic, key, ID or error must hold each
}

func parseLetterFilter(cause, text string) (letterFilter, error) {
	f := letterFilter{cause: strings.ToLower(strings.TrimSpace(cause)), words: strings.Fields(strings.ToLower(text))}
	if cause != "" && (len(f.cause) != causeIDLength || strings.Trim(f.cause, hexDigits) != "") {
		return f, refuse(http.StatusBadRequest, "%.80q is not the ID of a cause, which has %d hexadecimal digits; take one from the list of causes", cause, causeIDLength)
	}
	if len(text) > maxSearchBytes || len(f.words) > maxSearchWords {
		return f, refuse(http.StatusBadRequest, "a filter has at most %d words and %d bytes; use part of a topic, a key, an ID or an error", maxSearchWords, maxSearchBytes)
	}
	return f, nil
}

func (f letterFilter) empty() bool { return f.cause == "" && len(f.words) == 0 }

func (f letterFilter) passes(letter letterSummary) bool {
	cause := letter.cause.Value()
	if f.cause != "" && f.cause != cause.id {
		return false
	}
	if len(f.words) == 0 {
		return true
	}
	text := strings.ToLower(cause.topic + " " + letter.key + " " + letter.error)
	for _, word := range f.words {
		held := strings.Contains(text, word) || idHolds(driver.ID(letter.id), word)
		if !held {
			return false
		}
	}
	return true
}
