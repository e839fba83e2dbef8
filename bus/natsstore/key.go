package natsstore

import (
	"context"
	"errors"

	"github.com/nats-io/nats.go"

	"github.com/plugbus/plugbus/bus/internal/seam"
)

// keyStateField tells whether the event that holds an idempotency key has been
// sent. Format 1 does not write it, and its keys count as sent.
const (
	keyStateField       = "Plugbus-Key-State"
	keyClaimed, keySent = "claimed", "sent"
)

// sendUnlessRepeat sends the event, unless some process, with any database, has
// sent one with its idempotency key.
//
// The event that has claimed a key may be lost with its database before it is
// sent. So until a key is marked as sent, every event with that key is sent
// under the claim's message ID, and JetStream keeps the first.
func (s *store) sendUnlessRepeat(ctx context.Context, e outgoing) error {
	if e.IdempotencyKey == "" {
		return s.send(ctx, e)
	}
	subject := s.layout.subject("key", derivedID(e.Topic, e.IdempotencyKey).String())
	claimed, err := s.server.replace(ctx, subject, 0, nats.Header{keyStateField: {keyClaimed}}, []byte(e.messageID))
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
		e.messageID = string(holder.Data)
	}
	if err := s.send(ctx, e); err != nil {
		return err
	}
	_, err = s.server.send(ctx, &nats.Msg{Subject: subject, Header: nats.Header{keyStateField: {keySent}}, Data: []byte(e.messageID)})
	if errors.Is(err, seam.ErrFull) {
		return nil // waiting for room would outlast the duplicate window, and so repeat the event
	}
	return err
}
