package console

import (
	"net/http"
	"time"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/internal/backlog"
	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// A client is behind once an event has waited this long for it.
const behindAfter = time.Minute

func (c *console) status(r *http.Request) (consoleapi.Status, error) {
	published, failing := c.history.counters()
	_, durable := c.observed.Store.(driver.Archive)
	status := consoleapi.Status{
		Time: time.Now(), Durable: durable, AllowChanges: c.options.AllowChanges,
		Clients: []consoleapi.Client{}, Published: published,
	}
	all, err := c.bus.Stats(r.Context())
	if err != nil {
		return status, err
	}
	manifests, hasPublisher := map[string]manifest.Module{}, map[string]bool{}
	for _, m := range c.observed.Clients() {
		manifests[m.Name] = m
		for _, p := range m.Publishes {
			hasPublisher[p.Name] = true
		}
	}
	for _, s := range all {
		client := describeClient(s, manifests[s.Client], hasPublisher)
		// An operator or another process may have settled the failed event. Then none waits, or nothing that old is queued.
		f, failed := failing[s.Client]
		failed = failed && (f.outcome == observe.Dropped || s.Waiting > 0 && s.OldestAge >= status.Time.Sub(f.end))
		if failed {
			client.Error = f.text
		}
		client.Problems = problems(s, failed)
		status.Clients = append(status.Clients, client)
	}
	return status, nil
}

func describeClient(s bus.Stats, m manifest.Module, hasPublisher map[string]bool) consoleapi.Client {
	client := consoleapi.Client{
		Name: s.Client, Publishes: []string{}, Subscribes: []string{}, Orphaned: append([]string{}, s.Orphaned...),
		Backlog: s.Backlog, OldestSeconds: s.OldestAge.Seconds(), Waiting: &s.Waiting, Dead: s.Dead, MaxBacklog: s.MaxBacklog,
		Off: s.Off, Running: s.Running, Handled: s.Handled, Retried: s.Retried, Dropped: s.Dropped,
	}
	for _, p := range m.Publishes {
		client.Publishes = append(client.Publishes, p.Name)
	}
	for _, s := range m.Subscribes {
		client.Subscribes = append(client.Subscribes, s.Name)
		// Without these, the graph would not join the client to a module that still publishes an older version.
		for _, old := range s.Versions()[1:] {
			if hasPublisher[old.Name] {
				client.Subscribes = append(client.Subscribes, old.Name)
			}
		}
	}
	return client
}

func problems(s bus.Stats, failing bool) []consoleapi.Problem {
	found := []consoleapi.Problem{}
	note := func(p consoleapi.Problem, present bool) {
		if present && !s.Off {
			found = append(found, p)
		}
	}
	note(consoleapi.Stuck, s.Stuck)
	note(consoleapi.Probing, s.Probing)
	note(consoleapi.Failing, failing)
	note(consoleapi.DeadLetters, s.Dead > 0)
	note(consoleapi.Crowded, s.MaxBacklog > 0 && s.Backlog+s.Dead >= backlog.HighWaterMark(s.MaxBacklog))
	note(consoleapi.Paused, s.Paused)
	note(consoleapi.Behind, s.OldestAge >= behindAfter)
	note(consoleapi.Orphaned, len(s.Orphaned) > 0)
	return found
}
