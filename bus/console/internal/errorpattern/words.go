package errorpattern

import (
	"net/http"
	"regexp"
	"strconv"
	"strings"
	"unicode"
)

// surroundings is what comes before a word.
type surroundings struct {
	word      string // the last word, in lower case
	code      bool   // that word was a code
	assigned  bool   // an equals sign comes right before
	midClause bool   // a word has come since the start, or since the last colon
}

// maxCodeBytes fits an SQLSTATE, and no order number worth the name.
const maxCodeBytes = 5

var (
	statusCode     = regexp.MustCompile(`^([3-5]\d\d)(-.*)?$`) // SMTP joins the text of a long reply with a hyphen
	enhancedStatus = regexp.MustCompile(`^[45]\.\d{1,3}\.\d{1,3}$`)
)

// isCode reports whether the word is a number that tells one cause from another. Only its
// place can show that: "status 404" and "404 Not Found" have a code, and "order 404" has none.
func isCode(word string, before surroundings, after string) bool {
	if !hasDigit(word) {
		return false
	}
	if namesCode(before.word) && len(word) <= maxCodeBytes || enhancedStatus.MatchString(word) {
		return true
	}
	match := statusCode.FindStringSubmatch(word)
	if match == nil {
		return false
	}
	if match[2] != "" {
		return !before.midClause && enhancedStatus.MatchString(match[2][1:])
	}
	number, _ := strconv.Atoi(word)
	name := http.StatusText(number)
	return name != "" && strings.HasPrefix(after, " "+name) || introducesReply(before.word) || !before.midClause && !namesThing(before.word)
}

// varies reports whether the word, which is no code, is likely to differ between events.
func varies(word string, before surroundings, key string) bool {
	switch {
	case isTerm(word):
		return false
	case hasDigit(word), strings.Contains(word, "@"), strings.Contains(word, "://"), word[0] == '/':
		return true
	case word == key, strings.Contains(key, "/") && strings.HasSuffix(key, "/"+word):
		return true
	case before.assigned:
		return !namesReason(before.word)
	case before.word == "lookup":
		return strings.Contains(word, ".") // a host's name, from package net
	}
	return looksRandom(word)
}

func namesCode(word string) bool {
	switch word {
	case "code", "status", "statuscode", "status_code", "errorcode", "error_code", "error", "errno", "sqlstate", "http", "smtp":
		return true
	}
	return strings.HasPrefix(word, "http/")
}

// namesReason reports whether the value after the word says what went wrong, and not to whom.
func namesReason(word string) bool {
	switch word {
	case "err", "reason", "message", "msg", "desc", "type":
		return true
	}
	return namesCode(word)
}

func introducesReply(word string) bool {
	switch word {
	case "returned", "responded", "response", "answered", "replied", "reply", "said", "got", "received", "with":
		return true
	}
	return false
}

// namesThing reports whether a number after the word and a colon, as in "order: 412", is that of a thing.
func namesThing(word string) bool {
	switch word {
	case "id", "key", "order", "invoice", "user", "customer", "account", "number", "amount", "line", "port":
		return true
	}
	return strings.HasSuffix(word, "_id")
}

// isTerm knows the common words that have a digit.
func isTerm(word string) bool {
	switch strings.ToLower(word) {
	case "x509", "s3", "utf8", "utf-8", "http2", "oauth2", "base64", "sha256", "int32", "int64", "float64":
		return true
	}
	return false
}

// looksRandom spots a generated ID that happens to have no digit: hexadecimal, or of mixed case throughout.
func looksRandom(word string) bool {
	const minLength = 8
	if len(word) < minLength {
		return false
	}
	if strings.Trim(word, "abcdef") == "" {
		return true
	}
	humps, lower := 0, false // a hump is a capital after a small letter
	for _, r := range word {
		if lower && unicode.IsUpper(r) {
			humps++
		}
		lower = unicode.IsLower(r) || r == '_'
	}
	return humps >= 3 && humps*5 >= len(word)
}

func hasDigit(word string) bool { return strings.ContainsAny(word, "0123456789") }

func isLetters(word string) bool {
	return !strings.ContainsFunc(word, func(r rune) bool { return !unicode.IsLetter(r) && r != '_' })
}
