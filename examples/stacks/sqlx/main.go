// This example ties events to the transactions of sqlx. The part to copy is glue.go.
package main

import (
	"context"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	"github.com/jmoiron/sqlx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

func main() { story.Main(run) }

func run(ctx context.Context, url string) error {
	db, err := sqlx.Open("pgx", url)
	if err != nil {
		return err
	}
	defer db.Close()

	store, err := sqlstore.Open(ctx, db.DB, sqlstore.Options{})
	if err != nil {
		return err
	}
	return story.Tell(ctx, db.DB, store, func(placed *bus.Publisher[story.Order]) story.Shop {
		return shop{db: db, placed: placed}
	})
}
