package buspgx

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"

	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// appTx is the pgx.Tx that the app's function gets. It keeps the events in step with the rows.
type appTx struct {
	pgx.Tx
	scope context.Context
}

// Commit refuses, as it would commit the rows without their events.
func (appTx) Commit(context.Context) error {
	return errors.New("buspgx: Transact and Once commit when their function returns nil; to commit yourself, use Join")
}

func (t appTx) Begin(ctx context.Context) (pgx.Tx, error) {
	nested, err := t.Tx.Begin(ctx)
	if err != nil {
		return nil, err
	}
	return savepoint{appTx{nested, t.scope}, txscope.FollowSavepoint(t.scope)}, nil
}

// savepoint is a transaction that the app has begun in an appTx.
type savepoint struct {
	appTx
	undo func()
}

func (s savepoint) Commit(ctx context.Context) error { return s.Tx.Commit(ctx) }

func (s savepoint) Rollback(ctx context.Context) error {
	if err := s.Tx.Rollback(ctx); err != nil {
		return err
	}
	s.undo()
	return nil
}
