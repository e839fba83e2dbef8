//go:build unix

package conformance_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"os"
	"syscall"

	"github.com/plugbus/plugbus/bus"
)

// This file is the child's handlers for the tests of groups. For each job, billing
// writes a row and publishes a receipt, for which mail writes another row.

// grouping is how billing subscribes. The zero value is for the tests without groups.
type grouping string

const inTransactions, inBatches grouping = "SubscribeTx", "SubscribeBatch"

var receipts = bus.NewTopic[string]("receipt")

func (c *child) subscribeInGroups(ctx context.Context, b *bus.Bus, db *sql.DB) error {
	// With one attempt, a crash that cost an event anything would show.
	billing, billingErr := b.NewClient("billing", bus.ClientOptions{Workers: 2, Retry: bus.Retry{Attempts: 1}})
	mail, mailErr := b.NewClient("mail", bus.ClientOptions{Retry: bus.Retry{Attempts: 1}})
	if err := errors.Join(billingErr, mailErr); err != nil {
		return err
	}
	publisher, err := bus.NewPublisher(billing, receipts)
	if err != nil {
		return err
	}
	_, err = bus.SubscribeTx(ctx, mail, db, receipts, func(ctx context.Context, tx *sql.Tx, e bus.Event[string]) error {
		return apply(ctx, tx, "mail", e.Payload)
	})
	if err != nil {
		return err
	}

	bill := func(ctx context.Context, tx *sql.Tx, e bus.Event[job]) error {
		j := e.Payload
		err := errors.Join(apply(ctx, tx, "billing", j.Name), publisher.Publish(ctx, j.Name))
		c.handle("billing", j)
		c.reach(wrote(j.Name))
		return err
	}
	if c.Groups == inTransactions {
		_, err = bus.SubscribeTx(ctx, billing, db, jobs, bill)
		return err
	}
	_, err = bus.SubscribeBatch(ctx, billing, jobs, func(ctx context.Context, events []bus.Event[job]) error {
		err := bus.Once(ctx, db, func(ctx context.Context, tx *sql.Tx) (err error) {
			for _, e := range events {
				err = errors.Join(err, bill(ctx, tx, e))
			}
			return err
		})
		for _, e := range events {
			c.reach(committed(e.Payload.Name))
		}
		return err
	}, bus.BatchSize(10))
	return err
}

func apply(ctx context.Context, tx *sql.Tx, module, name string) error {
	_, err := tx.ExecContext(ctx, "INSERT INTO applied VALUES ($1, $2)", module, name)
	return err
}

func (c *child) reach(point string) {
	if point == c.KillAt {
		_ = syscall.Kill(os.Getpid(), syscall.SIGKILL)
		select {}
	}
}

// The points at which a child can be killed.
func wrote(name string) string     { return fmt.Sprintf("wrote %q", name) }
func committed(name string) string { return fmt.Sprintf("committed %q", name) }
