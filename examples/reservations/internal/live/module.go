// Package live serves a page that shows what happens on all replicas, as
// server-sent events. It keeps no history: a browser misses what happens while it is away.
package live

import (
	"context"
	"embed"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"sync"
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/examples/reservations/internal/booking/bookingevents"
	"github.com/plugbus/plugbus/examples/reservations/internal/summary/summaryevents"
)

// Module is PerProcess. Otherwise the replicas would share the events, and each browser would see only some.
var Module = busfx.NewModule(bus.NewManifest("live",
	bus.Configure(bus.ClientOptions{PerProcess: true}),
	bus.Subscribes(bookingevents.ChangedTopic, broadcast[bookingevents.Changed]),
	bus.Subscribes(summaryevents.SummaryTopic, broadcast[summaryevents.Summary]),
), fx.Provide(NewService))

const (
	maxBrowsers = 1000
	maxBehind   = 1000 // messages that wait for one browser
)

//go:embed index.html
var page embed.FS

// browser is one open stream.
type browser struct {
	messages chan string
	response *http.ResponseController
}

// Service knows the browsers that are connected to this process.
type Service struct {
	mu       sync.Mutex
	browsers map[*browser]bool
	closed   bool
}

// NewService returns the module's service.
func NewService() *Service { return &Service{browsers: map[*browser]bool{}} }

// Routes adds the page and its stream.
func (s *Service) Routes(mux *http.ServeMux) {
	mux.Handle("GET /{$}", http.FileServerFS(page))
	mux.HandleFunc("GET /events", s.stream)
}

// broadcast waits for no browser: it disconnects one that is too far behind.
func broadcast[T any](s *Service, _ context.Context, e bus.Event[T]) error {
	data, err := json.Marshal(e.Payload) // JSON escapes line breaks, so a guest's name cannot end the message
	if err != nil {
		return err
	}
	message := fmt.Sprintf("event: %s\ndata: %s\n\n", e.Topic, data)

	s.mu.Lock()
	defer s.mu.Unlock()
	for b := range s.browsers {
		select {
		case b.messages <- message:
		default:
			s.disconnect(b)
		}
	}
	return nil
}

func (s *Service) stream(w http.ResponseWriter, r *http.Request) {
	w.Header().Set("Content-Type", "text/event-stream")
	w.Header().Set("Cache-Control", "no-store")
	b := &browser{messages: make(chan string, maxBehind), response: http.NewResponseController(w)}
	if !s.join(b) {
		return // a browser tries again after an empty stream, but not after an error status
	}
	defer s.leave(b)

	for b.response.Flush() == nil {
		select {
		case <-r.Context().Done():
			return
		case message, connected := <-b.messages:
			if !connected {
				return
			}
			_, _ = io.WriteString(w, message) // Flush reports a failure
		}
	}
}

func (s *Service) join(b *browser) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed || len(s.browsers) >= maxBrowsers {
		return false
	}
	s.browsers[b] = true
	return true
}

func (s *Service) leave(b *browser) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.browsers, b)
}

// Close ends all streams, and refuses new ones.
func (s *Service) Close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for b := range s.browsers {
		s.disconnect(b)
	}
}

// disconnect ends a stream, even one that is stuck in a write. The caller holds mu.
func (s *Service) disconnect(b *browser) {
	delete(s.browsers, b)
	close(b.messages)
	_ = b.response.SetWriteDeadline(time.Now()) // it fails if the connection is gone already
}
