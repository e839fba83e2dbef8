// This example ties events to the transactions of pgx, with queries from sqlc.
// It tells the story twice. In shop.go the bus begins and ends the transactions,
// which needs no glue. In joined.go pgx.BeginFunc does, through glue.go.
package main

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/stacks/internal/story"
)

func main() { story.Main(run) }

func run(ctx context.Context, url string) error {
	pool, err := pgxpool.New(ctx, url)
	if err != nil {
		return err
	}
	defer pool.Close()

	fmt.Println("With buspgx.Transact and buspgx.Once:")
	err = tell(ctx, pool, func(placed *bus.Publisher[story.Order]) story.Shop {
		return shop{pool: pool, placed: placed}
	})
	if err != nil {
		return err
	}

	fmt.Println("With buspgx.Join around pgx.BeginFunc:")
	return tell(ctx, pool, func(placed *bus.Publisher[story.Order]) story.Shop {
		return joinedShop{pool: pool, placed: placed}
	})
}

func tell(ctx context.Context, pool *pgxpool.Pool, newShop story.NewShop) error {
	db := stdlib.OpenDBFromPool(pool) // the store borrows the pool's connections
	defer db.Close()

	store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
	if err != nil {
		return err
	}
	return story.Tell(ctx, db, store, newShop)
}
