package docs_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// Confirmations emails the customer of each order.
type Confirmations struct {
	send func(context.Context, Order) (status int, err error)
}

func (c *Confirmations) onPlaced(ctx context.Context, e bus.Event[Order]) error {
	status, err := c.send(ctx, e.Payload)
	if err != nil {
		return err // try again soon
	}
	switch status {
	case http.StatusOK:
		return nil
	case http.StatusTooManyRequests: // try again in a minute
		return bus.RetryAfter(time.Minute, errors.New("the mail service is rate limiting us"))
	case http.StatusBadRequest: // do not try again
		return bus.Permanent(errors.New("the mail service refuses the address"))
	default: // try again soon
		return fmt.Errorf("the mail service answered %d", status)
	}
}

var NewOrderTopic = orders("order-placed")

var PatientManifest = bus.NewManifest("confirmations",
	bus.Subscribes(NewOrderTopic, (*Confirmations).onPlaced),
	bus.Configure(bus.ClientOptions{
		Timeout: 10 * time.Second,
		Retry:   bus.Retry{Attempts: 20, Min: time.Second, Max: time.Minute},
	}),
)

var PersistentManifest = bus.NewManifest("confirmations",
	bus.Subscribes(NewOrderTopic, (*Confirmations).onPlaced),
	bus.Configure(bus.ClientOptions{Workers: 2, Retry: bus.Retry{Attempts: bus.Forever}}),
)

func confirmationsWith(options bus.ClientOptions) *bus.Manifest {
	return bus.NewManifest("confirmations", bus.Subscribes(NewOrderTopic, (*Confirmations).onPlaced), bus.Configure(options))
}

func redriveConfirmations(ctx context.Context, b *bus.Bus, log *slog.Logger) error {
	letters, err := b.DeadLetters(ctx, "confirmations", bus.Page{}) // the first 100
	if err != nil {
		return err
	}
	for _, letter := range letters {
		log.Info("dead letter", "key", letter.Key, "attempts", letter.Attempts, "error", letter.Error)
	}
	_, err = b.RedriveAll(ctx, "confirmations")
	return err
}

// confirmationRun is a bus in memory with the module confirmations, whose mail service gives scripted answers.
type confirmationRun struct {
	recipeApp
	began time.Time

	mu    sync.Mutex
	calls map[string][]time.Duration // by order, since began
}

// confirm places that many orders. The answer is for an order and the number of its call, from 1.
func confirm(t *testing.T, manifest *bus.Manifest, count int, answer func(order string, call int) int) *confirmationRun {
	run := &confirmationRun{recipeApp: newRecipeApp(t, bus.Options{}), began: time.Now(), calls: map[string][]time.Duration{}}
	client, err := run.Register(manifest)
	require.NoError(t, err)
	require.NoError(t, client.Bind(&Confirmations{send: func(_ context.Context, order Order) (int, error) {
		run.mu.Lock()
		defer run.mu.Unlock()
		run.calls[order.ID] = append(run.calls[order.ID], time.Since(run.began))
		return answer(order.ID, len(run.calls[order.ID])), nil
	}}))
	run.place(count)
	require.NoError(t, run.Flush(t.Context()))
	return run
}

// failsAtFirst answers the first calls for order 0 with the status, and all other calls with success.
func failsAtFirst(calls, status int) func(string, int) int {
	return func(order string, call int) int {
		if order == "0" && call <= calls {
			return status
		}
		return http.StatusOK
	}
}

func TestAFailingEventBecomesADeadLetterThatARedriveDelivers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := confirm(t, confirmationsWith(bus.ClientOptions{}), 1, failsAtFirst(8, http.StatusBadGateway))
		require.Len(t, run.calls["0"], 8)
		require.InDelta(t, 14, run.calls["0"][7].Seconds(), 2)

		var lines strings.Builder
		require.NoError(t, redriveConfirmations(t.Context(), run.Bus, slog.New(slog.NewTextHandler(&lines, nil))))
		require.NoError(t, run.Flush(t.Context()))
		require.Contains(t, lines.String(), `key=0 attempts=8 error="the mail service answered 502"`)
		require.Zero(t, run.stats("confirmations").Dead)
		require.EqualValues(t, 1, run.stats("confirmations").Handled)
	})
}

func TestAPermanentErrorMakesADeadLetterAtOnceEvenWithForever(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := confirm(t, PersistentManifest, 1, failsAtFirst(1, http.StatusBadRequest))
		require.Len(t, run.calls["0"], 1)
		require.Equal(t, 1, run.stats("confirmations").Dead)
	})
}

func TestRetryAfterSpendsNoAttemptAndWithOneWorkerInMemoryAllKeysWait(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := confirm(t, confirmationsWith(oneAttempt(1)), 2, failsAtFirst(2, http.StatusTooManyRequests))
		require.Equal(t, []time.Duration{0, time.Minute, 2 * time.Minute}, run.calls["0"])
		require.Equal(t, []time.Duration{2 * time.Minute}, run.calls["1"])
	})
}

func TestAPatientPolicyTriesForOverTenMinutes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := confirm(t, PatientManifest, 1, failsAtFirst(100, http.StatusBadGateway))
		require.Len(t, run.calls["0"], 20)
		require.Greater(t, run.calls["0"][19], 10*time.Minute)
	})
}

func TestForeverNeverGivesUpAndWithTwoWorkersOtherKeysGoOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := confirm(t, PersistentManifest, 2, failsAtFirst(200, http.StatusBadGateway))
		require.Len(t, run.calls["0"], 201)
		require.Equal(t, []time.Duration{0}, run.calls["1"])
	})
}
