// Package summary counts, every night, the reservations that were paid or expired the day before.
package summary

import (
	"context"
	"database/sql"
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/examples/reservations/internal/booking/bookingevents"
	"github.com/plugbus/plugbus/examples/reservations/internal/summary/summaryevents"
	"github.com/plugbus/plugbus/examples/reservations/internal/table"
)

// Zone is where days begin and end. The schedule must use it too.
const Zone = "Europe/Berlin"

// NightlyTopic starts a summary. Schedule it well after midnight, when the day's last changes have arrived.
var NightlyTopic = bus.NewTopic[buscron.Tick]("nightly")

// Module uses SubscribesTx, so a change or a tick that is delivered twice counts once.
var Module = busfx.NewModule(bus.NewManifest("summary",
	bus.SubscribesTx(bookingevents.ChangedTopic, (*Service).onChanged),
	bus.SubscribesTx(NightlyTopic, (*Service).onNightly),
	bus.Publishes(summaryevents.SummaryTopic),
), fx.Provide(NewService))

// Service keeps its own record of the changes, and never reads booking's table.
type Service struct {
	db        *sql.DB
	zone      *time.Location
	summaries *bus.Publisher[summaryevents.Summary]
}

// NewService makes the module's table, and returns its service.
func NewService(db *sql.DB, summaries *bus.Publisher[summaryevents.Summary]) (*Service, error) {
	zone, err := time.LoadLocation(Zone)
	if err != nil {
		return nil, err
	}
	err = table.Create(db, `summary_changes (day TEXT, status TEXT, id TEXT, PRIMARY KEY (day, status, id))`)
	if err != nil {
		return nil, err
	}
	return &Service{db: db, zone: zone, summaries: summaries}, nil
}

// DB tells the bus where to begin the handlers' transactions.
func (s *Service) DB() *sql.DB { return s.db }

func (s *Service) onChanged(ctx context.Context, tx *sql.Tx, e bus.Event[bookingevents.Changed]) error {
	day := e.PublishedAt.In(s.zone).Format(time.DateOnly)
	_, err := tx.ExecContext(ctx, `INSERT INTO summary_changes (day, status, id) VALUES ($1, $2, $3)`, day, e.Payload.Status, e.Payload.ID)
	return err
}

// onNightly takes the day from the tick and not from the clock: after downtime, a tick arrives late.
func (s *Service) onNightly(ctx context.Context, tx *sql.Tx, e bus.Event[buscron.Tick]) error {
	at := e.Payload.At
	summary := summaryevents.Summary{At: at, Day: at.AddDate(0, 0, -1).Format(time.DateOnly)}
	err := tx.QueryRowContext(ctx, `
		SELECT COUNT(*) FILTER (WHERE status = $1), COUNT(*) FILTER (WHERE status = $2)
		FROM summary_changes WHERE day = $3`,
		bookingevents.Paid, bookingevents.Expired, summary.Day).Scan(&summary.Paid, &summary.Expired)
	if err != nil {
		return err
	}
	return s.summaries.Publish(ctx, summary)
}
