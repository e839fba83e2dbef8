package shipping

import (
	"context"
	"database/sql"
	"embed"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/shop/tables"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

//go:embed migrations
var migrations embed.FS

// Service keeps the parcels.
type Service struct {
	db      *sql.DB
	shipped *bus.Publisher[shippingevents.OrderShipped]
}

// NewService brings the module's tables up to date, and returns its service.
func NewService(db *sql.DB, shipped *bus.Publisher[shippingevents.OrderShipped]) (*Service, error) {
	if err := tables.Migrate(db, "shipping", migrations); err != nil {
		return nil, err
	}
	return &Service{db: db, shipped: shipped}, nil
}

// DB is the database on which the bus begins the handler's transactions.
func (s *Service) DB() *sql.DB { return s.db }

// onOrderPlaced commits the parcel and its event together, so an order that has
// a parcel has been announced. The bus skips a repeated event, and the table's
// key stops an order that comes again as a new one.
func (s *Service) onOrderPlaced(ctx context.Context, tx *sql.Tx, e bus.Event[commerceevents.OrderPlaced]) error {
	order := e.Payload
	isNew, err := tables.Insert(ctx, tx, `
		INSERT INTO shipping_parcels (shop_id, order_id, id) VALUES ($1, $2, $3)
		ON CONFLICT DO NOTHING`,
		order.ShopID, order.OrderID, bus.NewID().String())
	if err != nil || !isNew {
		return err
	}
	return s.shipped.Publish(ctx, shippingevents.OrderShipped{ShopID: order.ShopID, OrderID: order.OrderID})
}

// Parcel is one order's shipment.
type Parcel struct {
	ID      string `json:"id"`
	ShopID  string `json:"shopId"`
	OrderID string `json:"orderId"`
}

// Parcels returns up to limit of the shop's parcels after the given one, oldest first.
func (s *Service) Parcels(ctx context.Context, shopID string, after bus.ID, limit int) ([]Parcel, error) {
	fields := func(p *Parcel) []any { return []any{&p.ID, &p.ShopID, &p.OrderID} }
	return tables.Select(ctx, s.db, fields, `
		SELECT id, shop_id, order_id FROM shipping_parcels
		WHERE shop_id = $1 AND id > $2 ORDER BY id LIMIT $3`,
		shopID, after.String(), limit)
}
