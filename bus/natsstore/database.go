package natsstore

import (
	"context"
	"time"
)

const watchDatabaseEvery = 500 * time.Millisecond

// watchDatabase is the goroutine that notices a failover of the process's own
// database. The clients' cursors are in JetStream, and do not go back with it.
func (s *store) watchDatabase(ctx context.Context) {
	for sleep(ctx, watchDatabaseEvery) {
		replaced, err := s.db.Refresh(ctx)
		s.report("the database cannot be checked", err)
		if replaced {
			s.log.Error("natsstore: the database has had a failover, a restore or a restart; if it lost commits, handlers' work is gone while their events count as handled, " +
				"so call Replay for each client from a time before the loss, and Once will skip what has survived")
		}
	}
}
