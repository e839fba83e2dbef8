package bus

import (
	"context"
	"database/sql"
	"fmt"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// SubscribeTx is [Subscribe] with [Once] on db around the whole handler: its writes in tx, and what
// it publishes, happen exactly once for each event. The bus commits; the handler must not end tx.
//
// Events that are already queued share a transaction, over all the client's topics on db. That is many
// times faster than a commit for each. If one of them fails, the others run again and spend no attempt,
// so the handler should do nothing outside tx. Its context may end once it has returned.
func SubscribeTx[T any](ctx context.Context, client *Client, db *sql.DB, topic Topic[T], handler func(context.Context, *sql.Tx, Event[T]) error, options ...SubscribeOption) (*Subscription, error) {
	var handle func(context.Context, Event[T]) error
	if handler != nil {
		handle = func(ctx context.Context, e Event[T]) error {
			return handleInTx(ctx, db, func(ctx context.Context, tx *sql.Tx) error { return handler(ctx, tx, e) })
		}
	}
	return Subscribe(ctx, client, topic, handle, onDatabase(options, func(any) *sql.DB { return db })...)
}

// SubscribesTx declares that the module handles the topic as [SubscribeTx] does. The
// receiver's DB method names the database, which must be the same from [Client.Bind] on.
func SubscribesTx[S interface{ DB() *sql.DB }, T any](topic Topic[T], method func(S, context.Context, *sql.Tx, Event[T]) error, options ...SubscribeOption) Declaration {
	var handle func(S, context.Context, Event[T]) error
	if method != nil {
		handle = func(s S, ctx context.Context, e Event[T]) error {
			return handleInTx(ctx, s.DB(), func(ctx context.Context, tx *sql.Tx) error { return method(s, ctx, tx, e) })
		}
	}
	return Subscribes(topic, handle, onDatabase(options, func(receiver any) *sql.DB { return receiver.(S).DB() })...)
}

func handleInTx(ctx context.Context, db *sql.DB, fn func(context.Context, *sql.Tx) error) error {
	return txscope.Handle(ctx, sqlSource(db), withSQLTx(fn))
}

// onDatabase adds the option that tells the bus where the handler's transaction is.
func onDatabase(options []SubscribeOption, dbOf func(receiver any) *sql.DB) []SubscribeOption {
	var option SubscribeOption
	manifest.SetDatabase(&option, func(receiver any) (source driver.Source, ok bool) {
		db := dbOf(receiver)
		return sqlSource(db), db != nil
	})
	return append(slices.Clip(options), option)
}

// shareTransactions lets a handler that runs in a transaction share that with others. The receiver is nil outside a manifest.
func (c *Client) shareTransactions(handler *driver.Handler, about manifest.Subscription, receiver any) error {
	if about.Database == nil {
		return nil
	}
	source, ok := about.Database(receiver)
	switch {
	case !ok && receiver != nil:
		return fmt.Errorf("bus: the handler of %s for %q needs a database, and the DB method of its %T returns nil; open it in the constructor", c.title(), about.Name, receiver)
	case !ok:
		return fmt.Errorf("bus: the handler of %s for %q needs a database, and that is nil", c.title(), about.Name)
	case !c.options.AtMostOnce: // or one event's failure would give the others a second attempt
		handler.Grouping = &driver.Grouping{Size: maxTxEvents, Database: source}
	}
	return nil
}
