// This example ties events to the transactions of ent. The part to copy is glue.go.
package main

import (
	"context"
	"database/sql"

	"entgo.io/ent/dialect"
	entsql "entgo.io/ent/dialect/sql"
	_ "github.com/jackc/pgx/v5/stdlib" // the driver "pgx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/stacks/ent/ent"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

func main() { story.Main(run) }

func run(ctx context.Context, url string) error {
	pool, err := sql.Open("pgx", url)
	if err != nil {
		return err
	}
	defer pool.Close()
	client := ent.NewClient(ent.Driver(entsql.OpenDB(dialect.Postgres, pool)))

	store, err := sqlstore.Open(ctx, pool, sqlstore.Options{})
	if err != nil {
		return err
	}
	return story.Tell(ctx, pool, store, func(placed *bus.Publisher[story.Order]) story.Shop {
		return shop{client: client, placed: placed}
	})
}
