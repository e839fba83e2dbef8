package driver

import (
	"hash/crc32"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Term is what [Tracer.Lookup] finds events by.
type Term struct {
	Kind TermKind
	Text string // in lower case; of an ID or a flow, its 16 bytes
}

// TermKind is the part of an event that a term names. Its numbers are stored.
type TermKind int

// The kinds of term.
const (
	ByID       TermKind = iota
	ByFlow              // the ID of its flow
	ByKey               // its whole key
	ByLastWord          // the last letters and digits of its key, as 93 is of mugshop/93
)

// IDTerm returns the term of the kind ByID or ByFlow.
func IDTerm(kind TermKind, id ID) Term { return Term{kind, string(id[:])} }

// KeyTerm returns the term that finds the keys which are that text. If the
// text is a single word, it also finds the keys that end in it.
func KeyTerm(text string) Term {
	text = strings.ToLower(text)
	if lastWord(text) == text {
		return Term{ByLastWord, text}
	}
	return Term{ByKey, text}
}

// Of returns the event's term of that kind.
func (k TermKind) Of(e *Event) Term {
	switch k {
	case ByID:
		return IDTerm(k, e.ID)
	case ByFlow:
		return IDTerm(k, e.Ancestry().Flow)
	case ByKey:
		return Term{k, strings.ToLower(e.Key)}
	}
	return Term{k, lastWord(strings.ToLower(e.Key))}
}

// Matches reports whether the event has the term.
func (t Term) Matches(e *Event) bool { return t.Kind.Of(e) == t }

// Tag returns a hash of the term's text, for an index. It is stored, so it must not change.
func (t Term) Tag() uint32 { return crc32.ChecksumIEEE([]byte(t.Text)) }

func lastWord(text string) string {
	between := func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) }
	text = strings.TrimRightFunc(text, between)
	before := strings.LastIndexFunc(text, between)
	if before < 0 {
		return text
	}
	_, size := utf8.DecodeRuneInString(text[before:])
	return text[before+size:]
}
