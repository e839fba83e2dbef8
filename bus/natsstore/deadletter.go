package natsstore

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// failureInfo is the first line of a dead letter's message. The event's data
// follows it, and the headers are the event's.
type failureInfo struct {
	Attempts int    `json:"attempts"`
	Error    []byte `json:"error"`
	Stack    []byte `json:"stack,omitempty"`
}

func (q *queue) addDeadLetter(ctx context.Context, m *message, failure driver.Failure) error {
	info := failureInfo{m.Attempts + 1, []byte(failure.Text), []byte(failure.Stack)}
	// The message ID includes the time, as a restored stream reuses the sequence number in the delivery's name.
	messageID := derivedID(deliveryName(m), m.Ref.storedAt.String())
	return q.store.keepDeadLetter(ctx, q.cached.Load(), uint64(m.Seq), m.Ref.event, messageID, info)
}

// keepDeadLetter stores the letter of the message seq, after its note.
// It may be redriven at any time, so the event's marks of Once must never be pruned.
func (s *store) keepDeadLetter(ctx context.Context, r *record, seq uint64, e incoming, messageID driver.ID, info failureInfo) error {
	if err := s.keepMarks(ctx, r.id, e.ID); err != nil {
		return err
	}
	death := note{Kind: died, Client: r.id, Version: r.Version, Seqs: []uint64{seq}, subject: s.layout.eventNotes(e.ID)}
	death.messageID = derivedID("note", messageID.String(), strconv.Itoa(r.Version)).String()
	if err := s.noteFailures(ctx, r.id, death); err != nil {
		return err
	}
	if q := s.queueOf(r.id); q != nil {
		if err := q.raiseNoted(ctx); err != nil {
			return err
		}
	}
	return s.sendDeadLetter(ctx, r.id, e, messageID, info)
}

func (s *store) sendDeadLetter(ctx context.Context, client string, e incoming, messageID driver.ID, info failureInfo) error {
	line, err := json.Marshal(info)
	if err != nil {
		return err
	}
	m := e.copyTo(s.layout.subject("dead", client, e.Topic, e.ID.String()), messageID)
	m.Data = slices.Concat(line, []byte("\n"), e.Data)
	_, err = s.server.send(ctx, m)
	return err
}

// sendToClient puts the event at the end of one client's queue, and notes where that copy is.
func (s *store) sendToClient(ctx context.Context, e incoming, messageID driver.ID, n note) error {
	subject := s.layout.redriveSubject(n.Client, s.layout.partitionOf(e.Key))
	ack, err := s.server.send(ctx, e.copyTo(subject, messageID))
	if err != nil {
		return err
	}
	n.Seqs, n.messageID = []uint64{ack.Seq}, derivedID("note", messageID.String()).String()
	return s.noteIfSpace(ctx, e.ID, n)
}

func readDeadLetter(m *storedMessage) (incoming, failureInfo) {
	line, data, _ := bytes.Cut(m.Data, []byte("\n"))
	var info failureInfo
	if err := json.Unmarshal(line, &info); err != nil {
		info.Error, data = []byte("natsstore: the dead letter is damaged: "+err.Error()), m.Data
	}
	header := m.header()
	return decode(header.Get("ce-type"), header, data, m.Seq, m.Time), info
}

// eachDeadLetter visits the letters on a subject that lie after one position and up to another.
//
// It finds the next letter before a visit can delete the present one. A search with a wildcard that
// begins at the stream's first message makes the server go through all subjects, and each letter has its own.
func (s *store) eachDeadLetter(ctx context.Context, filter string, after, upTo uint64, visit func(*storedMessage) (more bool, err error)) error {
	m, err := s.nextDeadLetter(ctx, filter, after, upTo)
	for m != nil {
		next, err := s.nextDeadLetter(ctx, filter, m.Seq, upTo)
		if err != nil {
			return err
		}
		more, err := visit(m)
		if !more || err != nil {
			return err
		}
		m = next
	}
	return err
}

// nextDeadLetter returns the first letter that eachDeadLetter would visit, or nil.
func (s *store) nextDeadLetter(ctx context.Context, filter string, after, upTo uint64) (*storedMessage, error) {
	if after >= upTo {
		return nil, nil
	}
	m, err := s.server.get(ctx, s.layout.dead(), query{Seq: after + 1, Next: filter})
	if m == nil || m.Seq > upTo {
		return nil, err
	}
	return m, nil
}

func (s *store) DeadLetters(ctx context.Context, client string, after int64, limit int) (page []driver.DeadLetter, err error) {
	r, err := s.findClient(ctx, client)
	if err != nil {
		return nil, err
	}
	err = s.eachDeadLetter(ctx, s.layout.subject("dead", r.id, ">"), uint64(max(after, 0)), never, func(m *storedMessage) (bool, error) {
		e, info := readDeadLetter(m)
		page = append(page, driver.DeadLetter{Event: e.Event, Position: int64(m.Seq), Attempts: info.Attempts, Error: string(info.Error), Stack: string(info.Stack), DiedAt: m.Time})
		return len(page) < limit, nil
	})
	return page, err
}

