package main

import (
	"context"

	"gorm.io/gorm"

	"github.com/plugbus/plugbus/bus"
)

// transact is GORM's Transaction. Subscribers get what work publishes only after the commit.
func transact(ctx context.Context, db *gorm.DB, work func(context.Context, *gorm.DB) error) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		return db.WithContext(ctx).Transaction(func(tx *gorm.DB) error {
			return within(tx.Statement.ConnPool.(bus.Tx), func() error { return work(ctx, tx) })
		})
	})
}
