package main

import (
	"context"

	"github.com/plugbus/plugbus/examples/stacks/ent/ent"
)

// withTx is the app's own helper for transactions, and knows nothing of the bus.
func withTx(ctx context.Context, client *ent.Client, work func(*ent.Tx) error) error {
	tx, err := client.Tx(ctx)
	if err != nil {
		return err
	}
	committed := false
	defer func() {
		if !committed { // ent would run its OnRollback hooks even after a commit
			_ = tx.Rollback() // the caller gets the error or panic that led here
		}
	}()
	if err := work(tx); err != nil {
		return err
	}
	err = tx.Commit()
	committed = err == nil
	return err
}
