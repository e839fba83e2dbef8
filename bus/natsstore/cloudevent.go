package natsstore

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"mime"
	"net/url"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

const (
	attributePrefix = "ce-"
	// headerField carries name=value, as most of the bus's header names are no valid CloudEvents names.
	headerField = "Plugbus-Header"
	// malformedField marks the copy of a message that was no event, and says why.
	malformedField = "Plugbus-Malformed"
)

// encodeHeader returns the event's attributes in the binary mode of the CloudEvents NATS binding.
func encodeHeader(e *seam.Event) nats.Header {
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
	if chain.Cause != (seam.ID{}) {
		h["ce-causationid"] = []string{chain.Cause.String()}
	}
	if chain.Flow != e.ID {
		h["ce-correlationid"] = []string{chain.Flow.String()}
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

// decode reads a CloudEvent in binary or structured mode. For anything else it
// returns an error and a stand-in, which has the raw bytes and can be a dead letter.
func decode(topic string, h nats.Header, data []byte, seq uint64, stored time.Time) (*seam.Event, error) {
	e := &seam.Event{Origin: &seam.Origin{Topic: topic}, Extra: &seam.Extra{Data: data}, UnixNano: stored.UnixNano()}
	err := fill(e, h)
	if err == nil {
		return e, nil
	}
	id, notOurs := seam.ParseID(h.Get("ce-id"))
	if notOurs != nil {
		id = derivedID(strconv.FormatUint(seq, 10), stored.UTC().String())
	}
	if !seam.ValidName(topic) {
		topic = "invalid-topic"
	}
	return &seam.Event{
		Origin: &seam.Origin{Topic: topic, Source: "unknown"}, Extra: &seam.Extra{Data: data},
		ID: id, Key: topic, UnixNano: stored.UnixNano(),
	}, err
}

// attributes are those of a message, as far as the event cannot take them as they come.
type attributes struct{ version, id, kind, time, contentType, cause, flow string }

// malformedIn returns why the original of a copied message was no event, or nil.
func malformedIn(h nats.Header) error {
	if reason := h.Get(malformedField); reason != "" {
		return fmt.Errorf("%.500s", unescape(reason))
	}
	return nil
}

func fill(e *seam.Event, h nats.Header) (err error) {
	if err := malformedIn(h); err != nil {
		return err
	}
	var a attributes
	for field, values := range h {
		field = strings.ToLower(field)
		name, isAttribute := strings.CutPrefix(field, attributePrefix)
		for _, value := range values {
			switch {
			case isAttribute, field == "traceparent", field == "tracestate":
				a.set(e, name, unescape(value))
			case field == "content-type":
				a.contentType = cmp.Or(a.contentType, value)
			case field == "plugbus-header":
				name, value, _ := strings.Cut(value, "=")
				setHeader(e, name, unescape(value))
			}
		}
	}
	if a.version == "" || strings.HasPrefix(a.contentType, "application/cloudevents") {
		a = attributes{}
		err = a.readStructured(e)
	}
	if err == nil {
		err = a.finish(e)
	}
	if err != nil {
		return fmt.Errorf("natsstore: the message is not a CloudEvent that the bus can take: %w", err)
	}
	return nil
}

func (a *attributes) set(e *seam.Event, name, value string) {
	switch name {
	case "specversion":
		a.version = value
	case "id":
		a.id = value
	case "type":
		a.kind = value
	case "time":
		a.time = value
	case "datacontenttype":
		a.contentType = value
	case "causationid":
		a.cause = value
	case "correlationid":
		a.flow = value
	case "source":
		e.Source = value
	case "partitionkey":
		e.Key = value
	default:
		setHeader(e, name, value)
	}
}

func setHeader(e *seam.Event, name, value string) {
	if e.Headers == nil {
		e.Headers = map[string]string{}
	}
	e.Headers[name] = value
}

func (a *attributes) readStructured(e *seam.Event) (err error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(e.Data, &members) != nil {
		return errors.New("it has no header ce-specversion, and its body is no JSON object")
	}
	e.Data = members["data"]
	for name, raw := range members {
		var text string
		if name == "data" || string(raw) == "null" {
			continue
		} else if json.Unmarshal(raw, &text) != nil {
			text = string(raw) // a number or a boolean
		}
		if name != "data_base64" {
			a.set(e, name, text)
		} else if e.Data, err = base64.StdEncoding.DecodeString(text); err != nil {
			return fmt.Errorf("data_base64: %w", err)
		}
	}
	return nil
}

func (a *attributes) finish(e *seam.Event) (err error) {
	switch {
	case a.version != "1.0":
		return fmt.Errorf("its specversion is %.20q, not \"1.0\"", a.version)
	case a.id == "" || e.Source == "" || a.kind == "":
		return errors.New("it lacks one of id, source and type")
	case !seam.ValidName(e.Topic):
		return fmt.Errorf("%.80q in its subject is no valid topic", e.Topic)
	case len(e.Key) > seam.MaxKey || len(e.Source) > seam.MaxKey:
		return fmt.Errorf("its partitionkey or source has over %d bytes", seam.MaxKey)
	case len(e.Data) > seam.MaxPayload:
		return errors.New("its data is over 512 KiB")
	case !isJSON(a.contentType):
		return fmt.Errorf("its datacontenttype is %.80q, not JSON", a.contentType)
	}
	size := 0
	for name, value := range e.Headers {
		if size += len(name) + len(value); !seam.ValidName(name) || !utf8.ValidString(value) {
			return fmt.Errorf("its attribute %.80q has an invalid name, or is not UTF-8", name)
		}
	}
	if len(e.Headers) > seam.MaxHeaders || size > seam.MaxHeaderBytes {
		return errors.New("its extensions are over the limit of 64, or of 16 KiB together")
	}
	if a.time != "" {
		at, err := time.Parse(time.RFC3339Nano, a.time)
		if e.UnixNano = at.UnixNano(); err != nil || !e.PublishedAt().Equal(at) {
			return fmt.Errorf("its time %.80q is not RFC 3339, or not between the years 1678 and 2261", a.time)
		}
	}

	if len(e.Data) == 0 {
		e.Data = []byte("null")
	}
	e.Key = cmp.Or(e.Key, e.Topic)
	e.ID = foreignID(e.Source, a.id)
	e.Chain = &seam.Chain{Flow: e.ID}
	if a.flow != "" {
		e.Chain.Flow = foreignID(e.Source, a.flow)
	}
	if a.cause != "" {
		e.Chain.Cause = foreignID(e.Source, a.cause)
	}
	return nil
}

func isJSON(contentType string) bool {
	if contentType == "" || contentType == "application/json" {
		return true
	}
	kind, _, _ := mime.ParseMediaType(contentType)
	return strings.HasSuffix(kind, "/json") || strings.HasSuffix(kind, "+json")
}

// foreignID keeps a UUID. Any other ID is unique only within its source.
func foreignID(source, text string) seam.ID {
	if id, err := seam.ParseID(text); err == nil {
		return id
	}
	return derivedID(source, text)
}

// derivedID returns a version 8 UUID that depends on the parts alone.
func derivedID(parts ...string) seam.ID {
	h := sha256.New()
	for _, part := range parts {
		fmt.Fprintf(h, "%d:%s", len(part), part)
	}
	id := seam.ID(h.Sum(nil)[:16])
	id[6], id[8] = id[6]&0x0f|0x80, id[8]&0x3f|0x80
	return id
}
