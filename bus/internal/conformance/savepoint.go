package conformance

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// ownSavepoints has the cases about savepoints that the app's database library
// makes inside TransactWith, unknown to the bus.
func ownSavepoints() map[string]func(*world) {
	// In a script, a step in capitals is a statement, and any other is published.
	scripts := map[string]struct{ script, want string }{
		"RollbackUndoesOnlyWhatItCovers": {"1; SAVEPOINT A; 2; ROLLBACK TO A; 3; SAVEPOINT B; 4; RELEASE B", "1 3 4"},
		"RollbackUndoesTheFirstEvent":    {"SAVEPOINT A; 1; 2; ROLLBACK TO A; 3", "3"},
		"RollbackUndoesTheLastEvent":     {"1; SAVEPOINT A; 2; ROLLBACK TO A", "1"},
		"RollbackUndoesAllEvents":        {"SAVEPOINT A; 1; ROLLBACK TO A; 2; ROLLBACK TO A", ""},
		"OuterRollbackUndoesAnInnerOne":  {"1; SAVEPOINT A; 2; SAVEPOINT B; 3; RELEASE B; 4; ROLLBACK TO A; 5", "1 5"},
	}
	cases := map[string]func(*world){
		"UndoneEventGivesBackItsRoomAndItsKey": func(w *world) {
			got := &recorder{}
			w.handle("c", bus.ClientOptions{MaxBacklog: 1}, "a", got.record)
			require.NoError(w, w.inOwnTransaction(w.ctx, "SAVEPOINT A; 1; ROLLBACK TO A", bus.IdempotencyKey("i")))
			require.NoError(w, w.inOwnTransaction(w.ctx, "2", bus.IdempotencyKey("i")))
			w.start()
			w.flush()
			require.Equal(w, []string{"2"}, got.texts())
		},
		"RollbackHoldsInAHandler": func(w *world) {
			got := w.listen("c", "a")
			w.handle("nests", attempts(1), "b", func(ctx context.Context, _ event) error {
				return w.inOwnTransaction(ctx, "1; SAVEPOINT A; 2; ROLLBACK TO A")
			})
			w.start()
			w.publish("b", "x")
			w.flush()
			require.Equal(w, []string{"1"}, got.texts())
		},
	}
	for name, each := range scripts {
		cases[name] = func(w *world) {
			got := w.listen("c", "a")
			w.start()
			for range 2 { // the second finds on its connection whatever the first has left
				require.NoError(w, w.inOwnTransaction(w.ctx, each.script))
			}
			w.flush()
			require.Equal(w, strings.TrimSpace(each.want+" "+each.want), strings.Join(got.texts(), " "))
		}
	}
	return cases
}

func (w *world) inOwnTransaction(ctx context.Context, script string, options ...bus.PublishOption) error {
	publisher := w.publisher("a")
	tx, err := w.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	return bus.TransactWith(ctx, tx, func(ctx context.Context, tx *sql.Tx) (failure error) {
		for step := range strings.SplitSeq(script, "; ") {
			if step == strings.ToLower(step) {
				err = publisher.Publish(ctx, said(step), options...)
			} else {
				_, err = tx.ExecContext(ctx, step)
			}
			failure = errors.Join(failure, err)
		}
		return failure
	})
}
