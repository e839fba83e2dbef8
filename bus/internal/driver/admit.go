package driver

import "context"

// Source is where a call gets its transaction: it begins one on a pool, or the app
// gives it one. The zero value stands for one that the app is about to begin.
type Source struct {
	Pool  Pool
	Begin func(context.Context) (Tx, error)
	Size  func() int // the pool's limit; nil for a *sql.DB
	Given Tx
}

// Admitter is a store that needs connections of the pool that handlers use.
type Admitter interface {
	// Admit waits until a handler's transaction would leave the store what it needs.
	// It returns nil for a pool that the store does not use.
	Admit(context.Context, *Delivery, Source) (Place, error)
}

// Place is a store's permission for one transaction of a handler.
type Place interface {
	// Begin begins the transaction on the source's pool.
	Begin(context.Context) (Tx, error)
	// Adopt is for a transaction that the app has begun, on any pool.
	Adopt(Tx)
	// Commit commits the transaction, and gives up if its connection has gone silent.
	Commit(context.Context, Tx) error
	// Leave comes after the transaction has ended.
	Leave()
}
