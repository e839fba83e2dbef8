package natsstore

import (
	"context"
	"errors"
)

// Ready implements driver.Prober. It goes by the database, whose outbox takes the events while NATS is
// down. Reporting that outage would take every replica out of service at once, although each can accept work.
func (s *store) Ready(ctx context.Context) error {
	if s.server.conn.IsClosed() {
		return errors.New("the connection to NATS is closed for good; restart the process, and connect with nats.MaxReconnects(-1)")
	}
	return s.Base.Ready(ctx)
}
