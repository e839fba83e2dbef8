package stacktest

import (
	"context"
	"crypto/rand"
	"database/sql"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
	"github.com/plugbus/plugbus/internal/testenv"
)

// patience only keeps a broken test from hanging.
const patience = time.Minute

// Work is what runs in a library's transaction.
type Work[Tx any] = func(context.Context, Tx) error

// Glue is an example's glue, on one database.
type Glue[Tx any] struct {
	DB       *sql.DB // for the store
	Transact func(context.Context, Work[Tx]) error
	Nest     func(context.Context, Tx, Work[Tx]) error
	Insert   func(context.Context, Tx, story.Order) error
}

// Case is one behaviour of a glue. It begins with no orders and no events.
type Case[Tx any] struct {
	Name string
	Run  func(*testing.T, *Rig[Tx])
}

// OnEveryStore runs the shared cases, and the library's own, on the glue that open returns.
func OnEveryStore[Tx any](t *testing.T, open func(t *testing.T, url string) Glue[Tx], own ...Case[Tx]) {
	for _, store := range stores {
		t.Run(store.name, func(t *testing.T) {
			t.Parallel()
			// The cases share a database and a bus, as making those takes longer than all of them.
			r := start(t, store, open(t, testenv.PostgresURL(t)))
			for _, c := range slices.Concat(sharedCases[Tx](), own) {
				t.Run(c.Name, func(t *testing.T) {
					r.reset(t)
					c.Run(t, r)
				})
			}
		})
	}
}

// Rig is a glue with a running bus, whose one client records the items that it gets.
type Rig[Tx any] struct {
	Glue[Tx]
	Durable bool
	Placed  *bus.Publisher[story.Order]
	bus     *bus.Bus

	mu        sync.Mutex // guards the rest
	delivered []string
	handler   func(context.Context, bus.Event[story.Order]) error // may be nil
}

func start[Tx any](t *testing.T, store store, glue Glue[Tx]) *Rig[Tx] {
	_, err := glue.DB.ExecContext(t.Context(), story.Schema+commitTraps)
	require.NoError(t, err)
	r := &Rig[Tx]{Glue: glue, Durable: store.durable, bus: store.newBus(t, glue.DB)}
	client, err := r.bus.NewClient("shop", bus.ClientOptions{Retry: bus.Retry{Min: time.Millisecond}})
	require.NoError(t, err)
	r.Placed, err = bus.NewPublisher(client, story.OrderPlacedTopic)
	require.NoError(t, err)
	_, err = bus.Subscribe(t.Context(), client, story.OrderPlacedTopic, r.handle)
	require.NoError(t, err)
	require.NoError(t, r.bus.Start(t.Context()))
	t.Cleanup(func() {
		// Stop waits for transactions that hold events, so it also finds one that never got its outcome.
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		require.NoError(t, r.bus.Stop(ctx))
	})
	return r
}

func (r *Rig[Tx]) reset(t *testing.T) {
	_, err := r.DB.ExecContext(t.Context(), "DELETE FROM orders")
	require.NoError(t, err)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.delivered, r.handler = nil, nil
}

func (r *Rig[Tx]) handle(ctx context.Context, e bus.Event[story.Order]) error {
	r.mu.Lock()
	r.delivered = append(r.delivered, e.Payload.Item)
	handler := r.handler
	r.mu.Unlock()
	if handler == nil || e.Payload.Item != requestItem {
		return nil
	}
	return handler(ctx, e)
}

// requestItem is the item of an event that has no row, and is there to make a handler run.
const requestItem = "request"

// runHandler has the handler get one event, until it succeeds.
func (r *Rig[Tx]) runHandler(t *testing.T, handler func(context.Context, bus.Event[story.Order]) error) {
	r.mu.Lock()
	r.handler = handler
	r.mu.Unlock()
	require.NoError(t, r.Placed.Publish(t.Context(), story.Order{Item: requestItem}))
	r.Events(t)
}

// Place returns work that saves an order for the item and publishes it, and then returns the result.
func (r *Rig[Tx]) Place(item string, result error) Work[Tx] {
	return func(ctx context.Context, tx Tx) error {
		order := story.Order{ID: item, Item: item}
		if err := r.Insert(ctx, tx, order); err != nil {
			return err
		}
		if err := r.Placed.Publish(ctx, order); err != nil {
			return err
		}
		return result
	}
}

// RequireOrders checks that exactly these items have a row and an event, the events in this order.
func (r *Rig[Tx]) RequireOrders(t *testing.T, items ...string) {
	t.Helper()
	require.ElementsMatch(t, items, r.Rows(t), "rows")
	require.Equal(t, items, r.Events(t), "events")
}

// Rows returns the items in the table orders.
func (r *Rig[Tx]) Rows(t *testing.T) []string {
	return column(t, r.DB, "SELECT item FROM orders ORDER BY item")
}

// Events returns the items of the orders that were released so far. To be sure that
// no more are on their way, it sends a last event after them, and waits for that.
func (r *Rig[Tx]) Events(t *testing.T) (items []string) {
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	last := "last " + rand.Text()
	require.NoError(t, bus.Transact(ctx, r.DB, func(ctx context.Context, _ *sql.Tx) error {
		return r.Placed.Publish(ctx, story.Order{Item: last})
	}))
	require.NoError(t, r.bus.Flush(ctx))

	r.mu.Lock()
	defer r.mu.Unlock()
	require.Contains(t, r.delivered, last)
	r.delivered = slices.DeleteFunc(r.delivered, func(item string) bool { return item == last || item == requestItem })
	return append(items, r.delivered...)
}

func column(t *testing.T, db *sql.DB, query string) (values []string) {
	rows, err := db.QueryContext(t.Context(), query)
	require.NoError(t, err)
	defer rows.Close()
	for rows.Next() {
		var value string
		require.NoError(t, rows.Scan(&value))
		values = append(values, value)
	}
	require.NoError(t, rows.Err())
	return values
}
