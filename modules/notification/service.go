package notification

import (
	"cmp"
	"context"
	"database/sql"
	"embed"
	"errors"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/shop/bulk"
	"github.com/plugbus/plugbus/internal/shop/tables"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

//go:embed migrations
var migrations embed.FS

// Service keeps each order's address, and the emails that have gone out.
type Service struct {
	db     *sql.DB
	mailer *Mailer
	log    *zap.Logger

	// The workers write at the same time, so their rows can share a commit.
	addresses, emails *bulk.Inserter
}

// NewService brings the module's tables up to date, and returns its service.
// With a nil mailer, emails are only recorded. The log may be nil too.
func NewService(db *sql.DB, mailer *Mailer, log *zap.Logger) (*Service, error) {
	if err := tables.Migrate(db, "notification", migrations); err != nil {
		return nil, err
	}
	return &Service{
		db: db, mailer: mailer, log: cmp.Or(log, zap.NewNop()),
		addresses: bulk.NewInserter(db, "notification_addresses (shop_id, order_id, address)"),
		emails:    bulk.NewInserter(db, "notification_emails (shop_id, order_id, kind, id, recipient, subject, body)"),
	}, nil
}

// onOrderPlaced saves the address first and on its own, so that the shipping
// email finds it even if the confirmation fails.
func (s *Service) onOrderPlaced(ctx context.Context, e bus.Event[commerceevents.OrderPlaced]) error {
	order := e.Payload
	if err := s.addresses.Insert(ctx, order.ShopID, order.OrderID, order.Email); err != nil {
		return err
	}
	return s.sendOnce(ctx, e.ID, confirmationEmail(order))
}

func (s *Service) onOrderShipped(ctx context.Context, e bus.Event[shippingevents.OrderShipped]) error {
	order := e.Payload
	var address string
	err := s.db.QueryRowContext(ctx, `
		SELECT address FROM notification_addresses WHERE shop_id = $1 AND order_id = $2`,
		order.ShopID, order.OrderID).Scan(&address)
	if errors.Is(err, sql.ErrNoRows) {
		// order-placed comes first, so waiting for it would not help.
		return bus.Permanent(fmt.Errorf("order %s has no address; redrive its order-placed, then this event", e.Key))
	}
	if err != nil {
		return err
	}
	return s.sendOnce(ctx, e.ID, shippingEmail(order, address))
}

// sendOnce skips an email that is on record. No transaction can span a mail
// server, so a crash between sending and recording sends that email again.
func (s *Service) sendOnce(ctx context.Context, event bus.ID, email Email) error {
	var recorded bool
	err := s.db.QueryRowContext(ctx, `
		SELECT EXISTS (SELECT 1 FROM notification_emails WHERE shop_id = $1 AND order_id = $2 AND kind = $3)`,
		email.ShopID, email.OrderID, email.Kind).Scan(&recorded)
	if err != nil || recorded {
		return err
	}
	if s.mailer != nil {
		if err := s.mailer.send(ctx, event, email); err != nil {
			return fmt.Errorf("sending the %s email: %w", email.Kind, err)
		}
		busfx.Logger(ctx, s.log).Info("email sent", zap.String("shop", email.ShopID), zap.String("order", email.OrderID))
	}
	return s.record(ctx, email)
}

// record goes on for a while after ctx ends: the email is out, and without its
// record the next start would send it again.
func (s *Service) record(ctx context.Context, email Email) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	return s.emails.Insert(ctx, email.ShopID, email.OrderID, email.Kind, bus.NewID().String(), email.To, email.Subject, email.Body)
}

// Emails returns up to limit of the shop's emails after the given one, oldest first.
func (s *Service) Emails(ctx context.Context, shopID string, after bus.ID, limit int) ([]Email, error) {
	fields := func(e *Email) []any { return []any{&e.ID, &e.ShopID, &e.OrderID, &e.Kind, &e.To, &e.Subject, &e.Body} }
	return tables.Select(ctx, s.db, fields, `
		SELECT id, shop_id, order_id, kind, recipient, subject, body FROM notification_emails
		WHERE shop_id = $1 AND id > $2 ORDER BY id LIMIT $3`,
		shopID, after.String(), limit)
}
