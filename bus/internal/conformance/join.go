package conformance

import (
	"context"
	"database/sql"
	"errors"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// unitOfWork is an app's own transaction code, which knows nothing of the bus.
func (w *world) unitOfWork(ctx context.Context, fn func(*sql.Tx) error) error {
	tx, err := w.DB.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer tx.Rollback() //nolint:errcheck // fails only after the commit
	if err := fn(tx); err != nil {
		return err
	}
	return tx.Commit()
}

// joined is the glue around unitOfWork.
func (w *world) joined(ctx context.Context, fn func(context.Context, *sql.Tx) error) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		return w.unitOfWork(ctx, func(tx *sql.Tx) error {
			return within(tx, func() error { return fn(ctx, tx) })
		})
	})
}

// ledger writes a row and an event together, and checks that the same ones of both are left.
type ledger struct {
	*world
	count func() int
	got   *recorder
	p     *bus.Publisher[note]
}

func withLedger(test func(ledger)) func(*world) {
	return func(w *world) {
		l := ledger{w, w.counter(), w.listen("listener", "booked"), w.publisher("booked")}
		w.start()
		test(l)
	}
}

// book returns work that writes a row and an event, and then returns the result.
func (l ledger) book(ctx context.Context, tx *sql.Tx, text string, result error) func() error {
	return func() error { return errors.Join(increment(ctx, tx), l.p.Publish(ctx, said(text)), result) }
}

// nest books in a Join of a transaction that is already open.
func (l ledger) nest(ctx context.Context, tx *sql.Tx, text string, inWork, afterWork error) error {
	return bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
		return errors.Join(within(tx, l.book(ctx, tx, text, inWork)), afterWork)
	})
}

func (l ledger) holds(texts ...string) {
	l.Helper()
	l.flush()
	require.Equal(l, texts, l.got.texts())
	require.Equal(l, len(texts), l.count())
	require.NoError(l, l.bus.Stop(l.ctx), "no transaction is left to wait for")
}

