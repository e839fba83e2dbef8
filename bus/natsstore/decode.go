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
	// malformed says why the message is not a valid event. Event is then a placeholder
	// with the raw bytes, which becomes a dead letter.
	malformed error
	// foreign is set if another program published the event, so that its ID is
	// unique only within its source.
	foreign bool
	// legacyID is the ID that the first release reads from the message. It differs from
	// the event's if the sender quoted the id or the source.
	legacyID driver.ID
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
	id, idErr := driver.ParseID(h.Get("ce-id"))
	if idErr != nil {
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
	encodedByBus := isOwnMessageID(h.Get(jetstream.MsgIDHeader)) && h.Get("ce-type") == e.Topic && h.Get("ce-partitionkey") != ""
	a := attributes{}
	err := e.readAttributes(h, a)
	// The bus's own keys may be any bytes.
	if err == nil && !encodedByBus && !a.validUTF8(e.Data) {
		err = errors.New("its id, source, type, partitionkey or data is not UTF-8")
	}
	if err == nil {
		err = a.fill(e.Event)
	}
	if err != nil {
		return fmt.Errorf("natsstore: the message is not a CloudEvent that the bus can take: %w", err)
	}
	// The first release sets no foreignField on its copies. Their source gives most away, as it is no valid name of a client.
	e.foreign = !encodedByBus || h.Get(foreignField) != "" || !driver.ValidName(e.Source)
	e.legacyID = cmp.Or(e.legacyID, e.ID)
	return nil
}

// attributes are a CloudEvent's attributes and extensions, by name.
type attributes map[string]string

// readAttributes reads the message into a, in the mode that its Content-Type names.
// Without ce-specversion the mode is structured too, as SDKs send that with no header.
func (e *incoming) readAttributes(h nats.Header, a attributes) error {
	var contentType, conflict string
	for field, values := range h {
		field = strings.ToLower(field)
		name, isAttribute := strings.CutPrefix(field, attributePrefix)
		for _, value := range values {
			switch {
			case isAttribute:
				if other, repeated := a[name]; repeated && other != value {
					conflict = name
				}
				a[name] = value
			case field == "traceparent", field == "tracestate":
				setHeader(e.Event, field, value) // fill replaces it if there is an attribute of that name
			case field == "content-type":
				contentType = cmp.Or(contentType, attributeValue(value))
			case field == "plugbus-due":
				e.Due, _ = time.Parse(time.RFC3339Nano, value) // an invalid time means no delay
			case field == "plugbus-header":
				name, value, _ := strings.Cut(value, "=")
				setHeader(e.Event, name, unescape(value))
			}
		}
	}

	format, structured := strings.CutPrefix(mediaType(contentType), "application/cloudevents")
	switch {
	case structured && format != "" && format != "+json":
		return fmt.Errorf("its Content-Type is %.80q; send one event in each message, as application/cloudevents+json or in binary mode", contentType)
	case structured || a["specversion"] == "":
		clear(a)
		return a.readStructured(e.Event)
	case conflict != "":
		return fmt.Errorf("its attribute %.80q has two values", conflict)
	}
	rawID, rawSource := a["id"], a["source"]
	for name, value := range a {
		if strings.ContainsAny(value, "%\" \t") { // most need no decoding, and this loop is hot
			a[name] = attributeValue(value)
		}
	}
	if a["id"] != rawID || a["source"] != rawSource {
		e.legacyID = foreignID(unescape(rawSource), unescape(rawID))
	}
	if _, ok := a["datacontenttype"]; !ok {
		a["datacontenttype"] = contentType
	}
	return nil
}

func setHeader(e *driver.Event, name, value string) {
	if e.Headers == nil {
		e.Headers = map[string]string{}
	}
	e.Headers[name] = value
}

func (a attributes) readStructured(e *driver.Event) (err error) {
	var members map[string]json.RawMessage
	if err := json.Unmarshal(e.Data, &members); err != nil {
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
	delete(members, "data")
	for name, raw := range members {
		var text string
		if err := json.Unmarshal(raw, &text); err != nil {
			text = string(raw) // a number or a boolean
		}
		a[name] = text
	}
	if encoded, ok := a["data_base64"]; ok {
		delete(a, "data_base64")
		e.Data, err = base64.StdEncoding.DecodeString(encoded)
		if err != nil {
			return fmt.Errorf("data_base64: %w", err)
		}
	}
	return nil
}

// validUTF8 also checks JSON data, in which Go would replace invalid bytes without an error.
func (a attributes) validUTF8(data []byte) bool {
	return utf8.ValidString(a["id"]) && utf8.ValidString(a["type"]) && utf8.ValidString(a["source"]) && utf8.ValidString(a["partitionkey"]) &&
		(utf8.Valid(data) || !isJSON(a["datacontenttype"]))
}

// fill checks the attributes, and copies them to the event. Extensions that the bus does not know become headers.
func (a attributes) fill(e *driver.Event) error {
	e.Source, e.Key = a["source"], cmp.Or(a["partitionkey"], e.Topic)
	switch {
	case a["specversion"] != "1.0":
		return fmt.Errorf("its specversion is %.20q, not \"1.0\"", a["specversion"])
	case a["id"] == "" || e.Source == "" || a["type"] == "":
		return errors.New("it lacks one of id, source and type")
	case !driver.ValidName(e.Topic):
		return fmt.Errorf("%.80q in its subject is no valid topic", e.Topic)
	case len(e.Key) > driver.MaxKey || len(e.Source) > driver.MaxKey:
		return fmt.Errorf("its partitionkey or source has over %d bytes", driver.MaxKey)
	case len(e.Data) > driver.MaxPayload:
		return errors.New("its data is over 512 KiB")
	case len(e.Data) > 0 && !isJSON(a["datacontenttype"]):
		return fmt.Errorf("its datacontenttype is %.80q, not JSON", a["datacontenttype"])
	}
	for name, value := range a {
		switch name {
		case "specversion", "id", "source", "type", "time", "datacontenttype", "partitionkey", "causationid", "correlationid":
		default:
			setHeader(e, name, value)
		}
	}
	size := 0
	for name, value := range e.Headers {
		if !driver.ValidName(name) || !utf8.ValidString(value) {
			return fmt.Errorf("its attribute %.80q has an invalid name, or is not UTF-8", name)
		}
		size += len(name) + len(value)
	}
	if len(e.Headers) > driver.MaxHeaders || size > driver.MaxHeaderBytes {
		return errors.New("its extensions are over the limit of 64, or of 16 KiB together")
	}
	if text := a["time"]; text != "" {
		at, err := parseTime(text)
		e.UnixNano = at.UnixNano()
		if err != nil || !e.PublishedAt().Equal(at) {
			return fmt.Errorf("its time %.80q is not RFC 3339, or not between the years 1678 and 2261", text)
		}
	}

	if len(e.Data) == 0 {
		e.Data = []byte("null")
	}
	e.ID = foreignID(e.Source, a["id"])
	e.Chain = &driver.Chain{Flow: e.ID}
	if flow := a["correlationid"]; flow != "" {
		e.Chain.Flow = foreignID(e.Source, flow)
	}
	if cause := a["causationid"]; cause != "" {
		e.Chain.Cause = foreignID(e.Source, cause)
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
