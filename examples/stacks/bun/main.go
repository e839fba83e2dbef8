// This example ties events to the transactions of bun. The part to copy is glue.go.
package main

import (
	"context"
	"database/sql"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"
	"github.com/uptrace/bun"
	"github.com/uptrace/bun/dialect/pgdialect"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

func main() { story.Main(run) }

func run(ctx context.Context, url string) error {
	pool, err := sql.Open("pgx", url)
	if err != nil {
		return err
	}
	defer pool.Close()
	db := bun.NewDB(pool, pgdialect.New())

	store, err := sqlstore.Open(ctx, pool, sqlstore.Options{})
	if err != nil {
		return err
	}
	return story.Tell(ctx, pool, store, func(placed *bus.Publisher[story.Order]) story.Shop {
		return shop{db: db, placed: placed}
	})
}
