package notification_test

import (
	"context"
	"database/sql"
	"io"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/zap"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/internal/testenv/smtptest"
	"github.com/plugbus/plugbus/internal/testenv/sqlitetest"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/notification"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

// at returns a server that calls do before it answers the given step.
func at(step string, do func() error) smtptest.Options {
	return smtptest.Options{BeforeReply: func(reached string) error {
		if reached != step {
			return nil
		}
		return do()
	}}
}

func TestMailerNeedsAHostAndPort(t *testing.T) {
	for _, address := range []string{"localhost", ":25", "localhost:0", "localhost:smtp", "smtp://localhost:25"} {
		_, err := notification.NewMailer(address)
		require.ErrorContains(t, err, "HOST:PORT", address)
	}
}

func TestSlowServerGetsOneCopy(t *testing.T) {
	t.Parallel()
	// t.Parallel would run only as many of these at once as there are CPUs.
	var steps sync.WaitGroup
	for _, step := range []string{"greeting", "EHLO", "MAIL", "RCPT", "DATA", ".", "QUIT"} {
		steps.Go(func() {
			t.Run(step, func(t *testing.T) {
				var waits atomic.Int32
				fake, server := startWithSMTP(t, at(step, func() error {
					waits.Add(1)
					time.Sleep(11 * time.Second)
					return nil
				}))

				require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, placed))

				require.Len(t, server.Emails(), 1)
				require.EqualValues(t, 1, waits.Load())
			})
		})
	}
	steps.Wait()
}

func TestFailedGoodbyeSendsNoSecondCopy(t *testing.T) {
	t.Parallel()
	for name, goodbye := range map[string]func() error{
		"cut":    func() error { return io.EOF },
		"silent": func() error { <-t.Context().Done(); return io.EOF },
	} {
		fake, server := startWithSMTP(t, at("QUIT", goodbye))

		require.NoError(t, bustest.DeliverTwice(fake, commerceevents.OrderPlacedTopic, placed), name)

		require.Len(t, server.Emails(), 1, name)
	}
}

// stopWhileServerIsSilent places an order on a real bus, and lets Stop run out of
// time while the mail server hangs at step. It returns the handler's result.
func stopWhileServerIsSilent(t *testing.T, db *sql.DB, step string) error {
	hanging, handled := make(chan struct{}), make(chan error, 1)
	hang := sync.OnceFunc(func() { close(hanging) })
	server := smtptest.Start(t, at(step, func() error {
		hang()
		<-t.Context().Done()
		return io.EOF
	}))
	mailer, err := notification.NewMailer(server.Addr)
	require.NoError(t, err)
	report := bus.Middleware{Handle: func(_ string, next bus.Handler) bus.Handler {
		return func(ctx context.Context, e bus.Event[any]) error {
			handled <- next(ctx, e)
			return nil
		}
	}}
	var b *bus.Bus
	var orders *bus.Publisher[commerceevents.OrderPlaced]
	others := bus.NewManifest("others", bus.Publishes(commerceevents.OrderPlacedTopic), bus.Publishes(shippingevents.OrderShippedTopic))
	app := fx.New(
		busfx.Register(busfx.NewModule(others, fx.Populate(&b, &orders)), notification.Module),
		fx.Supply(db, mailer, zap.NewNop(), bus.Options{Middleware: []bus.Middleware{report}}),
	)
	require.NoError(t, app.Start(t.Context()))
	require.NoError(t, orders.Publish(t.Context(), placed))
	<-hanging

	over, cancel := context.WithCancel(t.Context())
	cancel()
	require.ErrorIs(t, b.Stop(over), context.Canceled)

	select {
	case err := <-handled:
		return err
	case <-time.After(time.Minute):
		t.Fatal("the handler outlived Stop")
		return nil
	}
}

func TestStopEndsTheWaitForASilentServer(t *testing.T) {
	t.Parallel()
	for _, step := range []string{"greeting", "RCPT", "."} {
		require.ErrorContains(t, stopWhileServerIsSilent(t, sqlitetest.Open(t), step), "sending the confirmation email", step)
	}
}

func TestEmailAcceptedBeforeStopIsRecorded(t *testing.T) {
	t.Parallel()
	db := sqlitetest.Open(t)

	require.NoError(t, stopWhileServerIsSilent(t, db, "QUIT"))

	var recorded int
	require.NoError(t, db.QueryRow("SELECT COUNT(*) FROM notification_emails").Scan(&recorded))
	require.Equal(t, 1, recorded)
}

func TestFailedSTARTTLSSendsNothingInTheClear(t *testing.T) {
	t.Parallel()
	options := at("STARTTLS", func() error { return io.EOF })
	options.CertificateFor = "127.0.0.1"
	fake, server := startWithSMTP(t, options)

	require.ErrorContains(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, placed), "sending the confirmation email")

	require.Empty(t, server.Emails())
}