// removeDeadLetters calls take for each selected letter, oldest first. It
// deletes those for which take returns true, and returns how many this call deleted.
func (s *store) removeDeadLetters(ctx context.Context, client string, which driver.Selection, take func(*storedMessage) (bool, error)) (n int, err error) {
	// Stop at the present end of the stream, as a redriven event may become a dead letter again during the call.
	state, err := s.server.state(ctx, s.layout.dead())
	if err != nil {
		return 0, err
	}
	defer s.capacity.invalidate()
	remove := func(m *storedMessage) (bool, error) {
		taken, err := take(m)
		if !taken || err != nil {
			return true, err
		}
		deleted, err := s.deleteDeadLetter(ctx, m.Seq)
		if deleted {
			n++
		}
		return true, err
	}
	if which.All {
		err = s.eachDeadLetter(ctx, s.layout.subject("dead", client, "*", "*"), 0, state.LastSeq, remove)
		return n, err
	}

	filters, err := s.deadLetterFilters(ctx, client, which.IDs)
	if err != nil {
		return 0, err
	}
	// Only the positions are gathered, as the letters may be large.
	var positions []uint64
	for _, filter := range filters {
		err := s.eachDeadLetter(ctx, filter, 0, state.LastSeq, func(m *storedMessage) (bool, error) {
			positions = append(positions, m.Seq)
			return true, nil
		})
		if err != nil {
			return 0, err
		}
	}
	slices.Sort(positions)
	for _, seq := range slices.Compact(positions) {
		m, err := s.server.get(ctx, s.layout.dead(), query{Seq: seq})
		if m != nil {
			_, err = remove(m)
		}
		if err != nil {
			return n, err
		}
	}
	return n, nil
}

// deadLetterFilters returns subjects that match the client's letters with those IDs. A wildcard for
// the topic makes the server go through all subjects for each ID, so for many IDs it lists them once instead.
func (s *store) deadLetterFilters(ctx context.Context, client string, ids []driver.ID) (filters []string, err error) {
	const fewIDs = 10
	wanted := map[string]bool{}
	for _, id := range ids {
		wanted[id.String()] = true
		filters = append(filters, s.layout.subject("dead", client, "*", id.String()))
	}
	if len(ids) <= fewIDs {
		return filters, nil
	}
	listed, err := s.server.api(ctx, "INFO", s.layout.dead(), query{Subjects: s.layout.subject("dead", client, "*", "*")})
	if err != nil || listed.Total > len(listed.State.Subjects) { // a second page could skip some, if others delete letters meanwhile
		return filters, err
	}
	var subjects []string
	for subject := range listed.State.Subjects {
		id := subject[strings.LastIndex(subject, ".")+1:]
		if wanted[id] {
			subjects = append(subjects, subject)
		}
	}
	return subjects, nil
}

// deleteDeadLetter reports whether this call deleted the letter, and not another process.
func (s *store) deleteDeadLetter(ctx context.Context, seq uint64) (deleted bool, err error) {
	if ctx.Err() != nil {
		return false, ctx.Err()
	}
	ctx = context.WithoutCancel(ctx) // once the request is out, its outcome has to be counted
	_, err = s.server.api(ctx, "MSG.DELETE", s.layout.dead(), query{Seq: seq, NoErase: true})
	if err == nil {
		return true, nil
	}
	if letter, getErr := s.server.get(ctx, s.layout.dead(), query{Seq: seq}); letter != nil || getErr != nil {
		return false, err
	}
	// The letter is gone. If the server refused the request, another process was first. Otherwise only the answer was lost.
	return !wasRefused(err), nil
}

func (s *store) Discard(ctx context.Context, client string, which driver.Selection) (int, error) {
	r, err := s.findClient(ctx, client)
	if err != nil {
		return 0, err
	}
	return s.removeDeadLetters(ctx, r.id, which, func(m *storedMessage) (bool, error) { return true, s.noteDiscard(ctx, r.id, m) })
}

func (s *store) noteDiscard(ctx context.Context, client string, letter *storedMessage) error {
	e, info := readDeadLetter(letter)
	return s.noteIfSpace(ctx, e.ID, note{Kind: discarded, Client: client, Failure: info})
}

// Redrive sends a letter before it deletes it. If two processes do so at once, JetStream drops the second by its message ID.
func (s *store) Redrive(ctx context.Context, client string, which driver.Selection) (int, error) {
	r, err := s.findClient(ctx, client)
	if err != nil {
		return 0, err
	}
	var unsubscribed error
	n, err := s.removeDeadLetters(ctx, r.id, which, func(m *storedMessage) (bool, error) {
		e, _ := readDeadLetter(m)
		if !r.Subscriptions.covers(e.Topic) {
			unsubscribed = driver.Unsubscribed(client, e.Topic)
			return false, nil
		}
		id := derivedID("redrive", strconv.FormatUint(m.Seq, 10), m.Time.UTC().Format(time.RFC3339Nano))
		return true, s.sendToClient(ctx, e, id, note{Kind: redriven, Client: r.id})
	})
	return n, cmp.Or(err, unsubscribed)
}
