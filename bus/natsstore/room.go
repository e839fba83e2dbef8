package natsstore

import (
	"context"
	"sync"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

const (
	surveyEvery = time.Second           // while this process publishes
	surveyPause = 50 * time.Millisecond // the least between two, while all is refused
	surveyTries = 3                     // before a refusal, if events are sent during each
)

// room enforces MaxBacklog. It adds what this process admits to what the latest
// survey of the server found, so it learns of other processes' events a little late.
type room struct {
	store     *store
	surveying chan struct{} // a lock, held for a whole survey

	mu         sync.Mutex // guards the rest
	gauges     []*gauge
	waiting    map[string]int // by topic, events admitted here and not yet sent
	sent       map[string]int // by topic, those sent since the latest survey began, which may have missed them
	surveyedAt time.Time
	outdated   bool // something has happened that the next publisher must see
	grown      bool // the gauges count events that may be handled by now, or count some twice
	refreshing bool
}

// gauge is an upper bound on a client's load, which is exact when it matters.
type gauge struct {
	*record
	load, dead int
}

func newRoom(s *store) *room {
	return &room{store: s, surveying: make(chan struct{}, 1), waiting: map[string]int{}, sent: map[string]int{}}
}

// admit counts the event, unless a subscriber is full.
func (r *room) admit(ctx context.Context, e *driver.Event, fromHandler bool) error {
	r.mu.Lock()
	defer r.mu.Unlock()
	age := time.Since(r.surveyedAt)
	if r.outdated || (r.grown || age > surveyPause) && r.check(e, fromHandler) != nil {
		// The caller may hold a transaction open, so the old figures serve if the server is slow.
		ctx, cancel := context.WithTimeout(ctx, 2*retryPause)
		defer cancel()
		for range surveyTries {
			r.mu.Unlock()
			r.refresh(ctx)
			r.mu.Lock()
			if !r.grown || r.check(e, fromHandler) == nil {
				break
			}
		}
	} else if age > surveyEvery && !r.refreshing {
		r.refreshing = true
		r.store.spawn(func(ctx context.Context) {
			r.refresh(ctx)
			r.mu.Lock()
			defer r.mu.Unlock()
			r.refreshing = false
		})
	}
	err := r.check(e, fromHandler)
	if err == nil {
		r.add(e, 1)
	}
	return err
}

func (r *room) check(e *driver.Event, fromHandler bool) error {
	for _, g := range r.gauges {
		load := g.load
		if fromHandler {
			load /= 2
		}
		if load >= g.MaxBacklog && g.covers(e.Topic) {
			return driver.Full(g.name(), g.MaxBacklog, g.dead)
		}
	}
	return nil
}

// add needs r.mu. A delayed event takes no room until it is due.
func (r *room) add(e *driver.Event, n int) {
	if !e.Due.IsZero() {
		return
	}
	r.waiting[e.Topic] += n
	for _, g := range r.gauges {
		if g.covers(e.Topic) {
			g.load, r.grown = g.load+n, true
		}
	}
}

// count takes room for the event unchecked, or with -1 gives it back.
func (r *room) count(e *driver.Event, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.add(e, n)
}

// arrived leaves events that JetStream has taken to the next survey.
func (r *room) arrived(topic string, n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting[topic] -= n
	r.sent[topic] += n
	r.grown = true
}

// assume bounds what is published for a client whose backlog cannot be read yet.
func (r *room) assume(client driver.Client, subscriptions []*driver.Subscription) {
	if client.AtMostOnce {
		return
	}
	g := &gauge{record: &record{Names: []string{client.Name}, MaxBacklog: client.MaxBacklog}}
	for _, s := range subscriptions {
		g.subscribe(s.Topic, 0, false)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gauges = append(r.gauges, g)
}

// resurvey makes the next publisher wait for new figures.
func (r *room) resurvey() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.outdated = true
}

// refresh surveys, or waits for another call that is doing so.
func (r *room) refresh(ctx context.Context) {
	asked := time.Now()
	select {
	case r.surveying <- struct{}{}:
		defer func() { <-r.surveying }()
	case <-ctx.Done():
		return
	}
	r.mu.Lock()
	served := r.surveyedAt.After(asked) && !r.outdated
	r.outdated = false
	r.mu.Unlock()
	if served {
		return
	}
	if err := r.survey(ctx); err != nil {
		r.store.report("backlogs cannot be read, so MaxBacklog goes by old figures", err)
		r.mu.Lock()
		defer r.mu.Unlock()
		r.surveyedAt, r.grown = time.Now(), false
	}
}

func (r *room) survey(ctx context.Context) error {
	s := r.store
	r.mu.Lock()
	clear(r.sent)
	r.mu.Unlock()
	all, err := s.roster(ctx)
	if err != nil {
		return err
	}
	stored := 0
	for _, stream := range []string{s.layout.events(), s.layout.dead()} {
		state, err := s.server.state(ctx, stream)
		if err != nil {
			return err
		}
		stored += int(state.Msgs)
	}
	r.mu.Lock()
	unsent := 0
	for topic, n := range r.waiting {
		unsent += n + r.sent[topic]
	}
	r.mu.Unlock()

	var gauges []*gauge
	for _, client := range all {
		if client.AtMostOnce || client.MaxBacklog == 0 {
			continue
		}
		client.Subscriptions = client.takingRoom()
		g := &gauge{record: client, load: stored}
		if stored+unsent >= driver.HighWaterMark(client.MaxBacklog) {
			if g.load, _, err = s.backlog(ctx, client, client.Subscriptions); err != nil {
				return err
			}
			if g.dead, err = s.countDead(ctx, client.id, driver.AllTopics); err != nil {
				return err
			}
			g.load += g.dead
			if q := s.queueOf(client.id); q != nil && g.load >= driver.HighWaterMark(client.MaxBacklog) {
				q.Crowded(g.load)
			}
		}
		gauges = append(gauges, g)
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	for _, g := range gauges {
		for topic, n := range r.waiting {
			if g.covers(topic) {
				g.load += n + r.sent[topic]
			}
		}
	}
	r.gauges, r.surveyedAt, r.grown = gauges, time.Now(), len(r.sent) > 0
	return nil
}
