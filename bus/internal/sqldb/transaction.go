package sqldb

import "context"

// The locks, in the order in which to take them. A transaction holds one until it
// ends, against all processes on the same tables. With OneWriter, every Write holds all.
const (
	// LockOutbox lets one process at a time take events out of the outbox.
	LockOutbox Query = "LockOutbox"
	// LockQueues is for changing any client's subscriptions or queue.
	LockQueues Query = "LockQueues"
	// LockClaims lets one process at a time change leases and claims.
	LockClaims Query = "LockClaims"
)

// Write runs fn in a transaction of the store's own, and commits unless fn or a [Session.Do] fails.
func (db *DB) Write(ctx context.Context, fn func(Session) error, locks ...Query) error {
	return db.WithConn(ctx, func(c Conn) error { return c.Write(ctx, fn, locks...) })
}

// Write is [DB.Write] on this connection.
func (c Conn) Write(ctx context.Context, fn func(Session) error, locks ...Query) error {
	if c.db.OneWriter {
		defer c.db.gate.beginStoreWork().Add(-1)
	}
	begin := c.db.fill("BeginWrite")
	for _, lock := range locks {
		begin += c.db.fill(lock, c.db.instance.Load().lockBase)
	}
	return c.transact(ctx, begin, fn)
}

// Read runs queries that must use indexes. They need not see one snapshot, but
// they do all see one instance of the database.
func (db *DB) Read(ctx context.Context, fn func(Session) error) error {
	return db.WithConn(ctx, func(c Conn) error { return c.transact(ctx, db.fill("BeginRead"), fn) })
}

// transact begins with plain SQL, as database/sql can ask neither for SQLite's
// write lock nor for settings and locks in the same round trip.
func (c Conn) transact(ctx context.Context, begin string, fn func(Session) error) error {
	s := c.Session(ctx)
	s.failed = new(error)
	_, err := s.Raw(begin)
	if err == nil {
		err = fn(s)
	}
	if err == nil {
		err = s.Exec("Commit")
	}
	if err != nil {
		c.rollBack(ctx)
	}
	return err
}

// rollBack makes sure that no open transaction goes back to the user's pool.
func (c Conn) rollBack(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), rollbackTimeout)
	defer cancel()
	if err := c.Session(ctx).Exec("Rollback"); err != nil && !c.db.Has("RollsBackItself") {
		discard(c.conn)
	}
}
