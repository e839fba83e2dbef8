package drivertest

import (
	"context"
	"database/sql"
	"log/slog"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

const patience = time.Minute

var topic = bus.NewTopic[string]("a")

// rig is a running bus with one client, which gives each event one attempt.
type rig struct {
	*bus.Bus
	ctx       context.Context
	log       testenv.Log
	publisher *bus.Publisher[string]
}

func start(t *testing.T, store bus.Store, handler func(context.Context, bus.Event[string]) error) *rig {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	t.Cleanup(cancel)
	r := &rig{ctx: ctx}
	var err error
	r.Bus, err = bus.New(bus.Options{Store: store, Logger: slog.New(slog.NewTextHandler(&r.log, nil))})
	require.NoError(t, err)
	client, err := r.NewClient("c", bus.ClientOptions{Retry: bus.Retry{Attempts: 1}})
	require.NoError(t, err)
	_, err = bus.Subscribe(ctx, client, topic, handler)
	require.NoError(t, err)
	r.publisher, err = bus.NewPublisher(client, topic)
	require.NoError(t, err)
	require.NoError(t, r.Start(ctx))
	t.Cleanup(func() { require.NoError(t, r.Stop(ctx)) })
	return r
}

func storeOn(t *testing.T, db *sql.DB) bus.Store {
	store, err := sqlstore.Open(t.Context(), db, sqlstore.Options{})
	require.NoError(t, err)
	return store
}
