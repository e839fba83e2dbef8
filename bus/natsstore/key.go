package natsstore

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A key that has neither of these headers was written by the first release, and counts as sent.
const (
	// keyEventField has the ID of the event that has claimed an idempotency key.
	keyEventField = "Plugbus-Key-Event"
	// keyStateField tells whether that event has been sent.
	keyStateField       = "Plugbus-Key-State"
	keyClaimed, keySent = "claimed", "sent"
)

// sendUnlessRepeat sends the event, unless some process, with any database, has
// sent one with its idempotency key.
//
// The event that has claimed a key may be lost with its database before it is
// sent. So until a key is marked as sent, every event with that key is sent, under
// the event ID and message ID of the first. JetStream drops the repeats, and Once
// recognises one that comes after the duplicate window.
func (s *store) sendUnlessRepeat(ctx context.Context, e outgoing) error {
	if e.IdempotencyKey == "" {
		return s.sendEvent(ctx, e)
	}
	subject := s.layout.subject("key", derivedID(e.Topic, e.IdempotencyKey).String())
	header := nats.Header{keyStateField: {keyClaimed}, keyEventField: {e.ID.String()}}
	claimed, err := s.server.compareAndSet(ctx, subject, 0, header, []byte(e.messageID))
	if err != nil {
		return err
	}
	if !claimed {
		existing, err := s.server.get(ctx, s.layout.keys(), query{Last: subject})
		if existing == nil {
			return errors.Join(errors.New("an idempotency key is changing hands"), err)
		}
		if state := existing.header().Get(keyStateField); state == keySent || state == "" && string(existing.Data) != e.messageID {
			return nil
		}
		e = outgoing{new(*e.Event), string(existing.Data)}
		if id, err := driver.ParseID(existing.header().Get(keyEventField)); err == nil {
			e.ID = id
		}
	}
	if err := s.sendEvent(ctx, e); err != nil {
		return err
	}
	_, err = s.server.send(ctx, &nats.Msg{Subject: subject, Header: nats.Header{keyStateField: {keySent}}, Data: []byte(e.messageID)})
	if errors.Is(err, driver.ErrFull) {
		return nil // an error would have the event sent again, perhaps after the duplicate window
	}
	return err
}
