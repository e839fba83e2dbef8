package console

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/notify"
)

const (
	maxSummaryBytes = 64 << 20 // of all clients together
	minSummaryBytes = 1 << 20  // that each client may have, whatever the others have taken
	summaryBatch    = 100      // letters are read at a time, and they come with their payloads

	// summaryReadTime is how long one request may read letters. The next goes on from there.
	summaryReadTime = time.Second
	// refreshTimeout keeps a read that hangs from holding up later requests.
	refreshTimeout = 15 * time.Second
	// fullListLife is how long a list that lacks letters for want of memory is kept, as no count can vouch for it.
	fullListLife = time.Minute
)

// summaries keeps a summary of each dead letter, so that asking for causes every few
// seconds reads only the new letters. It fills on request, and is empty until then.
//
// A store does not tell which letters another process has removed. But positions only
// rise, so a list that is read to the end is right if it is as long as the store's count.
type summaries struct {
	store driver.Admin
	using notify.Mutex // guards lists, and is held while the store is read
	lists map[string]*summaryList
}

// clientSummaries is what is known of one client's dead letters.
type clientSummaries struct {
	client  string
	letters []letterSummary // the oldest ones, in order; read-only
	stored  int             // the store's count
	reach   reach
}

func newSummaries(store driver.Admin) *summaries {
	return &summaries{store: store, using: notify.NewMutex(), lists: map[string]*summaryList{}}
}

// refresh brings the summaries of one client, or of all, up to date. It leaves out a client without dead letters.
func (s *summaries) refresh(ctx context.Context, only string) (all []clientSummaries, err error) {
	deadline := time.Now().Add(summaryReadTime)
	ctx, cancel := context.WithTimeout(ctx, refreshTimeout)
	defer cancel()
	waitErr := s.using.Do(ctx, func() error {
		all, err = s.refreshLists(ctx, only, deadline)
		return nil
	})
	if waitErr != nil {
		return nil, fmt.Errorf("waiting for an earlier read of the dead letters: %w", waitErr)
	}
	return all, err
}

// refreshLists needs s.using.
func (s *summaries) refreshLists(ctx context.Context, only string, deadline time.Time) ([]clientSummaries, error) {
	// The count must come after this read, or a new letter could make up for a removed one.
	for client, list := range s.lists {
		if list.reach == reachedEnd && (only == "" || client == only) {
			if err := s.read(ctx, list, deadline); err != nil {
				return nil, err
			}
		}
	}
	queues, err := s.store.Status(ctx)
	if err != nil {
		return nil, fmt.Errorf("reading the queues' state: %w", err)
	}
	queues = slices.DeleteFunc(queues, func(q driver.Status) bool { return q.Dead == 0 })
	s.keepOnly(queues)

	// Short lists go first, so that a long one does not take their time.
	slices.SortStableFunc(queues, func(a, b driver.Status) int { return a.Dead - b.Dead })
	var all []clientSummaries
	for _, q := range queues {
		if only != "" && q.Client != only {
			continue
		}
		list := s.lists[q.Client]
		if err := s.reconcile(ctx, list, q.Dead, deadline); err != nil {
			return nil, err
		}
		all = append(all, clientSummaries{q.Client, list.letters, q.Dead, list.reach})
	}
	return all, nil
}

// keepOnly leaves a list for each of the queues, and no other.
func (s *summaries) keepOnly(queues []driver.Status) {
	lists := map[string]*summaryList{}
	for _, q := range queues {
		lists[q.Client] = s.lists[q.Client]
		if lists[q.Client] == nil {
			lists[q.Client] = newSummaryList(q.Client)
		}
	}
	s.lists = lists
}

// reconcile makes the list agree with the store's count, as far as time and memory allow.
func (s *summaries) reconcile(ctx context.Context, list *summaryList, stored int, deadline time.Time) error {
	switch held := len(list.letters); {
	case list.reach == reachedEnd && held == stored:
		list.stored = stored
		return nil
	case list.reach == reachedEnd && held > stored:
		list.doubt(held - stored)
	case list.reach == reachedEnd && list.stored > held:
		list.reset() // still short: on PostgreSQL a letter can be committed after one with a higher position
	case list.reach != reachedEnd && stored < list.stored:
		list.reset()
	case list.reach == outOfMemory && time.Since(list.began) > fullListLife:
		list.reset()
	}
	list.stored = stored
	return s.read(ctx, list, deadline)
}

// read adds the letters that follow the list's last. It reads one batch even if it is late, so that every list advances.
func (s *summaries) read(ctx context.Context, list *summaryList, deadline time.Time) error {
	room := maxSummaryBytes
	for _, other := range s.lists {
		if other != list {
			room -= other.bytes
		}
	}
	for list.bytes < max(room, minSummaryBytes) {
		letters, err := s.store.DeadLetters(ctx, list.client, list.lastPosition(), summaryBatch)
		if err != nil && !errors.Is(err, driver.ErrNoClient) { // a client that was forgotten has none
			list.reach = outOfTime
			return fmt.Errorf("reading the dead letters of %q: %w", list.client, err)
		}
		if len(letters) < summaryBatch {
			list.addLast(letters)
			return nil
		}
		list.add(letters)
		if time.Now().After(deadline) {
			list.reach = outOfTime
			return nil
		}
	}
	list.reach = outOfMemory
	return nil
}

// peek returns the client's summaries as they are, without asking the store. It returns none if the context ends first.
func (s *summaries) peek(ctx context.Context, client string) (letters []letterSummary) {
	s.withList(ctx, client, func(list *summaryList) { letters = list.letters })
	return letters
}

// removed notes that this process has removed the letters, which saves looking for them.
func (s *summaries) removed(ctx context.Context, client string, ids []bus.ID) {
	s.withList(ctx, client, func(list *summaryList) { list.remove(ids) })
}

// withList does nothing if the client has no list, or the context ends first.
func (s *summaries) withList(ctx context.Context, client string, use func(*summaryList)) {
	_ = s.using.Do(ctx, func() error {
		if list := s.lists[client]; list != nil {
			use(list)
		}
		return nil
	})
}
