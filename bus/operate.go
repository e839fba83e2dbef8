package bus

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/suggest"
)

// Pause stops delivery to the client; its events queue up, and attempts under
// way finish. On a durable store it holds for all processes, and through restarts,
// except for a PerProcess client, which it pauses in this process alone.
func (b *Bus) Pause(ctx context.Context, client string) error {
	return b.explain(client, b.store.Pause(ctx, client, true))
}

// Resume undoes [Bus.Pause].
func (b *Bus) Resume(ctx context.Context, client string) error {
	return b.explain(client, b.store.Pause(ctx, client, false))
}

// Replay delivers to the client, again and in order, its retained events from
// the given time on. [Once] still skips the work that it has already done.
// Memory retains nothing, and returns [errors.ErrUnsupported].
func (b *Bus) Replay(ctx context.Context, client string, from time.Time) error {
	archive, err := b.archive("Replay")
	if err != nil {
		return err
	}
	return b.explain(client, archive.Replay(ctx, client, from))
}

// Forget deletes the client's subscriptions that [Stats] reports as orphaned,
// with their backlog and dead letters, and returns how many events it dropped.
// It also deletes those of a module that is off, once no running process registers it.
// Memory has no orphans, and returns [errors.ErrUnsupported].
func (b *Bus) Forget(ctx context.Context, client string) (int, error) {
	archive, err := b.archive("Forget")
	if err != nil {
		return 0, err
	}
	n, err := archive.Forget(ctx, client)
	if n > 0 {
		b.drops.add(client, n)
		// A client that is forgotten whole leaves Stats, and its count with it.
		b.log.Warn("orphaned events dropped by Forget", "client", client, "dropped", n)
	}
	return n, b.explain(client, err)
}

func (b *Bus) archive(call string) (driver.Archive, error) {
	if archive, ok := b.store.(driver.Archive); ok {
		return archive, nil
	}
	return nil, fmt.Errorf("bus: %s needs a durable store: %w", call, errors.ErrUnsupported)
}

// explain adds the name and a remedy to a store's ErrNoClient.
func (b *Bus) explain(client string, err error) error {
	if !errors.Is(err, driver.ErrNoClient) {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	remedy := suggest.DidYouMean(client, slices.Collect(maps.Keys(b.clients)), "Stats lists the clients")
	return fmt.Errorf("%w %.80q; %s", driver.ErrNoClient, client, remedy)
}
