package natsstore

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
)

// connect creates or checks the streams, records in the database that they exist, and returns their layout.
func (s *store) connect(ctx context.Context, o Options) (layout, error) {
	// The server sends an account's own max_payload only after the handshake, so make one round trip first.
	flushing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_ = s.server.conn.FlushWithContext(flushing) // the next request reports a server that does not answer
	if size := s.server.conn.MaxPayload(); size < minPayload {
		return layout{}, fmt.Errorf("natsstore: max_payload on the server or the account is %d, too little for the largest event; set it to 1MB or more", size)
	}
	l, created, err := openLayout(ctx, s.server, o, s.backup.partitions)
	if s.backup.partitions > 0 {
		s.logRecreated(created)
	}
	// Write only what is new, so that a store can open on a read-only standby.
	if err != nil || l.partitions == s.backup.partitions {
		return l, err
	}
	if err := s.DB.OnPool(ctx).Exec("SaveStream", l.name, l.partitions); err != nil {
		return l, fmt.Errorf("natsstore: writing plugbus_streams: %w", err)
	}
	return l, nil
}

// connectNowOrLater sets the layout, and takes over from sqlstore. While NATS is down it defers the requests,
// unless this database has never reached the streams: then a wrong address is more likely than an outage.
func (s *store) connectNowOrLater(ctx context.Context) (err error) {
	o := s.options
	if s.server.conn.IsConnected() {
		s.layout, err = s.connect(ctx, o)
		if err != nil {
			return err
		}
		return s.moveFromSQLStore(ctx)
	}
	if s.backup.partitions == 0 {
		return fmt.Errorf("%w (%w), and the first start with this database needs the server; check its URL, such as nats://127.0.0.1:4222",
			errOffline, cmp.Or(s.server.conn.LastError(), nats.ErrNoServers))
	}
	o.Partitions = cmp.Or(o.Partitions, s.backup.partitions)
	s.layout = layout{o.Name, o.Partitions}
	s.setup.steps = append(s.setup.steps, func(ctx context.Context) error {
		if _, err := s.connect(ctx, o); err != nil {
			return err
		}
		return s.moveFromSQLStore(ctx)
	})
	return nil
}

// deferredSetup is what Open and Subscribe have left undone because NATS was down.
// The relay runs it before it sends anything.
type deferredSetup struct {
	mu    sync.Mutex
	steps []func(context.Context) error
}

func (d *deferredSetup) pending() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return len(d.steps) > 0
}

// addIfPending queues the step behind the others. If there are none, it returns false, and the caller must do the work itself.
func (d *deferredSetup) addIfPending(step func(context.Context) error) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.steps) > 0 {
		d.steps = append(d.steps, step)
	}
	return len(d.steps) > 0
}

// run takes the steps in order, until one fails. It has one caller at a time.
func (d *deferredSetup) run(ctx context.Context) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	for len(d.steps) > 0 {
		step := d.steps[0]
		d.mu.Unlock()
		err := step(ctx)
		d.mu.Lock()
		if err != nil {
			return err
		}
		d.steps = d.steps[1:]
	}
	return nil
}
