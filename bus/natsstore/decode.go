package natsstore

import (
	"cmp"
	"encoding/base64"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// incoming is an event that was read from a message.
type incoming struct {
	*driver.Event
	// malformed says why the message is no event. Event is then a stand-in,
	// which has the raw bytes and can be a dead letter.
	malformed error
	// foreign is set if another program published the event, so that its ID is
	// unique only within its source.
	foreign bool
	// formerID is the ID that format 1 reads from the message. It differs from
	// the event's if the sender quoted the id or the source.
	formerID driver.ID
}

// copyTo encodes the event for a dead letter or a redrive.
func (e incoming) copyTo(subject string, messageID driver.ID) *nats.Msg {
	m := outgoing{e.Event, messageID.String()}.message(subject)
	if e.malformed != nil {
		m.Header.Set(malformedField, escape(e.malformed.Error()))
	}
	if e.foreign {
		m.Header.Set(foreignField, "true")
	}
	return m
}

// decode reads a CloudEvent in binary or structured mode.
func decode(topic string, h nats.Header, data []byte, seq uint64, stored time.Time) incoming {
	e := incoming{Event: &driver.Event{Origin: &driver.Origin{Topic: topic}, Extra: &driver.Extra{Data: data}, UnixNano: stored.UnixNano()}}
	err := e.read(h)
	if err == nil {
		return e
	}
	id, notOurs := driver.ParseID(h.Get("ce-id"))
	if notOurs != nil {
		id = derivedID(strconv.FormatUint(seq, 10), stored.UTC().String())
	}
	if !driver.ValidName(topic) {
		topic = "invalid-topic"
	}
	return incoming{malformed: err, Event: &driver.Event{
		Origin: &driver.Origin{Topic: topic, Source: "unknown"}, Extra: &driver.Extra{Data: data},
		ID: id, Key: topic, UnixNano: stored.UnixNano(),
	}}
}

func (e *incoming) read(h nats.Header) error {
	if reason := h.Get(malformedField); reason != "" {
		return fmt.Errorf("%.500s", unescape(reason))
	}
	encodedHere := isOwnMessageID(h.Get(jetstream.MsgIDHeader)) && h.Get("ce-type") == e.Topic && h.Get("ce-partitionkey") != ""
	a, err := e.readAttributes(h)
	// The bus's own keys may be any bytes.
	if err == nil && !encodedHere && !a.validUTF8(e.Event) {
		err = errors.New("its id, source, type, partitionkey or data is not UTF-8")
	}
	if err == nil {
		err = a.finish(e.Event)
	}
	if err != nil {
		return fmt.Errorf("natsstore: the message is not a CloudEvent that the bus can take: %w", err)
	}
	// A copy that format 1 made has no foreignField, but few foreign sources could name a client.
	e.foreign = !encodedHere || h.Get(foreignField) != "" || !driver.ValidName(e.Source)
	e.formerID = cmp.Or(e.formerID, e.ID)
	return nil
}

// readAttributes reads the message in the mode that its Content-Type names.
// Without ce-specversion it is structured too, as SDKs send that mode with no header.
func (e *incoming) readAttributes(h nats.Header) (a attributes, err error) {
	var contentType, conflict string
	raw := map[string]string{} // the ce- headers, by attribute
	for field, values := range h {
		field = strings.ToLower(field)
		name, isAttribute := strings.CutPrefix(field, attributePrefix)
		for _, value := range values {
			switch {
			case isAttribute:
				if other, repeated := raw[name]; repeated && other != value {
					conflict = name
				}
				raw[name] = value
			case field == "traceparent", field == "tracestate":
				setHeader(e.Event, field, value) // an attribute of that name replaces it below
			case field == "content-type":
				contentType = cmp.Or(contentType, attributeValue(value))
			case field == "plugbus-due":
				e.Due, _ = time.Parse(time.RFC3339Nano, value) // what is no time marks no delay
			case field == "plugbus-header":
				name, value, _ := strings.Cut(value, "=")
				setHeader(e.Event, name, unescape(value))
			}
		}
	}

	format, structured := strings.CutPrefix(mediaType(contentType), "application/cloudevents")
	switch {
	case structured && format != "" && format != "+json":
		return a, fmt.Errorf("its Content-Type is %.80q; send one event in each message, as application/cloudevents+json or in binary mode", contentType)
	case structured || raw["specversion"] == "":
		err = a.readStructured(e.Event)
		return a, err
	case conflict != "":
		return a, fmt.Errorf("its attribute %.80q has two values", conflict)
	}
	a.contentType = contentType
	for name, value := range raw {
		a.set(e.Event, name, attributeValue(value))
	}
	if a.id != raw["id"] || e.Source != raw["source"] {
		e.formerID = foreignID(unescape(raw["source"]), unescape(raw["id"]))
	}
	return a, nil
}

// attributes are those of a message, as far as the event cannot take them as they come.
type attributes struct{ version, id, kind, time, contentType, cause, flow string }

func (a *attributes) set(e *driver.Event, name, value string) {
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

func setHeader(e *driver.Event, name, value string) {
	if e.Headers == nil {
		e.Headers = map[string]string{}
	}
	e.Headers[name] = value
}

func (a *attributes) readStructured(e *driver.Event) (err error) {
	var members map[string]json.RawMessage
	if json.Unmarshal(e.Data, &members) != nil {
		return errors.New("it is not in binary mode, and its body is no JSON object")
	}
	if !utf8.Valid(e.Data) {
		return errors.New("its body is not UTF-8")
	}
	maps.DeleteFunc(members, func(_ string, raw json.RawMessage) bool { return string(raw) == "null" })
	if members["data"] != nil && members["data_base64"] != nil {
		return errors.New("it has both data and data_base64")
	}
	e.Data = members["data"]
	for name, raw := range members {
		var text string
		if name == "data" {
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

// validUTF8 covers JSON data too, in which Go would replace the invalid bytes without an error.
func (a *attributes) validUTF8(e *driver.Event) bool {
	return utf8.ValidString(a.id) && utf8.ValidString(a.kind) && utf8.ValidString(e.Source) && utf8.ValidString(e.Key) &&
		(utf8.Valid(e.Data) || !isJSON(a.contentType))
}

func (a *attributes) finish(e *driver.Event) (err error) {
	switch {
	case a.version != "1.0":
		return fmt.Errorf("its specversion is %.20q, not \"1.0\"", a.version)
	case a.id == "" || e.Source == "" || a.kind == "":
		return errors.New("it lacks one of id, source and type")
	case !driver.ValidName(e.Topic):
		return fmt.Errorf("%.80q in its subject is no valid topic", e.Topic)
	case len(e.Key) > driver.MaxKey || len(e.Source) > driver.MaxKey:
		return fmt.Errorf("its partitionkey or source has over %d bytes", driver.MaxKey)
	case len(e.Data) > driver.MaxPayload:
		return errors.New("its data is over 512 KiB")
	case len(e.Data) > 0 && !isJSON(a.contentType):
		return fmt.Errorf("its datacontenttype is %.80q, not JSON", a.contentType)
	}
	size := 0
	for name, value := range e.Headers {
		if size += len(name) + len(value); !driver.ValidName(name) || !utf8.ValidString(value) {
			return fmt.Errorf("its attribute %.80q has an invalid name, or is not UTF-8", name)
		}
	}
	if len(e.Headers) > driver.MaxHeaders || size > driver.MaxHeaderBytes {
		return errors.New("its extensions are over the limit of 64, or of 16 KiB together")
	}
	if a.time != "" {
		at, err := parseTime(a.time)
		e.UnixNano = at.UnixNano()
		if err != nil || !e.PublishedAt().Equal(at) {
			return fmt.Errorf("its time %.80q is not RFC 3339, or not between the years 1678 and 2261", a.time)
		}
	}

	if len(e.Data) == 0 {
		e.Data = []byte("null")
	}
	e.Key = cmp.Or(e.Key, e.Topic)
	e.ID = foreignID(e.Source, a.id)
	e.Chain = &driver.Chain{Flow: e.ID}
	if a.flow != "" {
		e.Chain.Flow = foreignID(e.Source, a.flow)
	}
	if a.cause != "" {
		e.Chain.Cause = foreignID(e.Source, a.cause)
	}
	return nil
}

// parseTime also reads what RFC 3339 allows and package time refuses: lower
// case, a space for the T, and a leap second, which becomes the second after it.
func parseTime(text string) (time.Time, error) {
	const seconds = len("2006-01-02T15:04")
	text = strings.Replace(strings.ToUpper(text), " ", "T", 1)
	var leap time.Duration
	if len(text) > seconds && strings.HasPrefix(text[seconds:], ":60") {
		text, leap = text[:seconds]+":59"+text[seconds+len(":60"):], time.Second
	}
	at, err := time.Parse(time.RFC3339Nano, text)
	return at.Add(leap), err
}

// mediaType returns a content type in lower case, without its parameters.
func mediaType(contentType string) string {
	kind, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(kind))
}

func isJSON(contentType string) bool {
	kind := mediaType(contentType)
	return kind == "" || strings.HasSuffix(kind, "/json") || strings.HasSuffix(kind, "+json")
}
