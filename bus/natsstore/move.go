package natsstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// moveRows is few, as each may hold the largest event.
const moveRows = 128

// moveIn takes over what sqlstore has left in the database. Each row is deleted
// only after JetStream has it, and its message ID depends on the row alone, so
// a move can be interrupted, or made by several processes at once.
func (s *store) moveIn(ctx context.Context) error {
	db := s.db.OnPool(ctx)
	var running bool
	err := db.Row(`SELECT EXISTS (SELECT 1 FROM plugbus_leases WHERE expires_at > ` + db.Now() + `)`).Scan(&running)
	if running {
		return errors.New("natsstore: a process runs sqlstore on this database, or was killed in the last seconds; stop it, then start this one again")
	}
	// The table is read anew for each client, as a failover may bring rows back.
	for err == nil {
		var first []int64
		first, err = db.Numbers(`SELECT id FROM plugbus_clients ORDER BY id LIMIT 1`)
		if err != nil || len(first) == 0 {
			break
		}
		err = s.moveClient(ctx, first[0])
	}
	if err == nil {
		err = s.moveOutbox(ctx)
	}
	if err != nil {
		return fmt.Errorf("natsstore: moving sqlstore's events to JetStream, which goes on at the next start: %w", err)
	}
	return nil
}

// moveClient sends a client's backlog as it would redriven events: to that
// client alone, and ahead of all that is published later.
func (s *store) moveClient(ctx context.Context, client int64) error {
	id, err := s.moveSubscriptions(ctx, client)
	if err != nil || id == "" {
		return err
	}
	if err := moveMarks(s.db.OnPool(ctx), client, id); err != nil {
		return err
	}
	err = s.moveEvents(ctx, client, "plugbus_dead", "x.attempts, x.error, x.stack", func(e incoming, messageID driver.ID, about epitaph) error {
		return s.sendLetter(ctx, id, e, messageID, about)
	})
	if err != nil {
		return err
	}
	err = s.moveEvents(ctx, client, "plugbus_queue", "0, '', ''", func(e incoming, messageID driver.ID, _ epitaph) error {
		return s.sendTo(ctx, id, e, messageID)
	})
	if err != nil {
		return err
	}
	return s.db.Write(ctx, func(db sqldb.Session) error {
		// After a failover, the client may have events or marks again.
		var left bool
		err := db.Row(`SELECT `+sqldb.Exists(`plugbus_queue x JOIN plugbus_events e ON e.seq = x.seq WHERE x.client = $1`)+
			` OR `+sqldb.Exists(`plugbus_dead x JOIN plugbus_events e ON e.seq = x.seq WHERE x.client = $1`), client).Scan(&left)
		if err != nil || left {
			return err
		}
		return errors.Join(moveMarks(db, client, id), db.Exec(`DELETE FROM plugbus_subscriptions WHERE client = $1`, client), db.Exec(`DELETE FROM plugbus_clients WHERE id = $1`, client))
	})
}

// moveSubscriptions returns the ID of the client's record, or nothing if another process has moved the client.
func (s *store) moveSubscriptions(ctx context.Context, client int64) (id string, err error) {
	var name string
	var stored record
	var topics []string
	err = s.db.OnPool(ctx).Each(func(rows driver.Rows) error {
		topics = append(topics, redriven)
		return rows.Scan(&name, &stored.MaxBacklog, &stored.AtMostOnce, &stored.Paused, &topics[len(topics)-1])
	}, `SELECT c.name, c.max_backlog, c.at_most_once, c.paused, coalesce(s.topic, '')
		FROM plugbus_clients c LEFT JOIN plugbus_subscriptions s ON s.client = c.id WHERE c.id = $1`, client)
	if err != nil || name == "" {
		return "", err
	}
	state, err := s.server.state(ctx, s.layout.events())
	if err != nil {
		return "", err
	}
	_, err = s.update(ctx, name, func(r *record) error {
		r.MaxBacklog, r.AtMostOnce, r.Paused = stored.MaxBacklog, stored.AtMostOnce, stored.Paused
		r.Newest.raise(landmark{state.LastSeq, state.LastTime})
		for _, topic := range append(topics, redriven) {
			r.subscribe(topic, state.LastSeq, false)
		}
		return nil
	})
	return name, err
}

