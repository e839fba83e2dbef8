package natsstore

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// note records that an event has left the healthy way at one client.
//
// Notes are messages in the stream of events. Each comes after its event, so pruning removes
// it in time and never too early. To the first release they are redrives for no client.
type note struct {
	Kind    noteKind    `json:"kind"`
	Client  string      `json:"client"`           // its record's ID
	Version int         `json:"version,omitzero"` // of the record at a death or a drop, to tell whether a replay came later
	Seqs    []uint64    `json:"seqs,omitempty"`   // the messages that died or were dropped, or the new copy
	Failure failureInfo `json:"failure,omitzero"`

	subject   string
	messageID string    // empty if a repeat does no harm
	at        time.Time // when the server stored it
}

type noteKind string

const (
	// A dead letter has a note too, so that its event is not taken for handled if the letter goes without one.
	died      noteKind = "died"
	discarded noteKind = "discarded"
	redriven  noteKind = "redriven"
	moved     noteKind = "moved" // from sqlstore
	dropped   noteKind = "dropped"
)

// noteToken stands where a redrive's subject has its client. It is no valid name.
const noteToken = "@note"

// blockSize is how many messages share a subject for the notes of their drops. An
// overloaded client may drop millions, and the server keeps every subject in memory.
const blockSize = 64

// eventNotes is the subject of the notes about an event's dead letters and copies.
func (l layout) eventNotes(id driver.ID) string {
	return l.subject("redrive", noteToken, "event", id.String())
}

// blockNotes is the subject of the notes about drops in the message's block.
func (l layout) blockNotes(seq uint64) string {
	return l.subject("redrive", noteToken, "block", strconv.FormatUint(seq/blockSize, 10))
}

func (l layout) isNote(subject string) bool {
	return strings.HasPrefix(subject[len(l.name):], ".redrive."+noteToken+".")
}

func (s *store) sendNote(ctx context.Context, n note) error {
	data, err := json.Marshal(n)
	if err != nil {
		return err
	}
	m := &nats.Msg{Subject: n.subject, Header: nats.Header{}, Data: data}
	if n.messageID != "" {
		m.Header.Set(jetstream.MsgIDHeader, n.messageID)
	}
	if _, err := s.server.send(ctx, m); err != nil {
		return fmt.Errorf("natsstore: noting what became of an event: %w", err)
	}
	return nil
}

// noteFailures stores notes without which the client's messages would count as handled. A full
// stream empties only if the client goes on, so then its record lists the messages as unrecorded.
func (s *store) noteFailures(ctx context.Context, client string, notes ...note) error {
	err := forEach(ctx, notes, s.sendNote)
	if !errors.Is(err, driver.ErrFull) {
		return err
	}
	var missing span
	for _, n := range notes {
		for _, seq := range n.Seqs {
			missing = missing.including(seq)
		}
	}
	_, err = s.updateRecord(ctx, client, func(r *record) error {
		r.addUnrecorded(missing)
		return nil
	})
	return err
}

// noteIfSpace stores a note without which the event's fate is only unknown. A full stream must not stop an operator.
func (s *store) noteIfSpace(ctx context.Context, id driver.ID, n note) error {
	n.subject = s.layout.eventNotes(id)
	if err := s.sendNote(ctx, n); !errors.Is(err, driver.ErrFull) {
		return err
	}
	return nil
}

// readNotes returns the notes on a subject, oldest first.
func (s *store) readNotes(ctx context.Context, subject string) (notes []note, err error) {
	for after := uint64(0); ; {
		m, err := s.server.get(ctx, s.layout.events(), query{Seq: after + 1, Next: subject})
		if m == nil {
			return notes, err
		}
		n := note{at: m.Time}
		if err := json.Unmarshal(m.Data, &n); err != nil {
			return nil, fmt.Errorf("natsstore: message %d of stream %q is no note; delete it: %w", m.Seq, s.layout.events(), err)
		}
		notes, after = append(notes, n), m.Seq
	}
}
