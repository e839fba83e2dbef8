package sqldb

import "context"

// CheckWritable fails unless the connection reaches the bus's tables, and may write to them. It writes nothing.
func (c Conn) CheckWritable(ctx context.Context) error {
	var readOnly bool
	if err := c.Session(ctx).Row("CheckInstance").Scan(new(string), new(int), &readOnly); err != nil {
		return err
	}
	if readOnly {
		return errReadOnly
	}
	return nil
}

// PoolIsBusy reports whether a caller would now have to wait for a connection.
func (db *DB) PoolIsBusy() bool {
	stats := db.Pool.Stats()
	return stats.MaxOpenConnections > 0 && stats.InUse >= stats.MaxOpenConnections
}
