// Package booking keeps reservations, which expire unless they are paid in time.
package booking

import (
	"context"
	"crypto/rand"
	"database/sql"
	"errors"
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/examples/reservations/internal/booking/bookingevents"
	"github.com/plugbus/plugbus/examples/reservations/internal/table"
)

// timeout is the payload of a reservation's timer, which is named by the reservation's ID.
type timeout struct {
	ID string `json:"id"`
}

var timeoutTopic = bus.NewTopic[timeout]("reservation-timeout").KeyedBy(func(t timeout) string { return t.ID })

// Module sets timers, and handles them itself.
var Module = busfx.NewModule(bus.NewManifest("booking",
	bus.Publishes(bookingevents.ChangedTopic),
	bus.Publishes(timeoutTopic),
	bus.SubscribesTx(timeoutTopic, (*Service).onTimeout),
), fx.Provide(NewService))

// ErrNotOpen refuses a payment.
var ErrNotOpen = errors.New("the reservation has expired, is already paid, or does not exist")

// Hold is how long a reservation waits for its payment.
type Hold time.Duration

// Service keeps the reservations.
type Service struct {
	db       *sql.DB
	hold     time.Duration
	changes  *bus.Publisher[bookingevents.Changed]
	timeouts *bus.Publisher[timeout]
}

// NewService makes the module's table, and returns its service.
func NewService(db *sql.DB, hold Hold, changes *bus.Publisher[bookingevents.Changed], timeouts *bus.Publisher[timeout]) (*Service, error) {
	err := table.Create(db, `booking_reservations (id TEXT PRIMARY KEY, guest TEXT NOT NULL, status TEXT NOT NULL)`)
	if err != nil {
		return nil, err
	}
	return &Service{db: db, hold: time.Duration(hold), changes: changes, timeouts: timeouts}, nil
}

// DB tells the bus where to begin the handler's transaction.
func (s *Service) DB() *sql.DB { return s.db }

// Reserve stores a reservation and sets its timer in one commit, so neither exists without the other.
func (s *Service) Reserve(ctx context.Context, guest string) (id string, err error) {
	id = rand.Text()
	return id, bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, `INSERT INTO booking_reservations (id, guest, status) VALUES ($1, $2, $3)`, id, guest, bookingevents.Reserved)
		if err != nil {
			return err
		}
		if err := s.changes.Publish(ctx, bookingevents.Changed{ID: id, Guest: guest, Status: bookingevents.Reserved}); err != nil {
			return err
		}
		return s.timeouts.Publish(ctx, timeout{ID: id}, bus.Timer(id), bus.After(s.hold))
	})
}

// Pay marks a reservation as paid and cancels its timer, whichever replica has set it.
func (s *Service) Pay(ctx context.Context, id string) error {
	return bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		if err := s.end(ctx, tx, id, bookingevents.Paid); err != nil {
			return err
		}
		return s.timeouts.Cancel(ctx, id)
	})
}

func (s *Service) onTimeout(ctx context.Context, tx *sql.Tx, e bus.Event[timeout]) error {
	err := s.end(ctx, tx, e.Payload.ID, bookingevents.Expired)
	if errors.Is(err, ErrNotOpen) {
		return nil // it was paid as the timer fell due, too late for Cancel
	}
	return err
}

// end gives a reservation its final status. When a payment and the timeout
// race, the row decides: the first one changes it, and the other gets ErrNotOpen.
func (s *Service) end(ctx context.Context, tx *sql.Tx, id, status string) error {
	var guest string
	err := tx.QueryRowContext(ctx, `UPDATE booking_reservations SET status = $1 WHERE id = $2 AND status = $3 RETURNING guest`,
		status, id, bookingevents.Reserved).Scan(&guest)
	if errors.Is(err, sql.ErrNoRows) {
		return ErrNotOpen
	}
	if err != nil {
		return err
	}
	return s.changes.Publish(ctx, bookingevents.Changed{ID: id, Guest: guest, Status: status})
}