func joinedTransactions() map[string]func(*world) {
	return map[string]func(*world){
		"EventsFollowTheOutcome": withLedger(func(l ledger) {
			run := func(text string, inWork error, afterWork func() error) error {
				return bus.Join(l.ctx, func(ctx context.Context, within bus.Within) error {
					return l.unitOfWork(ctx, func(tx *sql.Tx) error {
						return errors.Join(within(tx, l.book(ctx, tx, text, inWork)), afterWork())
					})
				})
			}
			succeed := func() error { return nil }
			require.ErrorIs(l, run("the work failed", errBroken, succeed), errBroken)
			require.ErrorIs(l, run("rolled back after the work", nil, func() error { return errBroken }), errBroken)
			require.Panics(l, func() { _ = run("panicked after the work", nil, func() error { panic("boom") }) })
			require.Panics(l, func() {
				_ = l.joined(l.ctx, func(ctx context.Context, tx *sql.Tx) error {
					panic(l.book(ctx, tx, "panicked in the work", errBroken)())
				})
			})
			require.NoError(l, run("committed", nil, succeed))
			l.holds("committed")
		}),

		"ANestedJoinIsASavepoint": withLedger(func(l ledger) {
			require.NoError(l, l.joined(l.ctx, func(ctx context.Context, tx *sql.Tx) error {
				require.ErrorIs(l, l.nest(ctx, tx, "failed", errBroken, nil), errBroken)
				require.NoError(l, l.nest(ctx, tx, "kept", nil, nil))
				return l.book(ctx, tx, "outer", nil)()
			}))
			l.holds("kept", "outer")
		}),

		"ANestedJoinThatFailsAfterItsWorkLeavesNoRowWithoutItsEvent": withLedger(func(l ledger) {
			require.ErrorContains(l, l.joined(l.ctx, func(ctx context.Context, tx *sql.Tx) error {
				require.ErrorIs(l, l.nest(ctx, tx, "its row is still there", nil, errBroken), errBroken)
				return nil
			}), "failed after its work")
			require.NoError(l, l.joined(l.ctx, func(ctx context.Context, tx *sql.Tx) error {
				require.ErrorIs(l, bus.TransactWith(ctx, tx, func(ctx context.Context, _ *sql.Tx) error {
					return l.nest(ctx, tx, "undone with its parent", nil, errBroken)
				}), errBroken)
				return l.book(ctx, tx, "outer", nil)()
			}))
			l.holds("outer")
		}),

		"AFailedTryMayBeFollowedByAnother": withLedger(func(l ledger) {
			require.NoError(l, bus.Join(l.ctx, func(ctx context.Context, within bus.Within) error {
				try := func(text string, inWork, afterWork error) error {
					return l.unitOfWork(ctx, func(tx *sql.Tx) error {
						return errors.Join(within(tx, l.book(ctx, tx, text, inWork)), afterWork)
					})
				}
				require.ErrorIs(l, try("the work failed", errBroken, nil), errBroken)
				require.ErrorIs(l, try("the commit failed", nil, errBroken), errBroken)
				return try("third", nil, nil)
			}))
			l.holds("third")
		}),

		"MarkOnceSkipsOnlyCommittedWork": withLedger(func(l ledger) {
			l.handle("c", attempts(4), "a", func(ctx context.Context, e event) error {
				err := bus.Join(ctx, func(ctx context.Context, within bus.Within) error {
					return l.unitOfWork(ctx, func(tx *sql.Tx) error {
						err := within(tx, func() error {
							if first, err := bus.MarkOnce(ctx); !first {
								return err
							}
							return l.book(ctx, tx, "once", nil)()
						})
						if e.Attempt == 1 {
							return errBroken // rolls back a transaction that has the mark
						}
						return err
					})
				})
				if e.Attempt == 2 {
					return errBroken // repeats an event whose transaction has committed
				}
				return err
			})
			l.publish("a", "x")
			l.holds("once")
			require.Equal(l, bus.Stats{Handled: 1, Retried: 2}, bus.Stats{Handled: l.stats("c").Handled, Retried: l.stats("c").Retried})
		}),

		"ASuccessWithoutACommitIsRefused": withLedger(func(l ledger) {
			tx, err := l.DB.BeginTx(l.ctx, nil)
			require.NoError(l, err)
			err = bus.Join(l.ctx, func(ctx context.Context, within bus.Within) error { return within(tx, l.book(ctx, tx, "x", nil)) })
			require.ErrorContains(l, err, "still open")
			require.ErrorIs(l, tx.Commit(), sql.ErrTxDone)
			l.holds()
		}),

		"ASuccessAfterFailedWorkIsRefused": withLedger(func(l ledger) {
			err := bus.Join(l.ctx, func(ctx context.Context, within bus.Within) error {
				_ = l.unitOfWork(ctx, func(tx *sql.Tx) error { return within(tx, l.book(ctx, tx, "x", errBroken)) })
				return nil
			})
			require.ErrorContains(l, err, "nothing was published")
			l.holds()
		}),

		"ASecondCallOrALateOneIsRefused": withLedger(func(l ledger) {
			var kept bus.Within
			require.NoError(l, bus.Join(l.ctx, func(ctx context.Context, within bus.Within) error {
				kept = within
				return l.unitOfWork(ctx, func(tx *sql.Tx) error {
					err := within(tx, l.book(ctx, tx, "first", nil))
					require.ErrorContains(l, within(tx, l.book(ctx, tx, "second", nil)), "called twice")
					return err
				})
			}))
			err := l.unitOfWork(l.ctx, func(tx *sql.Tx) error { return kept(tx, l.book(l.ctx, tx, "late", nil)) })
			require.ErrorContains(l, err, "after Join had returned")
			l.holds("first")
		}),

		"TheContextPublishesOnlyWithinTheWork": withLedger(func(l ledger) {
			require.NoError(l, bus.Join(l.ctx, func(ctx context.Context, within bus.Within) error {
				require.ErrorContains(l, l.p.Publish(ctx, said("too early")), "outside the work")
				return l.unitOfWork(ctx, func(tx *sql.Tx) error {
					err := within(tx, l.book(ctx, tx, "in time", nil))
					require.ErrorContains(l, l.p.Publish(ctx, said("too late")), "outside the work")
					return err
				})
			}))
			l.holds("in time")
		}),

		"ACancelledRequestPublishesNothing": withLedger(func(l ledger) {
			request, cancel := context.WithCancel(l.ctx)
			err := l.joined(request, func(ctx context.Context, tx *sql.Tx) error {
				defer cancel()
				return l.book(ctx, tx, "x", nil)()
			})
			require.ErrorIs(l, err, context.Canceled)
			l.holds()
		}),

		"StopWaitsForTheOutcome": withLedger(func(l ledger) {
			stopped := make(chan error, 1)
			require.NoError(l, bus.Join(l.ctx, func(ctx context.Context, within bus.Within) error {
				return l.unitOfWork(ctx, func(tx *sql.Tx) error {
					err := within(tx, l.book(ctx, tx, "x", nil))
					go func() { stopped <- l.bus.Stop(l.ctx) }()
					<-l.soon().Done()
					require.Empty(l, stopped)
					return err
				})
			}))
			require.NoError(l, receive(l.world, stopped))
			require.Equal(l, 1, len(l.got.texts())+l.stats("listener").Backlog)
		}),
	}
}
