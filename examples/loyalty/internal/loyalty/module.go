// Package loyalty gives customers points for what they order. It uses only
// plugbus's public packages, so it also compiles in another repository.
package loyalty

import (
	"context"
	"database/sql"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

// Manifest asks for the oldest event, so that on a durable store the orders from
// before this module existed earn points too.
var Manifest = bus.NewManifest("loyalty",
	bus.SubscribesTx(commerceevents.OrderPlacedTopic, (*Service).onOrderPlaced, bus.FromOldest()),
)

// Module is the manifest with the module's service.
var Module = busfx.NewModule(Manifest, fx.Provide(NewService))

const pointsPerItem = 10

// Service keeps the points.
type Service struct {
	db *sql.DB
}

// NewService makes the module's table, and returns its service.
func NewService(db *sql.DB) (*Service, error) {
	_, err := db.Exec(`
		CREATE TABLE IF NOT EXISTS loyalty_balances (
			shop_id TEXT   NOT NULL,
			email   TEXT   NOT NULL,
			points  BIGINT NOT NULL,
			PRIMARY KEY (shop_id, email)
		)`)
	if err != nil {
		return nil, err
	}
	return &Service{db: db}, nil
}

// DB tells the bus where to begin the handler's transaction.
func (s *Service) DB() *sql.DB { return s.db }

// onOrderPlaced adds to a balance. The bus sees to it that a repeated event does not add again.
func (s *Service) onOrderPlaced(ctx context.Context, tx *sql.Tx, e bus.Event[commerceevents.OrderPlaced]) error {
	order, points := e.Payload, 0
	for _, item := range order.Items {
		points += pointsPerItem * item.Quantity
	}
	_, err := tx.ExecContext(ctx, `
		INSERT INTO loyalty_balances (shop_id, email, points) VALUES ($1, $2, $3)
		ON CONFLICT (shop_id, email) DO UPDATE SET points = loyalty_balances.points + excluded.points`,
		order.ShopID, order.Email, points)
	return err
}

// Points returns what the customer has earned at the shop.
func (s *Service) Points(ctx context.Context, shopID, email string) (points int, err error) {
	err = s.db.QueryRowContext(ctx, `
		SELECT COALESCE(MAX(points), 0) FROM loyalty_balances WHERE shop_id = $1 AND email = $2`,
		shopID, email).Scan(&points)
	return points, err
}
