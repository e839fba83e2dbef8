package docs_test

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/console"
)

// failingNotification is a running bus whose module "notification" answers each event with one error.
type failingNotification struct {
	*bus.Bus
	placed  *bus.Publisher[string]
	failure error    // nil once the cause is mended
	handled []string // the orders that succeeded
}

// startFailingNotification needs a synctest bubble.
func startFailingNotification(t *testing.T, failure error) *failingNotification {
	b, err := bus.New(bus.Options{Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Stop(context.Background())) })
	app := &failingNotification{Bus: b, failure: failure}
	topic := bus.NewTopic[string]("order-placed").KeyedBy(func(order string) string { return order })
	client, err := b.NewClient("notification", bus.ClientOptions{Workers: 2})
	require.NoError(t, err)
	_, err = bus.Subscribe(t.Context(), client, topic, func(_ context.Context, e bus.Event[string]) error {
		if app.failure == nil {
			app.handled = append(app.handled, e.Payload)
		}
		return app.failure
	})
	require.NoError(t, err)
	app.placed, err = bus.NewPublisher(client, topic)
	require.NoError(t, err)
	require.NoError(t, b.Start(t.Context()))
	return app
}

func (app *failingNotification) deadKeys(t *testing.T) (keys []string) {
	letters, err := app.DeadLetters(t.Context(), "notification", bus.Page{})
	require.NoError(t, err)
	for _, letter := range letters {
		keys = append(keys, letter.Key)
	}
	return keys
}

func redriveTenant(ctx context.Context, b *bus.Bus, tenant string) (int, error) {
	letters, err := b.DeadLetters(ctx, "notification", bus.Page{Limit: 10_000})
	if err != nil {
		return 0, err
	}
	var ids []bus.ID
	for _, letter := range letters {
		if letter.Headers["tenant"] == tenant {
			ids = append(ids, letter.ID)
		}
	}
	return b.Redrive(ctx, "notification", ids...)
}

func TestOnlyOneTenantsDeadLettersAreRedriven(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := startFailingNotification(t, bus.Permanent(errors.New("550 no such mailbox")))
		require.NoError(t, app.placed.Publish(t.Context(), "93", bus.WithHeader("tenant", "acme")))
		require.NoError(t, app.placed.Publish(t.Context(), "94", bus.WithHeader("tenant", "other")))
		synctest.Wait()
		app.failure = nil

		redriven, err := redriveTenant(t.Context(), app.Bus, "acme")
		require.NoError(t, err)
		synctest.Wait()

		require.Equal(t, 1, redriven)
		require.Equal(t, []string{"93"}, app.handled)
		require.Equal(t, []string{"94"}, app.deadKeys(t))
	})
}

func retryFreshEvents(ctx context.Context, b *bus.Bus) error {
	waiting, err := b.WaitingEvents(ctx, "notification", bus.Page{Limit: 10_000})
	if err != nil {
		return err
	}
	var stale, fresh []bus.ID
	for _, e := range waiting {
		if time.Since(e.PublishedAt) > 24*time.Hour {
			stale = append(stale, e.ID)
		} else {
			fresh = append(fresh, e.ID)
		}
	}
	if _, err := b.GiveUp(ctx, "notification", stale...); err != nil {
		return err
	}
	_, err = b.RetryNow(ctx, "notification", fresh...)
	return err
}

func TestStaleWaitingEventsAreGivenUpAndFreshOnesRetried(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		app := startFailingNotification(t, bus.RetryAfter(48*time.Hour, errors.New("the mail service is down")))
		require.NoError(t, app.placed.Publish(t.Context(), "stale"))
		time.Sleep(25 * time.Hour) // on the bubble's clock
		require.NoError(t, app.placed.Publish(t.Context(), "fresh"))
		synctest.Wait()
		app.failure = nil

		require.NoError(t, retryFreshEvents(t.Context(), app.Bus))
		synctest.Wait()

		require.Equal(t, []string{"fresh"}, app.handled)
		require.Equal(t, []string{"stale"}, app.deadKeys(t))
	})
}

func TestTheMountedConsoleAsksForItsToken(t *testing.T) {
	const token = "from-your-secret-store"
	mux := http.NewServeMux()
	app := fxtest.New(t, fx.NopLogger, busfx.Register(), fx.Invoke(func(b *bus.Bus) {
		mux.Handle("/admin/bus/", console.New(b, console.Options{AllowChanges: true, Token: token}))
	}))
	defer app.RequireStart().RequireStop()

	for sent, want := range map[string]int{"": http.StatusUnauthorized, token: http.StatusOK} {
		request, answer := httptest.NewRequest(http.MethodGet, "/admin/bus/api/status", nil), httptest.NewRecorder()
		request.Header.Set("Authorization", "Bearer "+sent)
		mux.ServeHTTP(answer, request)
		require.Equal(t, want, answer.Code)
	}
}

type reviewInviter struct{ invited []string }

func (r *reviewInviter) onDelivered(_ context.Context, e bus.Event[string]) error {
	r.invited = append(r.invited, e.Payload)
	return nil
}

func TestAModuleThatIsOffIsNotBuiltAndGetsNoEvents(t *testing.T) {
	for _, on := range []bool{true, false} {
		config := struct{ Reviews bool }{on}
		topic := bus.NewTopic[string]("order-delivered")
		var delivered *bus.Publisher[string]
		shippingModule := busfx.NewModule(bus.NewManifest("shipping", bus.Publishes(topic)), fx.Populate(&delivered))
		inviter, built := &reviewInviter{}, false
		reviewsModule := busfx.NewModule(bus.NewManifest("reviews", bus.Subscribes(topic, (*reviewInviter).onDelivered)),
			fx.Provide(func() *reviewInviter {
				built = true
				return inviter
			}))

		if !config.Reviews {
			reviewsModule = reviewsModule.Off()
		}
		app := fx.New(busfx.Register(shippingModule, reviewsModule))

		require.NoError(t, app.Start(t.Context()))
		require.NoError(t, delivered.Publish(t.Context(), "93"))
		require.NoError(t, app.Stop(t.Context()))
		require.Equal(t, on, built)
		require.Equal(t, on, len(inviter.invited) == 1)
	}
}
