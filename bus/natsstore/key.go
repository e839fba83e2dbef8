package natsstore

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// The first release writes neither of these headers, and its keys count as sent.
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
// sent. So until a key is marked as sent, every event with that key is sent
// under the claim's IDs. JetStream keeps the first, and Once knows one that comes
// after the duplicate window.
func (s *store) sendUnlessRepeat(ctx context.Context, e outgoing) error {
	if e.IdempotencyKey == "" {
		return s.send(ctx, e)
	}
	subject := s.layout.subject("key", derivedID(e.Topic, e.IdempotencyKey).String())
	header := nats.Header{keyStateField: {keyClaimed}, keyEventField: {e.ID.String()}}
	claimed, err := s.server.replace(ctx, subject, 0, header, []byte(e.messageID))
	if err != nil {
		return err
	}
	if !claimed {
		holder, err := s.server.get(ctx, s.layout.keys(), query{Last: subject})
		if holder == nil {
			return errors.Join(errors.New("an idempotency key is changing hands"), err)
		}
		if state := holder.header().Get(keyStateField); state == keySent || state == "" && string(holder.Data) != e.messageID {
			return nil
		}
		e = e.asClaimedBy(holder)
	}
	if err := s.send(ctx, e); err != nil {
		return err
	}
	_, err = s.server.send(ctx, &nats.Msg{Subject: subject, Header: nats.Header{keyStateField: {keySent}}, Data: []byte(e.messageID)})
	if errors.Is(err, driver.ErrFull) {
		return nil // waiting for room would outlast the duplicate window, and so repeat the event
	}
	return err
}

// asClaimedBy returns a copy of the event with the IDs in a key's claim.
func (e outgoing) asClaimedBy(claim *storedMessage) outgoing {
	event := *e.Event
	if id, err := driver.ParseID(claim.header().Get(keyEventField)); err == nil {
		event.ID = id
	}
	return outgoing{&event, string(claim.Data)}
}
