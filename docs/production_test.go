package docs_test

import (
	"context"
	"database/sql"
	"errors"
	"log/slog"
	"net"
	"net/http"
	"testing"
	"time"

	_ "github.com/jackc/pgx/v5/stdlib"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/internal/testenv"
)

// runService serves until ctx ends. Make ctx with signal.NotifyContext.
func runService(ctx context.Context, databaseURL string, listener net.Listener,
	registerModules func(*bus.Bus, *sql.DB) error,
) (err error) {
	db, err := sql.Open("pgx", databaseURL) // import _ "github.com/jackc/pgx/v5/stdlib"
	if err != nil {
		return err
	}
	defer db.Close() // runs last, after the bus has stopped
	db.SetMaxOpenConns(20)
	db.SetMaxIdleConns(20)

	store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
	if err != nil {
		return err
	}
	b, err := bus.New(bus.Options{Store: store})
	if err != nil {
		return err
	}

	mux := http.NewServeMux()
	mux.HandleFunc("GET /readyz", func(w http.ResponseWriter, r *http.Request) {
		if err := b.Ready(r.Context()); err != nil {
			slog.Warn("not ready", "error", err) // it may name the database's host and user
			http.Error(w, "not ready", http.StatusServiceUnavailable)
		}
	})
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 10 * time.Second}
	defer func() {
		// ctx may have ended by now, so stopping gets a deadline of its own.
		stopCtx, cancel := context.WithTimeout(context.Background(), 20*time.Second)
		defer cancel()
		err = errors.Join(err, server.Shutdown(stopCtx), b.Stop(stopCtx)) // requests end first
	}()

	if err := registerModules(b, db); err != nil {
		return err
	}
	if err := b.Start(ctx); err != nil {
		return err
	}
	failed := make(chan error, 1)
	go func() { failed <- server.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
		return nil
	}
}

func TestTheServiceIsReadyAndKeepsItsEventsThroughARestart(t *testing.T) {
	t.Parallel()
	location, topic := testenv.PostgresURL(t), bus.NewTopic[string]("greeted")
	handled := make(chan string, 1)
	var running *bus.Bus
	var publisher *bus.Publisher[string]
	register := func(b *bus.Bus, _ *sql.DB) error {
		client, err := b.NewClient("greeter", bus.ClientOptions{})
		if err != nil {
			return err
		}
		running = b
		publisher, err = bus.NewPublisher(client, topic)
		if err != nil {
			return err
		}
		_, err = bus.Subscribe(t.Context(), client, topic, func(_ context.Context, e bus.Event[string]) error {
			handled <- e.Payload
			return nil
		})
		return err
	}
	whileServing := func(work func()) {
		listener, err := new(net.ListenConfig).Listen(t.Context(), "tcp", "127.0.0.1:0")
		require.NoError(t, err)
		ctx, terminate := context.WithCancel(t.Context())
		defer terminate()
		registered, ended := make(chan struct{}), make(chan error, 1)
		go func() {
			defer listener.Close()
			ended <- runService(ctx, location, listener, func(b *bus.Bus, db *sql.DB) error {
				defer close(registered)
				return register(b, db)
			})
		}()
		request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+listener.Addr().String()+"/readyz", nil)
		require.NoError(t, err)
		response, err := http.DefaultClient.Do(request)
		require.NoError(t, err)
		require.NoError(t, response.Body.Close())
		require.Equal(t, http.StatusOK, response.StatusCode)
		<-registered
		work()
		terminate()
		require.NoError(t, <-ended)
		require.Error(t, running.Ready(t.Context()))
	}

	whileServing(func() {
		require.NoError(t, running.Pause(t.Context(), "greeter"))
		require.NoError(t, publisher.Publish(t.Context(), "hello"))
	})
	require.Empty(t, handled)
	whileServing(func() {
		require.NoError(t, running.Resume(t.Context(), "greeter"))
		require.Equal(t, "hello", <-handled)
	})
}

func TestEachSchemaHasABusOfItsOwn(t *testing.T) {
	t.Parallel()
	ctx, db := t.Context(), testenv.Postgres(t)
	store, err := sqlstore.Open(ctx, db, sqlstore.Options{Schema: "staging"})
	require.NoError(t, err)
	b, err := bus.New(bus.Options{Store: store})
	require.NoError(t, err)
	require.NoError(t, b.Stop(ctx))

	var schemas string
	query := `SELECT string_agg(DISTINCT schemaname, ' ') FROM pg_tables WHERE tablename LIKE 'plugbus%'`
	require.NoError(t, db.QueryRowContext(ctx, query).Scan(&schemas))
	require.Equal(t, "staging", schemas)
}
