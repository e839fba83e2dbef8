package console_test

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type order struct {
	ID    string `json:"id"`
	Note  string `json:"note"`
	Cents int64  `json:"cents,omitempty"`
}

func orderKey(o order) string { return "mugshop/" + o.ID }

var (
	placedTopic  = bus.NewTopic[order]("order-placed").KeyedBy(orderKey)
	shippedTopic = bus.NewTopic[order]("order-shipped").KeyedBy(orderKey)
)

// rig is a small shop with a console: commerce places orders, shipping ships
// them, and mail, which can be broken, hears of each shipment.
type rig struct {
	*testing.T
	bus     *bus.Bus
	console http.Handler
	placed  *bus.Publisher[order]
	broken  atomic.Bool
	mailed  atomic.Int64
}

func newRig(t *testing.T, options console.Options) *rig { return newRigOn(t, bus.Store{}, options) }

func newRigOn(t *testing.T, store bus.Store, options console.Options) *rig {
	r := emptyRig(t, store, options)
	var err error
	r.placed, err = bus.NewPublisher(r.client("commerce", bus.ClientOptions{}), placedTopic)
	require.NoError(t, err)

	shipping := r.client("shipping", bus.ClientOptions{})
	shipped, err := bus.NewPublisher(shipping, shippedTopic)
	require.NoError(t, err)
	subscribe(r, shipping, placedTopic, func(ctx context.Context, e bus.Event[order]) error { return shipped.Publish(ctx, e.Payload) })

	mail := r.client("mail", bus.ClientOptions{Retry: bus.Retry{Attempts: 2, Min: time.Microsecond}})
	subscribe(r, mail, shippedTopic, func(_ context.Context, e bus.Event[order]) error {
		switch {
		case e.Payload.Note == "panic":
			panic("no ink")
		case r.broken.Load():
			return errors.New("smtp is down: " + e.Key)
		}
		r.mailed.Add(1)
		return nil
	})
	require.NoError(t, r.bus.Start(t.Context()))
	return r
}

// emptyRig has a bus that is not started yet.
func emptyRig(t *testing.T, store bus.Store, options console.Options) *rig {
	b, err := bus.New(bus.Options{Store: store, Logger: slog.New(slog.DiscardHandler)})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, b.Stop(context.Background())) })
	return &rig{T: t, bus: b, console: console.New(b, options)}
}

func (r *rig) client(name string, options bus.ClientOptions) *bus.Client {
	c, err := r.bus.NewClient(name, options)
	require.NoError(r, err)
	return c
}

func subscribe[T any](r *rig, c *bus.Client, topic bus.Topic[T], handler func(context.Context, bus.Event[T]) error) {
	_, err := bus.Subscribe(r.Context(), c, topic, handler)
	require.NoError(r, err)
}

func publisher[T any](r *rig, topic bus.Topic[T]) *bus.Publisher[T] {
	p, err := bus.NewPublisher(r.client(topic.Name()+"-source", bus.ClientOptions{}), topic)
	require.NoError(r, err)
	return p
}

// place publishes the orders, and waits until they have run their course.
func (r *rig) place(orders ...order) {
	for _, o := range orders {
		require.NoError(r, r.placed.Publish(r.Context(), o))
	}
	r.flush()
}

func (r *rig) flush() { require.NoError(r, r.bus.Flush(r.Context())) }

// flood pushes everything else out of the history.
func (r *rig) flood() {
	noise := publisher(r, bus.NewTopic[int]("noise"))
	for i := range 50_000 {
		require.NoError(r, noise.Publish(r.Context(), i))
	}
}

// request takes headers as names and values in turn.
func (r *rig) request(method, target, body string, headers ...string) *httptest.ResponseRecorder {
	request := httptest.NewRequest(method, target, strings.NewReader(body))
	for i := 0; i < len(headers); i += 2 {
		request.Header.Set(headers[i], headers[i+1])
	}
	response := httptest.NewRecorder()
	r.console.ServeHTTP(response, request)
	return response
}

func decode[T any](r *rig, response *httptest.ResponseRecorder) (answer T) {
	r.Helper()
	require.Equal(r, http.StatusOK, response.Code, response.Body.String())
	require.NoError(r, json.Unmarshal(response.Body.Bytes(), &answer))
	return answer
}

func get[T any](r *rig, route string) T {
	r.Helper()
	return decode[T](r, r.request(http.MethodGet, "/api/"+route, ""))
}

func (r *rig) post(route, body string) int {
	r.Helper()
	return decode[consoleapi.Changed](r, r.request(http.MethodPost, "/api/"+route, body)).Count
}

func (r *rig) search(query string) []consoleapi.Trace {
	r.Helper()
	return get[consoleapi.Traces](r, "events?q="+query).Events
}

func (r *rig) flowOf(e consoleapi.Event) []consoleapi.Trace {
	r.Helper()
	return get[consoleapi.Traces](r, "flow?id="+e.Flow+"&event="+e.ID).Events
}

func (r *rig) letters() []consoleapi.Letter {
	r.Helper()
	return get[consoleapi.Letters](r, "dead?client=mail").Letters
}

func (r *rig) status(name string) consoleapi.Client {
	r.Helper()
	for _, c := range get[consoleapi.Status](r, "status").Clients {
		if c.Name == name {
			return c
		}
	}
	r.Fatalf("the status lacks %q", name)
	return consoleapi.Client{}
}

// summary gives a line for each event, such as "order-shipped mugshop/93 mail:dead".
func summary(traces []consoleapi.Trace) (lines []string) {
	for _, t := range traces {
		line := t.Topic + " " + t.Key
		for _, d := range t.Deliveries {
			line += " " + d.Client + ":" + string(d.State)
		}
		lines = append(lines, line)
	}
	return lines
}
