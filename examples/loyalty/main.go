// Command loyalty runs the shop with a fifth module. No publisher knows of it.
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"log"

	"go.uber.org/fx"
	_ "modernc.org/sqlite"

	"github.com/plugbus/plugbus/app"
	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/examples/loyalty/internal/loyalty"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) (err error) {
	db, err := sql.Open("sqlite", ":memory:")
	if err != nil {
		return err
	}
	db.SetMaxOpenConns(1) // each connection would have a database of its own
	defer func() { err = errors.Join(err, db.Close()) }()

	var (
		events  *bus.Bus
		orders  *commerce.Service
		rewards *loyalty.Service
	)
	shop := fx.New(
		busfx.Register(append([]busfx.Module{loyalty.Module}, app.Modules...)...),
		fx.Supply(db),
		fx.Populate(&events, &orders, &rewards),
	)
	if err := shop.Start(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, shop.Stop(ctx)) }()

	for i, email := range []string{"ada@example.com", "grace@example.com", "ada@example.com"} {
		mugs := commerceevents.Item{SKU: "mug", Quantity: i + 1}
		id, err := orders.PlaceOrder(ctx, commerce.Order{ShopID: "mugshop", Email: email, Items: []commerceevents.Item{mugs}})
		if err != nil {
			return err
		}
		if err := events.Flush(ctx); err != nil {
			return err
		}
		points, err := rewards.Points(ctx, "mugshop", email)
		if err != nil {
			return err
		}
		fmt.Printf("order %s, %d x mug: %s has %d points\n", id, mugs.Quantity, email, points)
	}
	return nil
}
