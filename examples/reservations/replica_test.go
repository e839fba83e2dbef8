package main

import (
	"bufio"
	"context"
	"encoding/json"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"go.uber.org/fx/fxtest"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/internal/testenv"
)

// patience is how long a test waits for something that never comes.
const patience = 30 * time.Second

// replica is a running app, and a client of its API.
type replica struct {
	t      *testing.T
	app    *fxtest.App
	bus    *bus.Bus
	url    string
	client *http.Client
}

func startReplica(t *testing.T, c config) *replica {
	c.addr = "127.0.0.1:0"
	r := &replica{t: t, client: &http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}}
	var server *http.Server
	r.app = fxtest.New(t, app(c), fx.Populate(&r.bus, &server), fx.StartTimeout(patience), fx.StopTimeout(patience))
	r.app.RequireStart()
	t.Cleanup(r.app.RequireStop)
	r.url = "http://" + server.Addr
	return r
}

func startTwoReplicas(t *testing.T, c config) (a, b *replica) {
	c.database = testenv.PostgresURL(t)
	return startReplica(t, c), startReplica(t, c)
}

func (r *replica) post(path string, form url.Values) (status int, body string) {
	response, err := r.client.PostForm(r.url+path, form)
	require.NoError(r.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	require.NoError(r.t, err)
	return response.StatusCode, strings.TrimSpace(string(text))
}

func (r *replica) reserve(guest string) (id string) {
	status, body := r.post("/reservations", url.Values{"guest": {guest}})
	require.Equal(r.t, http.StatusCreated, status, body)
	return body
}

func (r *replica) pay(id string) (status int) {
	status, _ = r.post("/payments", url.Values{"id": {id}})
	return status
}

// flush waits until the replica has handled all that is due, and checks that nothing has failed for good.
func (r *replica) flush() {
	ctx, cancel := context.WithTimeout(r.t.Context(), patience)
	defer cancel()
	require.NoError(r.t, r.bus.Flush(ctx))
	require.Zero(r.t, r.bookingStats().Dead)
}

func (r *replica) bookingStats() bus.Stats {
	all, err := r.bus.Stats(r.t.Context())
	require.NoError(r.t, err)
	for _, stats := range all {
		if stats.Client == "booking" {
			return stats
		}
	}
	r.t.Fatal("there is no module booking")
	return bus.Stats{}
}

// watch opens the replica's stream, and returns a function that waits for the topic's next event on it.
func watch[T any](r *replica, topic bus.Topic[T]) (next func() T) {
	response, err := r.client.Get(r.url + "/events")
	require.NoError(r.t, err)
	r.t.Cleanup(func() { response.Body.Close() })
	lines := bufio.NewScanner(response.Body)
	return func() (payload T) {
		for lines.Scan() {
			if lines.Text() == "event: "+topic.Name() && lines.Scan() {
				require.NoError(r.t, json.Unmarshal([]byte(strings.TrimPrefix(lines.Text(), "data: ")), &payload))
				return payload
			}
		}
		r.t.Fatalf("the stream ended before the next %s: %v", topic.Name(), lines.Err())
		return payload
	}
}
