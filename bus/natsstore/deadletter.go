package natsstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/nats-io/nats.go/jetstream"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/sqldb"
)

// letterHead is the first line of a dead letter's message. The event's data
// follows it, and the headers are the event's.
type letterHead struct {
	Attempts int    `json:"attempts"`
	Error    []byte `json:"error"`
	Stack    []byte `json:"stack,omitempty"`
}

func (s *store) addDeadLetter(ctx context.Context, client string, m *message, failure driver.Failure) error {
	e := m.Ref.event
	// The letter may be redriven at any time, so a mark of Once must outlast the retention.
	err := marks{s.DB.OnPool(ctx), s.backup.localID(client), e.ID}.keep(never)
	if err != nil {
		return err
	}
	about := letterHead{m.Attempts + 1, []byte(failure.Text), []byte(failure.Stack)}
	// A restored stream gives the number in the delivery's name to another event, but not the time.
	return s.sendLetter(ctx, client, e, derivedID(deliveryName(m), m.Ref.storedAt.String()), about)
}

func (s *store) sendLetter(ctx context.Context, client string, e incoming, messageID driver.ID, about letterHead) error {
	line, err := json.Marshal(about)
	if err != nil {
		return err
	}
	m := e.copyTo(s.layout.subject("dead", client, e.Topic, e.ID.String()), messageID)
	m.Data = slices.Concat(line, []byte("\n"), e.Data)
	_, err = s.server.send(ctx, m)
	return err
}

// sendTo puts the event at the end of one client's queue.
func (s *store) sendTo(ctx context.Context, client string, e incoming, messageID driver.ID) error {
	subject := s.layout.filter(client, subscription{Topic: redriven}, sqldb.Partition(e.Key, s.layout.partitions))
	_, err := s.server.send(ctx, e.copyTo(subject, messageID))
	return err
}

func readLetter(m *storedMessage) (incoming, letterHead) {
	line, data, _ := bytes.Cut(m.Data, []byte("\n"))
	var about letterHead
	if err := json.Unmarshal(line, &about); err != nil {
		about.Error, data = []byte("natsstore: the dead letter is damaged: "+err.Error()), m.Data
	}
	header := m.header()
	return decode(header.Get("ce-type"), header, data, m.Seq, m.Time), about
}

func (s *store) countDead(ctx context.Context, client string) (int, error) {
	n, _, err := s.server.count(ctx, s.layout.dead(), s.layout.subject("dead", client, "*", "*"), 0)
	return n, err
}

// eachLetter visits the letters on a subject that lie after one position and up to another.
func (s *store) eachLetter(ctx context.Context, filter string, after, upTo uint64, visit func(*storedMessage) (more bool, err error)) error {
	for {
		m, err := s.server.get(ctx, s.layout.dead(), query{Seq: after + 1, Next: filter})
		if m == nil || m.Seq > upTo {
			return err
		}
		if more, err := visit(m); !more || err != nil {
			return err
		}
		after = m.Seq
	}
}

func (s *store) DeadLetters(ctx context.Context, client string, after int64, limit int) (page []driver.DeadLetter, err error) {
	r, err := s.find(ctx, client)
	if err != nil {
		return nil, err
	}
	err = s.eachLetter(ctx, s.layout.subject("dead", r.id, ">"), uint64(max(after, 0)), never, func(m *storedMessage) (bool, error) {
		e, about := readLetter(m)
		page = append(page, driver.DeadLetter{Event: e.Event, Position: int64(m.Seq), Attempts: about.Attempts, Error: string(about.Error), Stack: string(about.Stack), DiedAt: m.Time})
		return len(page) < limit, nil
	})
	return page, err
}

// removeLetters offers the selected letters of a topic to take, oldest first,
// deletes those that it accepts, and returns how many this call deleted.
func (s *store) removeLetters(ctx context.Context, client, topic string, which driver.Selection, take func(*storedMessage) (bool, error)) (n int, err error) {
	// A redriven event may die again before the call ends.
	state, err := s.server.state(ctx, s.layout.dead())
	if err != nil {
		return 0, err
	}
	defer s.capacity.invalidate()
	remove := func(m *storedMessage) (bool, error) {
		if taken, err := take(m); !taken || err != nil {
			return true, err
		}
		deleted, err := s.deleteLetter(ctx, m.Seq)
		if deleted {
			n++
		}
		return true, err
	}
	if which.All {
		err = s.eachLetter(ctx, s.layout.subject("dead", client, topic, "*"), 0, state.LastSeq, remove)
		return n, err
	}

	// Only the positions are gathered, as the letters may be large.
	var positions []uint64
	for _, id := range which.IDs {
		err := s.eachLetter(ctx, s.layout.subject("dead", client, topic, id.String()), 0, state.LastSeq, func(m *storedMessage) (bool, error) {
			positions = append(positions, m.Seq)
			return true, nil
		})
		if err != nil {
			return 0, err
		}
	}
	slices.Sort(positions)
	for _, seq := range slices.Compact(positions) {
		if err := s.eachLetter(ctx, ">", seq-1, seq, remove); err != nil {
			return n, err
		}
	}
	return n, nil
}

// deleteLetter reports whether this call deleted the letter, and not another process.
func (s *store) deleteLetter(ctx context.Context, seq uint64) (deleted bool, err error) {
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	ctx = context.WithoutCancel(ctx) // once the request is out, its outcome has to be counted
	_, err = s.server.ask(ctx, "MSG.DELETE", s.layout.dead(), query{Seq: seq, NoErase: true})
	if err == nil {
		return true, nil
	}
	if still, unknown := s.server.get(ctx, s.layout.dead(), query{Seq: seq}); still != nil || unknown != nil {
		return false, err
	}
	_, refused := errors.AsType[*jetstream.APIError](err)
	return !refused, nil
}

func takeAll(*storedMessage) (bool, error) { return true, nil }

func (s *store) Discard(ctx context.Context, client string, which driver.Selection) (int, error) {
	r, err := s.find(ctx, client)
	if err != nil {
		return 0, err
	}
	return s.removeLetters(ctx, r.id, driver.AllTopics, which, takeAll)
}

// Redrive sends a letter before it deletes it. If two processes do so at once, the message ID makes one of them count.
func (s *store) Redrive(ctx context.Context, client string, which driver.Selection) (int, error) {
	r, err := s.find(ctx, client)
	if err != nil {
		return 0, err
	}
	var kept error
	n, err := s.removeLetters(ctx, r.id, driver.AllTopics, which, func(m *storedMessage) (bool, error) {
		e, _ := readLetter(m)
		if !r.covers(e.Topic) {
			kept = driver.Unsubscribed(client, e.Topic)
			return false, nil
		}
		id := derivedID("redrive", strconv.FormatUint(m.Seq, 10), m.Time.UTC().Format(time.RFC3339Nano))
		return true, s.sendTo(ctx, r.id, e, id)
	})
	return n, cmp.Or(err, kept)
}
