package analytics

import (
	"context"
	"database/sql"
	"embed"
	"maps"
	"slices"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/shop/tables"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

//go:embed migrations
var migrations embed.FS

// Service keeps the counts.
type Service struct {
	db *sql.DB
}

// NewService brings the module's tables up to date, and returns its service.
func NewService(db *sql.DB) (*Service, error) {
	if err := tables.Migrate(db, "analytics", migrations); err != nil {
		return nil, err
	}
	return &Service{db: db}, nil
}

type order struct{ shopID, orderID string }

func (s *Service) onOrdersPlaced(ctx context.Context, events []bus.Event[commerceevents.OrderPlaced]) error {
	var orders []order
	for _, e := range events {
		orders = append(orders, order{e.Payload.ShopID, e.Payload.OrderID})
	}
	return s.count(ctx, "placed", orders)
}

func (s *Service) onOrdersShipped(ctx context.Context, events []bus.Event[shippingevents.OrderShipped]) error {
	var orders []order
	for _, e := range events {
		orders = append(orders, order{e.Payload.ShopID, e.Payload.OrderID})
	}
	return s.count(ctx, "shipped", orders)
}

// count notes which orders it has counted. [bus.Once] would do that by event ID,
// and so count an order twice if it were announced twice.
func (s *Service) count(ctx context.Context, step string, orders []order) error {
	return bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		newByShop := map[string]int{}
		for _, o := range orders {
			isNew, err := tables.Insert(ctx, tx, `
				INSERT INTO analytics_counted (shop_id, order_id, step) VALUES ($1, $2, $3)
				ON CONFLICT DO NOTHING`,
				o.shopID, o.orderID, step)
			if err != nil {
				return err
			}
			if isNew {
				newByShop[o.shopID]++
			}
		}
		return addToTotals(ctx, tx, step, newByShop)
	})
}

// addToTotals takes the shops in sorted order. Replicas share these rows, and
// two that locked them in different orders would deadlock.
func addToTotals(ctx context.Context, tx *sql.Tx, step string, byShop map[string]int) error {
	for _, shopID := range slices.Sorted(maps.Keys(byShop)) {
		_, err := tx.ExecContext(ctx, `
			INSERT INTO analytics_totals (shop_id, step, orders) VALUES ($1, $2, $3)
			ON CONFLICT (shop_id, step) DO UPDATE SET orders = analytics_totals.orders + excluded.orders`,
			shopID, step, byShop[shopID])
		if err != nil {
			return err
		}
	}
	return nil
}

// Stats is how many of a shop's orders have reached each step.
type Stats struct {
	Placed  int `json:"placed"`
	Shipped int `json:"shipped"`
}

// Stats returns the shop's counts, which are zero for an unknown shop.
func (s *Service) Stats(ctx context.Context, shopID string) (stats Stats, err error) {
	err = s.db.QueryRowContext(ctx, `
		SELECT COALESCE(MAX(orders) FILTER (WHERE step = 'placed'), 0),
		       COALESCE(MAX(orders) FILTER (WHERE step = 'shipped'), 0)
		FROM analytics_totals WHERE shop_id = $1`,
		shopID).Scan(&stats.Placed, &stats.Shipped)
	return stats, err
}
