package console

import (
	"cmp"
	"net/http"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	maxSearchBytes = 2 * driver.MaxKey
	maxSearchWords = 32
	// minIDPart keeps a word such as "93" from matching IDs by chance.
	minIDPart = 8
	// aroundWords is what people type or paste around a word, as in #93 or "mugshop/93".
	aroundWords = "#\"'`“”‘’()[]{}<>,;:.?!"
)

// search is the words that an event's topic, key or ID must all hold, in lower case.
type search []string

func parseSearch(text string) (search, error) {
	words := strings.Fields(strings.ToLower(text))
	if len(text) > maxSearchBytes || len(words) > maxSearchWords {
		return nil, refuse(http.StatusBadRequest, "a search has at most %d words and %d bytes; use part of a topic, a key or an ID", maxSearchWords, maxSearchBytes)
	}
	for i, word := range words {
		words[i] = cmp.Or(strings.Trim(word, aroundWords), word)
	}
	return words, nil
}

// terms returns what to look up for the search, which was parsed from the text. Each
// entry has alternatives, of which a later one is needed only if the earlier find nothing.
func (s search) terms(text string) (all [][]driver.Term) {
	for _, word := range s {
		var alternatives []driver.Term
		if id, err := driver.ParseID(word); err == nil {
			alternatives = append(alternatives, driver.IDTerm(driver.ByID, id))
		}
		// The last word finds a key of which this is the end, as a UUID is of order/UUID.
		alternatives = append(alternatives, driver.KeyTerm(word), driver.ByLastWord.Of(&driver.Event{Key: word}))
		all = append(all, slices.Compact(alternatives))
	}
	// A key may have spaces and punctuation. If that is only around a single word, as in #93, the word finds it.
	whole := driver.KeyTerm(strings.TrimSpace(text))
	first := driver.KeyTerm(s[0])
	if whole != first && (len(s) > 1 || first.Kind != driver.ByLastWord) {
		all = append(all, []driver.Term{whole})
	}
	return all
}

// rank reports whether the event matches, and how many words match whole. So
// "93" puts the key mugshop/93 before any number of keys like mugshop/1930.
func (s search) rank(e *driver.Event) (whole int, ok bool) {
	if len(s) == 0 {
		return 0, true
	}
	topic, key := strings.ToLower(e.Topic), strings.ToLower(e.Key)
	for _, word := range s {
		switch {
		case holdsWhole(key, word) || holdsWhole(topic, word):
			whole++
		case strings.Contains(key, word) || strings.Contains(topic, word):
		case idHolds(e.ID, word):
		default:
			return 0, false
		}
	}
	return whole, true
}

// idHolds reports whether the word is part of the ID. It formats the ID only for a word that could be.
func idHolds(id driver.ID, word string) bool {
	return len(word) >= minIDPart && strings.Trim(word, hexDigits+"-") == "" && strings.Contains(id.String(), word)
}

// holdsWhole reports whether the text holds the word with no letter or digit next to it.
func holdsWhole(text, word string) bool {
	inWord := func(r rune, _ int) bool { return unicode.IsLetter(r) || unicode.IsDigit(r) }
	for at := 0; ; at++ {
		i := strings.Index(text[at:], word)
		if i < 0 {
			return false
		}
		at += i
		if !inWord(utf8.DecodeLastRuneInString(text[:at])) && !inWord(utf8.DecodeRuneInString(text[at+len(word):])) {
			return true
		}
	}
}
