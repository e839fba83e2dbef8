// Package errorpattern finds what errors of one cause have in common, by leaving
// out the parts that vary from one event to the next.
//
//	550 no such user a17@example.com      550 no such user …
//	GET /orders/93: status 503 after 2s   GET …: status 503 after …
//
// It goes by one error alone, so every process finds the same pattern. Where it
// cannot tell, it keeps a word: two groups for one cause cost an operator a
// click, while one group for two causes may be discarded by mistake.
package errorpattern

import (
	"bytes"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	gap = "…" // stands for a part that varies
	// maxBytes ends a pattern, at the end of a word. Errors that differ only after that are of one cause.
	maxBytes = 1 << 10
	// messageWords is the number from which quoted text is a message, and no value.
	messageWords = 3
)

// Of returns the error's pattern. The key, which may be empty, is that of the event that failed.
func Of(text, key string) string {
	s := scanner{rest: text, key: key}
	for s.rest != "" && len(s.pattern) < maxBytes {
		s.next()
	}
	if s.rest != "" {
		s.writeGap()
	}
	return string(s.pattern)
}

// scanner splits an error into words, quoted text and the separators between them.
type scanner struct {
	rest, key string
	pattern   []byte

	before   surroundings
	quoteEnd int // the length of rest at the quote that closes a message, or 0
}

func (s *scanner) next() {
	r, size := utf8.DecodeRuneInString(s.rest)
	switch {
	case len(s.rest) == s.quoteEnd:
		s.separator(size)
	case r == '"' || r == '`' || r == '\'':
		s.quoted()
	case isWordPart(r):
		s.word()
	default:
		s.separator(size)
	}
}

func (s *scanner) take(n int) string {
	taken := s.rest[:n]
	s.rest = s.rest[n:]
	return taken
}

func (s *scanner) separator(size int) {
	text := s.take(size)
	s.pattern = append(s.pattern, text...)
	s.before.assigned = text == "="
	if text == ":" || text == "\n" || text == ";" {
		s.before.midClause = false
	}
}

func (s *scanner) word() {
	word := s.take(wordLength(s.rest))
	code := isCode(word, s.before, s.rest)
	if !code && varies(word, s.before, s.key) {
		s.writeGap()
	} else {
		s.pattern = append(s.pattern, word...)
	}
	s.before = surroundings{word: strings.ToLower(word), code: code, midClause: true}
}

// quoted leaves out a quoted value. It goes on inside a message, and inside the name of a JSON field.
func (s *scanner) quoted() {
	end := closingQuote(s.rest)
	if end < 0 {
		s.separator(1)
		return
	}
	inner, after := s.rest[1:end], s.rest[end+1:]
	if isFieldName(s.pattern, after) || s.before.code || namesReason(s.before.word) || strings.Count(inner, " ")+1 >= messageWords {
		s.quoteEnd = len(after) + 1
		s.separator(1)
		return
	}
	s.take(end + 1)
	s.writeGap()
	s.before = surroundings{midClause: true}
}

// writeGap makes one gap of a list, whose length varies too.
func (s *scanner) writeGap() {
	trimmed := bytes.TrimRight(s.pattern, " ,")
	if bytes.HasSuffix(trimmed, []byte(gap)) {
		s.pattern = trimmed
	} else {
		s.pattern = append(s.pattern, gap...)
	}
}

func isFieldName(before []byte, after string) bool {
	before = bytes.TrimRight(before, " \t\r\n")
	return strings.HasPrefix(after, ":") && (bytes.HasSuffix(before, []byte("{")) || bytes.HasSuffix(before, []byte(",")))
}

// closingQuote returns the index of the quote that matches the text's first byte, or -1.
func closingQuote(text string) int {
	for i := 1; i < len(text); i++ {
		switch text[i] {
		case '\\':
			i++
		case text[0]:
			return i
		}
	}
	return -1
}

// isWordPart is true of all that an address, a path or an ID is made of. Scripts that put
// no space between words are left out, or one number would make a gap of a whole sentence.
func isWordPart(r rune) bool {
	if r < utf8.RuneSelf {
		return r > ' ' && !strings.ContainsRune("\"`,;(){}=:", r)
	}
	return unicode.In(r, unicode.Latin, unicode.Greek, unicode.Cyrillic) || r == 'µ'
}

// wordLength measures the word with which the text begins, without the punctuation that ends a sentence.
func wordLength(text string) int {
	end := len(text)
	isURL := false
	for i, r := range text {
		isURL = isURL || strings.HasPrefix(text[i:], "://")
		// A colon is part of a URL, an address or a time, but follows a label such as "status".
		joins := r == ':' && (isURL || !isLetters(text[:i])) || r == '=' && isURL
		if !isWordPart(r) && !joins {
			end = i
			break
		}
	}
	return max(1, len(strings.TrimRight(text[:end], ".:!?'")))
}
