package app

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/nats-io/nats.go"
	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/shop/database"
	"github.com/plugbus/plugbus/modules/notification"
)

const (
	startTimeout = time.Minute
	// What the memory store has not drained by then is lost, so this is generous.
	stopTimeout = 10 * time.Minute
)

// Config is what [Serve] and [Demo] have in common.
type Config struct {
	// Modules is usually the package's [Modules].
	Modules []busfx.Module
	// DB is a SQLite file or a postgres:// URL, for the tables and the events.
	// If it is empty, the events are in memory and the tables in a temporary file.
	DB string
	// NATS, unless empty, is the URL of the server whose JetStream carries the events.
	NATS string
	// SMTP is the mail server's HOST:PORT. If it is empty, emails are only recorded.
	SMTP string
	// Log may be nil.
	Log *zap.Logger
}

func (c Config) log() *zap.Logger { return cmp.Or(c.Log, zap.NewNop()) }

// run starts the shop, calls work, and then drains and stops the shop.
func (c Config) run(ctx context.Context, middleware []bus.Middleware, extra fx.Option, work func() error) (err error) {
	var mailer *notification.Mailer
	if c.SMTP != "" {
		if mailer, err = notification.NewMailer(c.SMTP); err != nil {
			return err
		}
	}
	db, closeDB, err := database.Open(ctx, c.DB)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, closeDB()) }()
	var conn *nats.Conn
	if c.NATS != "" {
		if conn, err = c.connectNATS(); err != nil {
			return err
		}
		defer conn.Close()
	}
	store, err := c.openStore(ctx, db, conn)
	if err != nil {
		return err
	}

	shop := fx.New(
		fx.Supply(db, mailer, c.log(), bus.Options{Store: store, Middleware: middleware}),
		busfx.Register(c.Modules...),
		extra,
	)
	if err := within(ctx, startTimeout, shop.Start); err != nil {
		return err
	}
	err = work()
	return errors.Join(err, within(ctx, stopTimeout, shop.Stop))
}

// within gives step its full time even if ctx has ended, as it has after a signal.
func within(ctx context.Context, limit time.Duration, step func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), limit)
	defer cancel()
	return step(ctx)
}
