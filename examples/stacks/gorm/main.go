// This example ties events to the transactions of GORM. The part to copy is glue.go.
package main

import (
	"context"

	"gorm.io/driver/postgres"
	"gorm.io/gorm"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

func main() { story.Main(run) }

func run(ctx context.Context, url string) error {
	db, err := gorm.Open(postgres.Open(url))
	if err != nil {
		return err
	}
	pool, err := db.DB()
	if err != nil {
		return err
	}
	defer pool.Close()

	store, err := sqlstore.Open(ctx, pool, sqlstore.Options{})
	if err != nil {
		return err
	}
	return story.Tell(ctx, pool, store, func(placed *bus.Publisher[story.Order]) story.Shop {
		return shop{db: db, placed: placed}
	})
}
