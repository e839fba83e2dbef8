package perprocess

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// A client that was not always PerProcess may also have a stored queue, which is
// then an orphan. Its dead letters and Forget stay with the durable store.

func (s *store) Status(ctx context.Context) ([]driver.Status, error) {
	all, err := s.Durable.Status(ctx)
	if err != nil {
		return nil, err
	}
	local, err := s.local.Status(ctx)
	for _, status := range local {
		i := slices.IndexFunc(all, func(stored driver.Status) bool { return stored.Client == status.Client })
		if i < 0 {
			all = append(all, status)
			continue
		}
		all[i] = withOrphan(status, all[i])
	}
	return all, err
}

// withOrphan adds the stored queue to a status, as that goes on filling, and can refuse publishers.
func withOrphan(status, stored driver.Status) driver.Status {
	status.Dead, status.Orphaned = stored.Dead, stored.Orphaned
	status.Backlog += stored.Backlog
	if stored.Backlog > 0 {
		status.Oldest = stored.Oldest
	}
	return status
}

// adminOf returns the store that delivers to the client.
func (s *store) adminOf(client string) driver.Admin {
	if s.isLocal(client) {
		return s.local
	}
	return s.Durable
}

func (s *store) Pause(ctx context.Context, client string, paused bool) error {
	if q := s.localQueue(client); q != nil && q.absent {
		return fmt.Errorf("bus: client %q is PerProcess and does not run here, so only its own processes can pause or resume it", client)
	}
	return s.adminOf(client).Pause(ctx, client, paused)
}

func (s *store) Waiting(ctx context.Context, client string, after int64, limit int) ([]driver.WaitingEvent, error) {
	return s.adminOf(client).Waiting(ctx, client, after, limit)
}

func (s *store) RetryNow(ctx context.Context, client string, ids []driver.ID) (int, error) {
	return s.adminOf(client).RetryNow(ctx, client, ids)
}

func (s *store) GiveUp(ctx context.Context, client string, ids []driver.ID) (int, error) {
	return s.adminOf(client).GiveUp(ctx, client, ids)
}

func (s *store) Replay(ctx context.Context, client string, from time.Time) error {
	if s.isLocal(client) {
		return fmt.Errorf("bus: client %q is PerProcess, and gets only new events: %w", client, errors.ErrUnsupported)
	}
	return s.Durable.Replay(ctx, client, from)
}

func (s *store) DeadLetters(ctx context.Context, client string, after int64, limit int) ([]driver.DeadLetter, error) {
	letters, err := s.Durable.DeadLetters(ctx, client, after, limit)
	return letters, s.unlessKnown(client, err)
}

func (s *store) Redrive(ctx context.Context, client string, which driver.Selection) (int, error) {
	n, err := s.Durable.Redrive(ctx, client, which)
	return n, s.unlessKnown(client, err)
}

func (s *store) Discard(ctx context.Context, client string, which driver.Selection) (int, error) {
	n, err := s.Durable.Discard(ctx, client, which)
	return n, s.unlessKnown(client, err)
}

func (s *store) Forget(ctx context.Context, client string) (int, error) {
	n, err := s.Durable.Forget(ctx, client)
	return n, s.unlessKnown(client, err)
}

// unlessKnown returns the durable store's error, unless that only says that it does not know a PerProcess client.
func (s *store) unlessKnown(client string, err error) error {
	if errors.Is(err, driver.ErrNoClient) && s.isLocal(client) {
		return nil
	}
	return err
}
