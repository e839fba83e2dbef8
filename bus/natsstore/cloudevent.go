package natsstore

import (
	"crypto/sha256"
	"fmt"
	"net/url"
	"strings"
	"time"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	attributePrefix = "ce-"
	// headerField carries name=value, as most of the bus's header names are no valid CloudEvents names.
	headerField = "Plugbus-Header"
	// malformedField marks the copy of a message that was no event, and says why.
	malformedField = "Plugbus-Malformed"
	// foreignField marks the copy of an event that another program published.
	foreignField = "Plugbus-Foreign"
	// dueField marks a delayed event, so that the loop detection of other processes knows of the delay.
	dueField = "Plugbus-Due"
)

// encodeHeader returns the event's attributes in the binary mode of the CloudEvents NATS binding.
func encodeHeader(e *driver.Event) nats.Header {
	h := nats.Header{
		"ce-specversion":     {"1.0"},
		"ce-id":              {e.ID.String()},
		"ce-source":          {escape(e.Source)},
		"ce-type":            {escape(e.Topic)},
		"ce-time":            {e.PublishedAt().UTC().Format(time.RFC3339Nano)},
		"ce-datacontenttype": {"application/json"},
		"ce-partitionkey":    {escape(e.Key)},
	}
	chain := e.Ancestry()
	if chain.Cause != (driver.ID{}) {
		h["ce-causationid"] = []string{chain.Cause.String()}
	}
	if chain.Flow != e.ID {
		h["ce-correlationid"] = []string{chain.Flow.String()}
	}
	if !e.Due.IsZero() {
		h.Set(dueField, e.Due.UTC().Format(time.RFC3339Nano))
	}
	for name, value := range e.Headers {
		if name == "traceparent" || name == "tracestate" {
			h[attributePrefix+name] = []string{escape(value)}
		} else {
			h[headerField] = append(h[headerField], name+"="+escape(value))
		}
	}
	return h
}

// escape percent-encodes what the binding says to: space, quote, percent and all but printable ASCII.
func escape(text string) string {
	const digits = "0123456789ABCDEF"
	var escaped strings.Builder
	escaped.Grow(len(text))
	for _, c := range []byte(text) {
		if c <= ' ' || c > '~' || c == '"' || c == '%' {
			escaped.Write([]byte{'%', digits[c>>4], digits[c&15]})
		} else {
			escaped.WriteByte(c)
		}
	}
	return escaped.String()
}

// unescape leaves invalid text as it is, because some SDKs do not escape.
func unescape(text string) string {
	if plain, err := url.PathUnescape(text); err == nil {
		return plain
	}
	return text
}

// attributeValue reads a header's value as the binding says to: without the
// space and the quotes around it, and then percent-decoded.
func attributeValue(text string) string {
	return unescape(unquote(strings.Trim(text, " \t")))
}

// unquote reads a quoted string of RFC 7230, in which a backslash protects the
// next byte. It leaves any other text as it is.
func unquote(text string) string {
	if !strings.HasPrefix(text, `"`) {
		return text
	}
	var plain []byte
	for i, last := 1, len(text)-1; i <= last; i++ {
		switch {
		case text[i] == '"' && i == last:
			return string(plain)
		case text[i] == '"':
			return text
		case text[i] == '\\' && i < last:
			i++
		}
		plain = append(plain, text[i])
	}
	return text
}

// foreignID returns a UUID as it is. Any other ID is unique only within its source, so it hashes both.
func foreignID(source, text string) driver.ID {
	if id, err := driver.ParseID(text); err == nil {
		return id
	}
	return derivedID(source, text)
}

// derivedID returns a version 8 UUID that depends on the parts alone.
func derivedID(parts ...string) driver.ID {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	id := driver.ID(h.Sum(nil)[:16])
	id[6], id[8] = id[6]&0x0f|0x80, id[8]&0x3f|0x80
	return id
}
