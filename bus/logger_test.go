package bus_test

import (
	"context"
	"database/sql"
	"log/slog"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

func TestLoggerNamesTheHandlersModuleTopicAndEvent(t *testing.T) {
	r, db := newRig(t), testenv.SQLite(t)
	var lines testenv.Log
	base := slog.New(slog.NewTextHandler(&lines, nil)).With("app", "shop")
	var id bus.ID
	r.subscribe(r.client("mail", bus.ClientOptions{}), "placed", func(ctx context.Context, e bus.Event[int]) error {
		id = e.ID
		bus.Logger(ctx, base).Info("handler")
		return bus.Transact(ctx, db, func(ctx context.Context, _ *sql.Tx) error {
			bus.Logger(ctx, base).Info("transaction")
			return nil
		})
	})
	require.NoError(t, r.Start(r.ctx))
	r.publish("placed", 1)
	r.flush()

	fields := " app=shop module=mail topic=placed event=" + id.String() + "\n"
	require.Contains(t, lines.String(), "msg=handler"+fields)
	require.Contains(t, lines.String(), "msg=transaction"+fields)
}

func TestLoggerOutsideAHandlerIsTheBaseOrTheDefault(t *testing.T) {
	base := slog.New(slog.DiscardHandler)
	require.Same(t, base, bus.Logger(t.Context(), base))
	require.Same(t, slog.Default(), bus.Logger(t.Context(), nil))
}
