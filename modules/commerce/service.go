package commerce

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"

	"golang.org/x/sync/semaphore"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/shop/bulk"
	"github.com/plugbus/plugbus/internal/shop/tables"
	"github.com/plugbus/plugbus/internal/shop/web"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

//go:embed migrations
var migrations embed.FS

// maxParallelCommits bounds the transactions of requests, even if the pool has no limit.
const maxParallelCommits = 8

var errKeyUsed = errors.New("an order has this idempotency key")

// Service keeps the orders.
type Service struct {
	db     *sql.DB
	placed *bus.Publisher[commerceevents.OrderPlaced]

	// turns keeps orders to half the database's pool, or to one connection. A rush
	// of requests would otherwise crowd out the handlers that work them off.
	turns *semaphore.Weighted
	// requests lets the orders that come over HTTP at the same time share a commit.
	requests *bulk.Transactor
}

// NewService brings the module's tables up to date, and returns its service.
func NewService(db *sql.DB, placed *bus.Publisher[commerceevents.OrderPlaced]) (*Service, error) {
	if err := tables.Migrate(db, "commerce", migrations); err != nil {
		return nil, err
	}
	pool := cmp.Or(db.Stats().MaxOpenConnections, math.MaxInt) // zero is no limit
	turns := max(1, pool/2)
	s := &Service{db: db, placed: placed, turns: semaphore.NewWeighted(int64(turns))}
	s.requests = bulk.NewTransactor(s.transact, min(turns, maxParallelCommits))
	return s, nil
}

// transact is [bus.Transact] that waits for its turn.
func (s *Service) transact(ctx context.Context, work bulk.Work) error {
	if err := s.turns.Acquire(ctx, 1); err != nil {
		return err
	}
	defer s.turns.Release(1)
	return bus.Transact(ctx, s.db, work)
}

// PlaceOrder saves the order and publishes it, or does neither. For a repeat of
// an order with an idempotency key, it returns the ID that the first one got.
func (s *Service) PlaceOrder(ctx context.Context, order Order) (orderID string, err error) {
	// It shares no commit, as ctx may have a transaction or an event that the order must follow.
	return s.place(ctx, order, s.transact)
}

func (s *Service) place(ctx context.Context, order Order, transact func(context.Context, bulk.Work) error) (orderID string, err error) {
	if order, err = order.checked(); err != nil {
		return "", err
	}
	items, err := json.Marshal(order.Items)
	if err != nil {
		return "", err
	}
	err = transact(ctx, func(ctx context.Context, tx *sql.Tx) error {
		if orderID, err = save(ctx, tx, order, string(items)); err != nil {
			return err
		}
		return s.placed.Publish(ctx, commerceevents.OrderPlaced{
			ShopID: order.ShopID, OrderID: orderID, Email: order.Email, Items: order.Items,
		})
	})
	if errors.Is(err, errKeyUsed) {
		return s.earlierID(ctx, order, string(items))
	}
	if err != nil {
		return "", err
	}
	return orderID, nil
}

// save stores the order under its shop's next number.
func save(ctx context.Context, tx *sql.Tx, order Order, items string) (orderID string, err error) {
	err = tx.QueryRowContext(ctx, `
		INSERT INTO commerce_shops (shop_id, last_order) VALUES ($1, 1)
		ON CONFLICT (shop_id) DO UPDATE SET last_order = commerce_shops.last_order + 1
		RETURNING last_order`,
		order.ShopID).Scan(&orderID)
	if err != nil {
		return "", err
	}
	isNew, err := tables.Insert(ctx, tx, `
		INSERT INTO commerce_orders (shop_id, order_id, email, items, idempotency_key)
		VALUES ($1, $2, $3, $4, NULLIF($5, ''))
		ON CONFLICT (shop_id, idempotency_key) DO NOTHING`,
		order.ShopID, orderID, order.Email, items, order.IdempotencyKey)
	if err == nil && !isNew {
		err = errKeyUsed
	}
	return orderID, err
}

// earlierID finds the order that has this one's key, and checks that they are the same.
func (s *Service) earlierID(ctx context.Context, order Order, items string) (orderID string, err error) {
	var same bool
	err = s.db.QueryRowContext(ctx, `
		SELECT order_id, email = $1 AND items = $2 FROM commerce_orders
		WHERE shop_id = $3 AND idempotency_key = $4`,
		order.Email, items, order.ShopID, order.IdempotencyKey).Scan(&orderID, &same)
	if err == nil && !same {
		return "", &web.Error{
			Status:  http.StatusUnprocessableEntity,
			Field:   "Idempotency-Key",
			Message: fmt.Sprintf("Idempotency-Key was used for order %s, which differs from this one; give each order its own key", orderID),
		}
	}
	return orderID, err
}
