package txscope

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// admit returns the place for a whole transaction. There are no deliveries outside a running handler.
func admit(ctx context.Context, b *Bus, deliveries []*driver.Delivery, source Source) (driver.Place, error) {
	if len(deliveries) == 0 {
		return unlimited(source.Begin), nil
	}
	store, ok := b.Store.(driver.Admitter)
	if !ok {
		return unlimited(source.Begin), nil
	}
	place, err := store.Admit(ctx, deliveries[0], source)
	if err != nil {
		return nil, cannotBegin(err)
	}
	if place == nil {
		return unlimited(source.Begin), nil
	}
	return place, nil
}

// admitJoin is admit for a transaction that the app is about to begin.
func admitJoin(ctx context.Context) (driver.Place, error) {
	enclosing, attempt := around(ctx)
	if attempt == nil || enclosing.OpenWork() != nil { // it may nest, and then needs no connection
		return unlimited(nil), nil
	}
	deliveries, b, _ := attempt.Deliveries() // within reports an attempt that has failed
	return admit(ctx, b, deliveries, Source{})
}

// unlimited is the place of a transaction that no store limits.
type unlimited func(context.Context) (driver.Tx, error)

func (begin unlimited) Begin(ctx context.Context) (driver.Tx, error) { return begin(ctx) }
func (unlimited) Commit(ctx context.Context, tx driver.Tx) error     { return tx.Commit(ctx) }
func (unlimited) Adopt(driver.Tx)                                    {}
func (unlimited) Leave()                                             {}
