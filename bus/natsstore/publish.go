package natsstore

import (
	"context"
	"errors"
	"strconv"
	"strings"

	"github.com/nats-io/nats.go"
	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

// outgoing is an event with the ID by which JetStream knows a repeated send.
// The event's own would not do, as a publisher may choose to use it twice.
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
	text = strings.TrimRight(text, substituteMark)
	if id, err := driver.ParseID(text); err == nil {
		return id[6]>>4 == 8
	}
	const base32, base36 = "ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", "0123456789abcdefghijklmnopqrstuvwxyz"
	return len(text) > processLength && strings.Trim(text[:processLength], base32) == "" && strings.Trim(text[processLength:], "-"+base36) == ""
}

func (s *store) outgoing(events ...*driver.Event) []outgoing {
	batch := make([]outgoing, len(events))
	for i, e := range events {
		batch[i] = outgoing{e, s.process + strconv.FormatUint(s.messages.Add(1), 36)}
	}
	return batch
}

func (s *store) Publish(ctx context.Context, e *driver.Event) error {
	return backlog.WaitForCapacity(ctx, func() (<-chan struct{}, error) {
		if err := s.admit(ctx, driver.SQL{On: s.DB.Pool}, e, false); err != nil {
			return nil, err
		}
		err := s.publish(ctx, s.outgoing(e))
		if err != nil {
			s.capacity.reserve(e, -1)
		}
		return nil, err
	})
}

// publish releases a batch of one, which JetStream may still refuse.
func (s *store) publish(ctx context.Context, batch []outgoing) error {
	if s.direct(batch) {
		// After any other error the event may have arrived, so it has to be seen through.
		ctx = context.WithoutCancel(ctx)
		if err := s.sendDirect(ctx, batch[0]); err == nil || errors.Is(err, driver.ErrFull) {
			return err
		}
	}
	return s.outbox.put(ctx, batch)
}

// release sends the events that an attempt held. What JetStream does not take waits in the outbox.
func (s *store) release(ctx context.Context, batch []outgoing) error {
	sent := 0
	if s.direct(batch) {
		for sent < len(batch) && s.sendDirect(ctx, batch[sent]) == nil {
			sent++
		}
	}
	if sent == len(batch) {
		return nil
	}
	err := s.outbox.put(ctx, batch[sent:])
	if err != nil {
		for _, e := range batch[:sent] {
			s.capacity.reserve(e.Event, 1) // Abort gives back the room of all
		}
	}
	return err
}

// direct reports whether the events can skip the database, and overtake nothing there.
func (s *store) direct(batch []outgoing) bool {
	for _, e := range batch {
		if e.IdempotencyKey != "" || !e.Due.IsZero() {
			return false
		}
	}
	return s.server.conn.IsConnected() && s.outbox.empty()
}

func (s *store) sendDirect(ctx context.Context, e outgoing) error {
	err := s.send(ctx, e)
	if err == nil {
		s.capacity.arrived(e.Topic, 1)
	}
	return err
}

func (s *store) send(ctx context.Context, e outgoing) error {
	subject := s.layout.eventSubject(e.Event)
	ack, err := s.server.send(ctx, e.message(subject))
	// The message ID of a handler's event comes from the number of its cause, and
	// a restored stream gives that number to another event.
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

// admit takes room for the event. A known repeat needs none.
func (s *store) admit(ctx context.Context, on driver.Executor, e *driver.Event, fromHandler bool) error {
	if s.Life.Err() != nil {
		return driver.ErrStopped
	}
	// A handler may be the one to make room in the stream, so its events wait in the outbox.
	err := s.outbox.refusal()
	if err == nil || fromHandler {
		err = s.capacity.admit(ctx, e, fromHandler)
	}
	if err != nil && s.DB.On(ctx, on).KeyTaken(e) {
		s.capacity.reserve(e, 1)
		return nil
	}
	return err
}

func (s *store) Stage(ctx context.Context, work *driver.UnitOfWork, e *driver.Event) error {
	if work.Tx == nil {
		return s.admit(ctx, driver.SQL{On: s.DB.Pool}, e, true)
	}
	if err := s.DB.Stage(ctx, work, e); err != nil {
		return err
	}
	return s.admit(ctx, work.Tx, e, work.Delivery != nil)
}

// Commit writes the events only now, when the transaction has all its locks, so
// that the outbox has those of conflicting transactions in commit order.
func (s *store) Commit(ctx context.Context, work *driver.UnitOfWork) error {
	undone, err := s.DB.PrepareCommit(ctx, work)
	if err != nil {
		return err
	}
	s.Abort(&driver.UnitOfWork{Events: undone})
	commit := func() error {
		if work.Delivery != nil {
			m := work.Delivery.Claim.(*message)
			if err := m.Ref.claim.queue.checkClaim(m); err != nil {
				return err
			}
		}
		return work.Tx.Commit(ctx)
	}
	if len(work.Events) == 0 {
		return commit()
	}
	batch := s.outgoing(work.Events...)
	return s.outbox.write(batch, func() error {
		if err := insert(s.DB.On(ctx, work.Tx), batch); err != nil {
			return err
		}
		return commit()
	})
}

func (s *store) Abort(work *driver.UnitOfWork) {
	for _, e := range work.Events {
		s.capacity.reserve(e, -1)
	}
}
