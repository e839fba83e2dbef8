package app

import (
	"context"
	"database/sql"
	"fmt"

	"github.com/nats-io/nats.go"
	"go.uber.org/zap"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/bus/sqlstore"
)

// openStore chooses where the events are kept. No module knows the choice.
func (c Config) openStore(ctx context.Context, db *sql.DB, conn *nats.Conn) (bus.Store, error) {
	switch {
	case conn != nil:
		return natsstore.Open(ctx, conn, db, natsstore.Options{})
	case c.DB != "":
		return sqlstore.Open(ctx, db, sqlstore.Options{})
	default:
		return bus.Store{}, nil
	}
}

// connectNATS returns a connection that outlasts any outage of the server.
func (c Config) connectNATS() (*nats.Conn, error) {
	log := c.log()
	if c.DB == "" {
		log.Warn("without --db, the tables and the events not yet sent to NATS are lost at exit")
	}
	conn, err := nats.Connect(c.NATS, nats.Name("shop"), nats.MaxReconnects(-1), nats.RetryOnFailedConnect(true), nats.NoCallbacksAfterClientClose(),
		nats.DisconnectErrHandler(func(_ *nats.Conn, err error) { log.Warn("lost the connection to NATS", zap.Error(err)) }),
		nats.ReconnectHandler(func(*nats.Conn) { log.Info("connected to NATS again") }),
	)
	if err != nil {
		return nil, fmt.Errorf("connecting to NATS: %w; --nats takes a URL such as nats://127.0.0.1:4222", err)
	}
	return conn, nil
}
