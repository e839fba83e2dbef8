package natsstore

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
)

// connect makes or checks the streams, and notes in the database that they exist.
func (s *store) connect(ctx context.Context, o Options) (layout, error) {
	// The server tells an account's own max_payload only after the handshake.
	flushing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_ = s.server.conn.FlushWithContext(flushing) // the next request reports a server that does not answer
	if size := s.server.conn.MaxPayload(); size < minPayload {
		return layout{}, fmt.Errorf("natsstore: max_payload on the server or the account is %d, too little for the largest event; set it to 1MB or more", size)
	}
	l, made, err := openLayout(ctx, s.server, o, s.backup.partitions)
	if s.backup.partitions > 0 {
		s.noteRemade(made)
	}
	if err != nil {
		return l, err
	}
	return l, s.noteStream(ctx, l)
}

// connectLater lets a process start while NATS is down. It refuses a database
// that has never reached the stream, as the address is then more likely wrong.
func (s *store) connectLater(o Options) (layout, error) {
	known := s.backup.partitions
	if known == 0 {
		return layout{}, fmt.Errorf("%w (%w), and the first start with this database needs the server; check its URL, such as nats://127.0.0.1:4222",
			errOffline, cmp.Or(s.server.conn.LastError(), nats.ErrNoServers))
	}
	o.Partitions = cmp.Or(o.Partitions, known)
	s.postponed.steps = append(s.postponed.steps, func(ctx context.Context) error {
		if _, err := s.connect(ctx, o); err != nil {
			return err
		}
		return s.moveIn(ctx)
	})
	return layout{o.Name, o.Partitions}, nil
}

// postponed is what Open and Subscribe have left undone because NATS was down.
// The relay does it before it sends anything.
type postponed struct {
	mu    sync.Mutex
	steps []func(context.Context) error
}

func (p *postponed) pending() bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.steps) > 0
}

// add puts the step behind the others, and reports whether there are any.
func (p *postponed) add(step func(context.Context) error) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	if len(p.steps) > 0 {
		p.steps = append(p.steps, step)
	}
	return len(p.steps) > 0
}

// catchUp takes the steps in order, until one fails. It has one caller at a time.
func (p *postponed) catchUp(ctx context.Context) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	for ; len(p.steps) > 0; p.steps = p.steps[1:] {
		step := p.steps[0]
		p.mu.Unlock()
		err := step(ctx)
		p.mu.Lock()
		if err != nil {
			return err
		}
	}
	return nil
}
