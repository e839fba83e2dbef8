package natsstore

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A waiting event is the message that a partition's Retry names, so a partition has at most one.
//
// RetryNow and GiveUp change the record and raise the partition's epoch. That ends the owner's
// claim, so it cannot overwrite the change, and it claims the partition again as it is now stored.

// maxErrorBytes is for the errors of all partitions together. The record is written
// often, and must fit one message even if JSON makes them six times as long.
const maxErrorBytes = 64 << 10

// errorToKeep returns as much of the error as a partition has space for.
func (s *store) errorToKeep(failure driver.Failure) string {
	text := failure.Brief()
	limit := min(len(text), maxErrorBytes/s.layout.partitions)
	return strings.ToValidUTF8(text[:limit], "")
}

// waitingEvent is a Retry with its message.
type waitingEvent struct {
	topicPartition
	retry    retry
	event    incoming
	storedAt time.Time
}

// eachWaiting visits the client's waiting events that lie after a position, in order.
func (s *store) eachWaiting(ctx context.Context, r *record, after uint64, visit func(waitingEvent) (more bool, err error)) error {
	var partitions []int
	for p := range r.Partitions {
		if r.Partitions[p].Retry.Seq > after {
			partitions = append(partitions, p)
		}
	}
	slices.SortFunc(partitions, func(x, y int) int { return cmp.Compare(r.Partitions[x].Retry.Seq, r.Partitions[y].Retry.Seq) })
	for _, p := range partitions {
		w, err := s.readWaiting(ctx, r, p)
		if err != nil {
			return err
		}
		if w == nil {
			continue
		}
		more, err := visit(*w)
		if !more || err != nil {
			return err
		}
	}
	return nil
}

// readWaiting returns nil if the Retry has outlived its event, as it does when the subscription ends.
func (s *store) readWaiting(ctx context.Context, r *record, partition int) (*waitingEvent, error) {
	stored := &r.Partitions[partition]
	m, err := s.server.get(ctx, s.layout.events(), query{Seq: stored.Retry.Seq})
	if m == nil {
		return nil, err
	}
	header := m.header()
	topic, subscribed := s.layout.topicOf(m.Subject, header)
	through, ok := r.Subscriptions.match(subscribed)
	if !ok || stored.cursor(through) >= m.Seq {
		return nil, nil
	}
	return &waitingEvent{topicPartition{through, partition}, stored.Retry, decode(topic, header, m.Data, m.Seq, m.Time), m.Time.UTC()}, nil
}

func (s *store) countWaiting(ctx context.Context, r *record) (n int, err error) {
	err = s.eachWaiting(ctx, r, 0, func(waitingEvent) (bool, error) {
		n++
		return true, nil
	})
	return n, err
}

func (s *store) Waiting(ctx context.Context, client string, after int64, limit int) (page []driver.WaitingEvent, err error) {
	r, err := s.findClient(ctx, client)
	if err != nil {
		return nil, err
	}
	err = s.eachWaiting(ctx, r, uint64(max(after, 0)), func(w waitingEvent) (bool, error) {
		w.event.Data = nil // a page of payloads could be large
		page = append(page, driver.WaitingEvent{
			Event: w.event.Event, Position: int64(w.retry.Seq), Attempts: w.retry.Attempts, Error: w.retry.Error, RetryAt: w.retry.At,
		})
		return len(page) < limit, nil
	})
	return page, err
}

func (s *store) RetryNow(ctx context.Context, client string, ids []driver.ID) (int, error) {
	return s.changeWaiting(ctx, client, ids, func(_ *record, w waitingEvent) (progressChange, error) {
		seq := w.retry.Seq
		return func(p *progress) {
			// An attempt that is due may be running, and a new epoch would refuse its outcome.
			if now := time.Now().UTC(); p.Retry.Seq == seq && p.Retry.At.After(now) {
				p.Retry.At = now
				p.Epoch++
			}
		}, nil
	})
}

// GiveUp stores each letter before it moves the cursor, so a failure in between loses no event.
func (s *store) GiveUp(ctx context.Context, client string, ids []driver.ID) (int, error) {
	return s.changeWaiting(ctx, client, ids, func(r *record, w waitingEvent) (progressChange, error) {
		seq, through, id := w.retry.Seq, w.subscription, w.event.ID
		// The owner would give its own letter the same ID, so if it gives up too, JetStream keeps only one.
		messageID := derivedID(nameDelivery(r.id, through, r.Replays, seq), w.storedAt.String())
		info := failureInfo{Attempts: w.retry.Attempts, Error: []byte(driver.GivenUp + w.retry.Error)}
		err := s.keepDeadLetter(ctx, r, seq, w.event, messageID, info)
		return func(p *progress) {
			p.GivenUp = id.String()
			if p.cursor(through) < seq {
				p.advance(seq, through)
				p.clearAttempts(seq)
				p.Epoch++
			}
		}, err
	})
}

// keepMarksOfGivenUp exempts the events' marks of Once from pruning in this
// database. GiveUp has done so only in that of the process which called it.
func (s *store) keepMarksOfGivenUp(ctx context.Context, r *record) error {
	for _, p := range r.Partitions {
		id, err := driver.ParseID(p.GivenUp)
		if err != nil {
			continue // there is none
		}
		if err := s.keepMarks(ctx, r.id, id); err != nil {
			return err
		}
	}
	return nil
}

// progressChange is applied to the latest progress, in which the event may no longer wait.
type progressChange func(*progress)

// changeWaiting calls plan for each waiting event that has one of the IDs, stores
// the changes in one write, and returns their number. An error does not undo the earlier ones.
func (s *store) changeWaiting(ctx context.Context, client string, ids []driver.ID, plan func(*record, waitingEvent) (progressChange, error)) (int, error) {
	r, err := s.findClient(ctx, client)
	if err != nil || len(ids) == 0 {
		return 0, err
	}
	changes := map[int]progressChange{} // by partition
	planErr := s.eachWaiting(ctx, r, 0, func(w waitingEvent) (bool, error) {
		if !slices.Contains(ids, w.event.ID) {
			return true, nil
		}
		change, err := plan(r, w)
		if err == nil {
			changes[w.partition] = change
		}
		return true, err
	})
	if len(changes) == 0 {
		return 0, planErr
	}
	noted, err := s.lastCheckpoint(ctx)
	if err != nil {
		return 0, err
	}
	err = s.announce(ctx, r.id, func(stored *record) {
		if stored.Replays != r.Replays {
			return // the events come again, with fresh attempts
		}
		s.addLocalProgress(stored)
		stored.History.Noted.raise(noted)
		for p, change := range changes {
			change(&stored.Partitions[p])
		}
	})
	if err != nil {
		return 0, err
	}
	return len(changes), planErr
}
