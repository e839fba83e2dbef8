package sqldb

import (
	"context"
	"errors"
	"math"
	"sync/atomic"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// place implements driver.Place.
type place struct {
	db     *DB
	source driver.Source
	client string
	event  *driver.Event // with the client, it stands for the attempt
	limit  int           // of the gate, when the place was asked for
	quick  bool          // it is expected to end soon, so it need not give way

	beganAt   atomic.Pointer[time.Time] // nil until it has its connection
	cancel    context.CancelFunc        // of the context that Begin gave the transaction
	admitted  chan struct{}             // closed when its turn comes, if it had to queue
	enteredAt time.Time                 // guarded by gate.mu
}

// Admit implements driver.Admitter. Handlers get all of the pool's connections but one. If that
// leaves none, or the database has one writer, they take turns, and the store's work goes between them.
func (db *DB) Admit(ctx context.Context, d *driver.Delivery, source driver.Source) (driver.Place, error) {
	if source.Pool != nil && !db.shares(ctx, source) {
		return nil, nil
	}
	p := &place{db: db, source: source, client: d.Client, event: d.Event, limit: math.MaxInt}
	size := db.poolSize()
	takeTurns := db.OneWriter || size == 1
	p.quick = takeTurns && db.gate.isQuick(d.Client)
	switch {
	case p.quick:
		p.limit = 2 // one waits at the database, or a publisher would get in after every transaction
	case takeTurns:
		p.limit = 1
	case size > 0:
		p.limit = size - 1
	}
	if source.Pool == nil {
		// The app picks the pool, and waiting is of use only before it begins. A client's last Join tells what to expect.
		_, elsewhere := db.joinsElsewhere.Load(d.Client)
		if source.Given != nil || elsewhere {
			return p, nil
		}
	}
	if err := db.gate.enter(ctx, p); err != nil {
		return nil, err
	}
	if takeTurns && !p.quick {
		db.gate.giveWay(ctx, p)
	}
	return p, nil
}

// poolSize returns how many connections the pool may open, or zero if there is no known limit.
func (db *DB) poolSize() int {
	size, lower := db.Pool.Stats().MaxOpenConnections, int(db.lowerPoolSize.Load())
	if size == 0 || lower == 0 {
		return max(size, lower)
	}
	return min(size, lower)
}

// shares reports whether the source takes its connections from where the store does.
// If the store's pool stands on another, that is taken to be the one that reaches the same database.
func (db *DB) shares(ctx context.Context, source driver.Source) bool {
	if source.Pool == db.Pool {
		return true
	}
	if !db.Layered || source.Size == nil || !db.reachedBy(ctx, source) {
		return false
	}
	db.lowerPoolSize.Store(int64(source.Size()))
	return true
}

// reachedBy asks the source's database, once for each pool.
func (db *DB) reachedBy(ctx context.Context, source driver.Source) bool {
	known := db.instance.Load()
	switch {
	case known.otherPools.has(source.Pool):
		return true
	case known.foreignPools.has(source.Pool):
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, answerTimeout)
	defer cancel()
	tx, err := source.Begin(ctx)
	if err != nil {
		return known.otherPools.has(source.Pool) // the pool may be full of those who have asked meanwhile
	}
	defer tx.Rollback(ctx) //nolint:errcheck // it has written nothing
	err = db.Check(ctx, &driver.UnitOfWork{Tx: tx, Pool: source.Pool})
	if errors.Is(err, ErrOtherDatabase) {
		known.foreignPools.add(source.Pool)
	}
	return err == nil
}

func (p *place) Begin(ctx context.Context) (driver.Tx, error) {
	tx, err := p.beginOnLiveConnection(ctx)
	p.beganAt.Store(new(time.Now()))
	return tx, p.db.noteOutage(err)
}

// beginOnLiveConnection tries again as [DB.connect] does. It cannot use a deadline, as the context lasts as long as the transaction.
func (p *place) beginOnLiveConnection(ctx context.Context) (driver.Tx, error) {
	if !p.db.canGoSilent() {
		return p.source.Begin(ctx)
	}
	for limit := answerTimeout; ; limit = min(2*limit, maxConnectTimeout) {
		try, cancel := context.WithCancel(ctx)
		p.cancel = cancel
		timer := time.AfterFunc(limit, cancel)
		tx, err := p.source.Begin(try)
		if timer.Stop() {
			return tx, err
		}
		if err == nil {
			_ = tx.Rollback(try) // the cancellation may have done that
		}
		p.db.watchdog.suspect.Store(true)
	}
}

func (p *place) Adopt(tx driver.Tx) {
	db, work := p.db, driver.UnitOfWork{Tx: tx}
	_, onSQL := tx.(driver.SQLTx)
	pool := work.PoolID()
	shared := pool == driver.PoolID(db.Pool) || pool == 0 && (onSQL || db.Layered)
	p.beganAt.Store(new(time.Now()))
	if shared {
		db.joinsElsewhere.Delete(p.client)
		db.gate.enterNow(p)
	} else {
		db.joinsElsewhere.Store(p.client, true)
		db.gate.leave(p)
	}
}

func (p *place) Commit(ctx context.Context, tx driver.Tx) error {
	if p.cancel == nil {
		return tx.Commit(ctx)
	}
	ctx, call := p.db.watch(ctx, "commit", false)
	stop := context.AfterFunc(ctx, p.cancel) // database/sql commits under the context of the begin
	err := tx.Commit(ctx)
	stop()
	return p.db.noteOutage(call.end(err))
}

func (p *place) Leave() {
	if p.cancel != nil {
		p.cancel()
	}
	p.db.gate.leave(p)
}
