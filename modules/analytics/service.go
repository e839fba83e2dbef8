package analytics

import (
	"context"
	"database/sql"
	"embed"
	"maps"
	"slices"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/shop/bulk"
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

func (s *Service) onOrdersPlaced(ctx context.Context, events []bus.Event[commerceevents.OrderPlaced]) error {
	byShop := map[string][]string{}
	for _, e := range events {
		byShop[e.Payload.ShopID] = append(byShop[e.Payload.ShopID], e.Payload.OrderID)
	}
	return s.count(ctx, "placed", byShop)
}

func (s *Service) onOrdersShipped(ctx context.Context, events []bus.Event[shippingevents.OrderShipped]) error {
	byShop := map[string][]string{}
	for _, e := range events {
		byShop[e.Payload.ShopID] = append(byShop[e.Payload.ShopID], e.Payload.OrderID)
	}
	return s.count(ctx, "shipped", byShop)
}

// count takes the shops in sorted order. Replicas share the totals, and two
// that locked them in different orders would deadlock.
func (s *Service) count(ctx context.Context, step string, ordersByShop map[string][]string) error {
	return bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		for _, shopID := range slices.Sorted(maps.Keys(ordersByShop)) {
			if err := countShop(ctx, tx, step, shopID, ordersByShop[shopID]); err != nil {
				return err
			}
		}
		return nil
	})
}

// countShop notes which orders it has counted. [bus.Once] would do that by event
// ID, and so count an order twice if it were announced twice.
func countShop(ctx context.Context, tx *sql.Tx, step, shopID string, orderIDs []string) error {
	var rows [][]any
	for _, orderID := range orderIDs {
		rows = append(rows, []any{shopID, orderID, step})
	}
	added, err := bulk.Insert(ctx, tx, "analytics_counted (shop_id, order_id, step)", rows...)
	if err != nil || added == 0 {
		return err
	}
	_, err = tx.ExecContext(ctx, `
		INSERT INTO analytics_totals (shop_id, step, orders) VALUES ($1, $2, $3)
		ON CONFLICT (shop_id, step) DO UPDATE SET orders = analytics_totals.orders + excluded.orders`,
		shopID, step, added)
	return err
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
