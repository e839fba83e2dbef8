package natsstore

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// outgoing is an event with the message ID by which JetStream recognises a repeated
// send. The event's own ID would not do, as a publisher may choose to use that twice.
type outgoing struct {
	*driver.Event
	messageID string
}

func (e outgoing) message(subject string) *nats.Msg {
	header := encodeHeader(e.Event)
	header[jetstream.MsgIDHeader] = []string{e.messageID}
	return &nats.Msg{Subject: subject, Header: header, Data: e.Data}
}

// isOwnMessageID reports whether the ID has a form that the store makes: that
// of derivedID, or the name of a process and a number.
func isOwnMessageID(text string) bool {
	text = strings.TrimRight(text, substituteSuffix)
	const base32, base36 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", "0123456789abcdefghijklmnopqrstuvwxyz"
	if len(text) > processLength && strings.Trim(text[:processLength], base32) == "" {
		return strings.Trim(text[processLength:], "-"+base36) == ""
	}
	id, err := driver.ParseID(text)
	return err == nil && id[6]>>4 == 8 // the UUID's version
}

// withMessageIDs gives each event a new message ID.
func (s *store) withMessageIDs(events ...*driver.Event) []outgoing {
	batch := make([]outgoing, len(events))
	for i, e := range events {
		batch[i] = outgoing{e, s.process + strconv.FormatUint(s.messages.Add(1), 36)}
	}
	return batch
}

func (s *store) Publish(ctx context.Context, e *driver.Event) error {
	return backlog.WaitForCapacity(ctx, func() (<-chan struct{}, error) {
		if err := s.reserve(ctx, e, false, s.DB.OnPool(ctx).KeyTaken); err != nil {
			return nil, err
		}
		err := s.publish(ctx, s.withMessageIDs(e))
		if err != nil {
			s.capacity.reserveUnchecked(-1, e)
		}
		return nil, err
	})
}

// publish sends a batch of one directly, or else puts it in the outbox. It returns ErrFull if JetStream has no space.
func (s *store) publish(ctx context.Context, batch []outgoing) error {
	if s.canSendDirect(batch) {
		// Once a send has begun the event may arrive, so the caller can no longer cancel it.
		ctx = context.WithoutCancel(ctx)
		if err := s.sendDirect(ctx, batch[0]); err == nil || errors.Is(err, driver.ErrFull) {
			return err
		}
	}
	return s.outbox.put(ctx, batch)
}

// canSendDirect reports whether the events can skip the outbox, and would overtake nothing in it.
func (s *store) canSendDirect(batch []outgoing) bool {
	needsDatabase := func(e outgoing) bool { return e.IdempotencyKey != "" || e.Delayed() || e.Cancels() }
	return !slices.ContainsFunc(batch, needsDatabase) && s.server.conn.IsConnected() && s.outbox.empty()
}

func (s *store) sendDirect(ctx context.Context, e outgoing) error {
	err := s.sendEvent(ctx, e)
	if err == nil {
		s.capacity.markSent(e.Topic, 1)
	}
	return err
}

func (s *store) sendEvent(ctx context.Context, e outgoing) error {
	subject := s.layout.eventSubject(e.Topic, s.layout.partitionOf(e.Key))
	ack, err := s.server.send(ctx, e.message(subject))
	// A follow-on event's message ID is derived from the sequence number of its cause, and a
	// restored stream reuses those numbers. So a "duplicate" with another cause is sent again, under a new ID.
	if cause := e.Ancestry().Cause; ack.Duplicate && cause != (driver.ID{}) && e.IdempotencyKey == "" {
		var first *storedMessage
		first, err = s.server.get(ctx, s.layout.events(), query{Seq: ack.Seq})
		if first != nil && first.header().Get("ce-causationid") != cause.String() {
			e.messageID = derivedID(e.messageID, cause.String()).String()
			_, err = s.server.send(ctx, e.message(subject))
		}
	}
	s.pruneIfItHelps(err)
	return err
}

// reserve reserves capacity for the event. It never refuses the known repeat of an idempotency key.
func (s *store) reserve(ctx context.Context, e *driver.Event, fromHandler bool, isRepeat func(*driver.Event) bool) error {
	if s.Life.Err() != nil {
		return driver.ErrStopped
	}
	if !e.NeedsRoom() {
		return nil
	}
	// A full stream refuses no handler, as handling events is what frees space. Its events wait in the outbox.
	err := s.outbox.fullError()
	if err == nil || fromHandler {
		err = s.capacity.reserve(ctx, e, fromHandler)
	}
	if err != nil && isRepeat(e) {
		s.capacity.reserveUnchecked(1, e)
		return nil
	}
	return err
}

func (s *store) Stage(ctx context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	if work.Tx != nil {
		if err := s.DB.Stage(ctx, work, e); err != nil {
			return err
		}
	}
	return s.reserve(ctx, e, work.InHandler(), s.DB.KeyTakenFor(ctx, work))
}

// PrepareCommit inserts the events only now, when the transaction has all its locks.
// So the outbox has the events of conflicting transactions in commit order.
func (s *store) PrepareCommit(ctx context.Context, work *driver.UnitOfWork) (driver.Finish, error) {
	undone, err := s.DB.PrepareCommit(ctx, work)
	if err != nil {
		return nil, err
	}
	s.capacity.reserveUnchecked(-1, undone...)
	batch := s.withMessageIDs(work.Events...)
	if err := insertRows(s.DB.On(ctx, work.Tx), batch); err != nil {
		return nil, err
	}
	for _, d := range work.Deliveries {
		m := d.Claim.(*message)
		if err := m.Ref.claim.queue.checkClaim(m); err != nil {
			return nil, err
		}
	}
	if len(batch) == 0 {
		return nil, nil
	}
	return s.outbox.beginWrite(batch), nil
}

func (s *store) Abort(work *driver.UnitOfWork) { s.capacity.reserveUnchecked(-1, work.Events...) }
