package natsstore

import (
	"cmp"
	"context"
	"fmt"
	"sync"

	"github.com/nats-io/nats.go"
)

// connectNowOrLater defers connect while NATS is down, unless this database has
// never reached the streams: then a wrong address is more likely than an outage.
func (s *store) connectNowOrLater(ctx context.Context) error {
	if s.server.conn.IsConnected() {
		return s.connect(ctx)
	}
	if s.backup.partitions == 0 {
		return fmt.Errorf("%w (%w), and the first start with this database needs the server; check its URL, such as nats://127.0.0.1:4222",
			errOffline, cmp.Or(s.server.conn.LastError(), nats.ErrNoServers))
	}
	s.layout = layout{s.options.Name, cmp.Or(s.options.Partitions, s.backup.partitions)}
	s.setup.steps = append(s.setup.steps, s.connect)
	return nil
}

// connect creates or checks the streams, records in the database that they exist, and takes over from sqlstore.
func (s *store) connect(ctx context.Context) error {
	// The server sends an account's own max_payload only after the handshake, so make one round trip first.
	flushing, cancel := context.WithTimeout(ctx, requestTimeout)
	defer cancel()
	_ = s.server.conn.FlushWithContext(flushing) // the next request reports a server that does not answer
	if size := s.server.conn.MaxPayload(); size < minPayload {
		return fmt.Errorf("natsstore: max_payload on the server or the account is %d, too little for the largest event; set it to 1MB or more", size)
	}
	l, created, err := s.openStreams(ctx)
	if s.backup.partitions > 0 {
		s.logRecreated(created)
	}
	if err != nil {
		return err
	}
	if s.layout.partitions == 0 { // otherwise this call was deferred, and the same layout is already in use
		s.layout = l
	}
	// Write only what is new, so that a store can open on a read-only standby.
	if l.partitions != s.backup.partitions {
		if err := s.DB.OnPool(ctx).Exec("SaveStream", l.name, l.partitions); err != nil {
			return fmt.Errorf("natsstore: writing plugbus_streams: %w", err)
		}
	}
	return s.moveFromSQLStore(ctx)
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
