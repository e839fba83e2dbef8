package bus

import (
	"context"
	"errors"
	"fmt"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Ready is a readiness check. It returns nil between Start and Stop while the
// store can accept events, and otherwise says why not. The error may name a
// database's host and user, so log it and do not serve it.
//
// On a durable store it costs one small query, and returns within about a second.
// A database that is down, silent or read-only is not ready. An outage of NATS
// does not count, as events then wait in the database. Nor does the state of any
// client, or a busy pool, unless PostgreSQL's has had no free connection for 10 seconds.
func (b *Bus) Ready(ctx context.Context) error {
	b.mu.Lock()
	started := b.started
	b.mu.Unlock()
	if b.stopping.Load() {
		return ErrStopped
	}
	if !started {
		return errors.New("bus: not ready: it has not started; call Start")
	}
	store, canFail := b.store.(driver.Prober)
	if !canFail {
		return nil
	}
	err := store.Ready(ctx)
	if b.stopping.Load() { // Stop began during the check
		return ErrStopped
	}
	if err != nil {
		return fmt.Errorf("bus: not ready: %w", err)
	}
	return nil
}
