//go:build wireinject

package main

import (
	"database/sql"

	"github.com/google/wire"
	"go.uber.org/zap"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/modules/analytics"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/notification"
	"github.com/plugbus/plugbus/modules/shipping"
)

func wireShop(db *sql.DB, options bus.Options, mailer *notification.Mailer, log *zap.Logger) (boundShop, error) {
	panic(wire.Build(
		bus.New, register, placedPublisher, shippedPublisher,
		commerce.NewService, shipping.NewService, notification.NewService, analytics.NewService,
		wire.Struct(new(services), "*"), bind,
	))
}
