// Package payloadjson encodes payloads as JSON, and refuses those that JSON would lose.
//
// Each type is studied once, which gives its shape (shape.go, field.go). Most
// types cannot lose anything, and their values are just encoded. For the others,
// a value is also searched for data in the places that JSON does not reach
// (check.go). Where that depends on what a type's own methods do, that part of
// the value is encoded, decoded and compared (trial.go). A topic with its own
// encoding skips all that (custom.go).
package payloadjson

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"sync"
)

// EncodeFunc returns the JSON of the payload that it is given a pointer to.
type EncodeFunc = func(pointer any) ([]byte, error)

// Encoder serves one bus, and is safe for concurrent use. What it remembers is
// bounded by the number of types in the program.
type Encoder struct {
	log    *slog.Logger
	shapes shapes
	warned sync.Map // has each *field that a warning has named
}

// NewEncoder returns an encoder that warns in the log.
func NewEncoder(log *slog.Logger) *Encoder { return &Encoder{log: log} }

// For returns the function that encodes a topic's payloads, which have type t.
// It may log, so the caller must hold no lock.
func (e *Encoder) For(topic string, t reflect.Type) EncodeFunc {
	c := checker{encoder: e, topic: topic}
	s := c.meet(reflect.PointerTo(t))
	if !s.mayLose {
		return marshal
	}
	return func(pointer any) ([]byte, error) {
		// Encoding comes first, as it refuses a value that contains itself.
		data, err := marshal(pointer)
		if err != nil {
			return nil, err
		}
		if lost := c.check(reflect.ValueOf(pointer), s); lost != nil {
			return nil, lost
		}
		return data, nil
	}
}

func marshal(pointer any) ([]byte, error) {
	data, err := json.Marshal(pointer)
	if err != nil {
		return nil, fmt.Errorf("its payload does not encode as JSON: %w", err)
	}
	return data, nil
}

// warn logs those of the fields that no warning has named yet.
func (e *Encoder) warn(topic string, fields ...*field) {
	var names []string
	for _, f := range fields {
		if _, named := e.warned.LoadOrStore(f, true); !named {
			names = append(names, f.owner.String()+f.path)
		}
	}
	if len(names) > 0 {
		e.log.Warn(`JSON leaves out a payload's private or shadowed fields; export or rename them, or if they need not arrive, tag them json:"-"`,
			"topic", topic, "fields", names)
	}
}
