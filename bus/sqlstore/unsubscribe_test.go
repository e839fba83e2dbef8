package sqlstore_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func TestEventUnderWayAtUnsubscribeIsCountedOnce(t *testing.T) {
	t.Parallel()
	for name, each := range map[string]struct {
		unsubscribeFails bool
		attemptEnds      error
		handled, dropped uint64
	}{
		"unsubscribe fails":       {true, errors.New("broken"), 1, 0},
		"attempt succeeds":        {false, nil, 1, 0},
		"attempt fails":           {false, errors.New("broken"), 0, 1},
		"attempt meets an outage": {false, shutdownError{}, 0, 1},
	} {
		t.Run(name, func(t *testing.T) {
			onBoth(t, func(t *testing.T, db *sql.DB) {
				p := boot(t, db)
				c, err := p.NewClient("c", tries(3))
				require.NoError(t, err)
				hold, entered, letGo := holdAt(t, "x", &list{})
				subscription, err := bus.Subscribe(p.ctx, c, topic("a"), func(ctx context.Context, e event) error {
					if e.Attempt > 1 {
						return nil
					}
					return errors.Join(hold(ctx, e), each.attemptEnds)
				})
				require.NoError(t, err)
				p.start().publish("a", "x")
				receive(t, entered)

				ctx, cancel := context.WithCancel(p.ctx)
				defer cancel()
				if each.unsubscribeFails {
					cancel()
				}
				require.Equal(t, each.unsubscribeFails, subscription.Unsubscribe(ctx) != nil)
				letGo()
				p.flush()
				stats := p.stats("c")
				require.Equal(t, []uint64{each.handled, each.dropped}, []uint64{stats.Handled, stats.Dropped})
			})
		})
	}
}

// shutdownError is what a driver makes of PostgreSQL's farewell.
type shutdownError struct{}

func (shutdownError) Error() string    { return "terminating connection" }
func (shutdownError) SQLState() string { return "57P01" }
