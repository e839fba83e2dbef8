// This example ties events to a hand-made unit of work, which stays as it is. The part to copy is glue.go.
package main

import (
	"context"
	"database/sql"

	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

func main() { story.Main(run) }

func run(ctx context.Context, url string) error {
	db, err := sql.Open("pgx", url)
	if err != nil {
		return err
	}
	defer db.Close()

	store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
	if err != nil {
		return err
	}
	return story.Tell(ctx, db, store, func(placed *bus.Publisher[story.Order]) story.Shop {
		return shop{transact: withEvents(unitOfWork(db)), placed: placed}
	})
}