// moveMarks gives the client's marks of Once its new ID. Those of unhandled
// events are kept for ever, as they may be older than the retention.
func moveMarks(db sqldb.Session, client int64, id string) error {
	return db.Exec(`UPDATE plugbus_inbox SET client = $3, done_at = CASE WHEN event_id IN (
			SELECT event_id FROM plugbus_events WHERE seq IN (SELECT seq FROM plugbus_queue WHERE client = $1 UNION SELECT seq FROM plugbus_dead WHERE client = $1)
		) THEN $4 ELSE done_at END
		WHERE client = $2 AND NOT EXISTS (SELECT 1 FROM plugbus_inbox other WHERE other.event_id = plugbus_inbox.event_id AND other.client = $3)`,
		client, fmt.Sprint("#", client), id, int64(never))
}

// moveEvents sends, in order, the events that a table lists for the client.
func (s *store) moveEvents(ctx context.Context, client int64, table, epitaphColumns string, send func(incoming, driver.ID, epitaph) error) error {
	type listed struct {
		seq          int64
		topic        string
		id, envelope []byte
		epitaph
	}
	for {
		var page []listed
		err := s.db.OnPool(ctx).Each(func(rows driver.Rows) error {
			var r listed
			err := rows.Scan(&r.seq, &r.topic, &r.id, &r.envelope, &r.Attempts, &r.Error, &r.Stack)
			page = append(page, r)
			return err
		}, `SELECT x.seq, e.topic, e.event_id, e.envelope, `+epitaphColumns+` FROM `+table+` x JOIN plugbus_events e ON e.seq = x.seq
			WHERE x.client = $1 ORDER BY x.seq LIMIT $2`, client, moveRows)
		if err != nil || len(page) == 0 {
			return err
		}
		sent := rowTokens{}
		for _, r := range page {
			e, damage := sqldb.Decode(r.envelope)
			if damage != nil {
				e = &driver.Event{Origin: &driver.Origin{Topic: r.topic}, Key: r.topic, Extra: &driver.Extra{Data: r.envelope}}
				copy(e.ID[:], r.id)
			}
			if err = send(incoming{Event: e, malformed: damage}, derivedID(table, fmt.Sprint(client, " ", r.seq), string(r.id)), r.epitaph); err != nil {
				break
			}
			sent[r.seq] = string(r.id)
		}
		removal := s.db.Write(ctx, func(db sqldb.Session) error {
			seqs, err := sent.unchanged(db, `SELECT seq, event_id FROM plugbus_events WHERE `+db.In("seq", "$1"))
			if err != nil {
				return err
			}
			return db.Exec(`DELETE FROM `+table+` WHERE client = $1 AND `+db.In("seq", "$2"), client, db.List(seqs))
		})
		if err := errors.Join(err, removal); err != nil {
			return err
		}
	}
}

// moveOutbox gives the relay sqlstore's delayed and unreleased events. It
// drops the handled events, which nothing would prune any more.
func (s *store) moveOutbox(ctx context.Context) error {
	var left bool
	err := s.db.OnPool(ctx).Row(`SELECT EXISTS (SELECT 1 FROM plugbus_outbox) OR EXISTS (SELECT 1 FROM plugbus_events)`).Scan(&left)
	if err != nil || !left {
		return err
	}
	return s.db.Write(ctx, func(db sqldb.Session) error {
		for {
			ids, err := db.Numbers(`SELECT id FROM plugbus_outbox ORDER BY id LIMIT $1`, relayRows)
			if err != nil {
				return err
			} else if len(ids) == 0 {
				return db.Exec(`DELETE FROM plugbus_events WHERE NOT EXISTS (SELECT 1 FROM plugbus_clients)`)
			}
			err = db.Exec(`INSERT INTO plugbus_relay (due, message_id, envelope)
				SELECT due, CAST($2 AS TEXT) || id, envelope FROM plugbus_outbox WHERE `+db.ByID("plugbus_outbox", "$1")+` ORDER BY id`, db.List(ids), s.process+"-")
			if err := errors.Join(err, db.Exec(`DELETE FROM plugbus_outbox WHERE `+db.ByID("plugbus_outbox", "$1"), db.List(ids))); err != nil {
				return err
			}
		}
	}, sqldb.LockOutbox)
}
