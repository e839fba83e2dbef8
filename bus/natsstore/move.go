package natsstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// moveFromSQLStore takes over what sqlstore has left in the database.
func (s *store) moveFromSQLStore(ctx context.Context) error {
	err := s.DB.HandOver(ctx, sqldb.Successor{
		AddClient:     func(c sqldb.StoredClient) error { return s.moveSubscriptions(ctx, c) },
		AddEvent:      func(client string, e sqldb.StoredEvent) error { return s.moveEvent(ctx, client, e) },
		MessagePrefix: s.process + "-",
	})
	switch {
	case errors.Is(err, sqldb.ErrStoreRunning):
		return fmt.Errorf("natsstore: %w", err)
	case err != nil:
		return fmt.Errorf("natsstore: moving sqlstore's events to JetStream, which goes on at the next start: %w", err)
	}
	return nil
}

func (s *store) moveSubscriptions(ctx context.Context, stored sqldb.StoredClient) error {
	last, err := s.lastCheckpoint(ctx)
	if err != nil {
		return err
	}
	_, err = s.updateRecord(ctx, stored.Name, func(r *record) error {
		r.MaxBacklog, r.AtMostOnce, r.Paused = stored.MaxBacklog, stored.AtMostOnce, stored.Paused
		r.Newest.raise(last)
		for _, topic := range append(stored.Topics, redriveTopic) {
			r.subscribe(topic, last.Seq, false)
		}
		return nil
	})
	return err
}

// moveEvent sends a queued event as it would a redriven one: to that client
// alone, and ahead of all that is published later. The message ID depends only
// on the row, so JetStream drops what an interrupted or concurrent move repeats.
func (s *store) moveEvent(ctx context.Context, client string, stored sqldb.StoredEvent) error {
	e, messageID := incoming{Event: stored.Event, malformed: stored.Damage}, derivedID(stored.Row...)
	if stored.Dead {
		return s.sendDeadLetter(ctx, client, e, messageID, failureInfo{stored.Attempts, stored.Error, stored.Stack})
	}
	return s.sendToClient(ctx, e, messageID, note{Kind: moved, Client: client})
}
