package conformance

import (
	"context"
	"database/sql"
	"errors"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func failedWork() map[string]func(*world) {
	return map[string]func(*world){
		"AHandlerThatFailsAndThenSucceedsPublishesOnce": func(w *world) {
			p, kept := w.publisher("b"), make(chan context.Context, 2)
			w.handle("c", attempts(2), "a", func(ctx context.Context, e event) error {
				kept <- ctx
				if err := p.Publish(ctx, said("follow-on")); err != nil || e.Attempt == 2 {
					return err
				}
				return errBroken
			})
			r := w.listen("listener", "b")
			w.start()
			w.publish("a", "x")
			w.flush()
			require.ErrorIs(w, p.Publish(receive(w, kept), said("from the failed attempt")), bus.ErrAborted)
			require.NoError(w, p.Publish(receive(w, kept), said("late")))
			w.flush()
			require.Equal(w, []string{"follow-on", "late"}, r.texts())
		},

		"AContextKeptFromAHandlerWithATimeoutStillPublishes": func(w *world) {
			p, kept := w.publisher("b"), make(chan context.Context, 1)
			w.handle("c", bus.ClientOptions{Timeout: time.Hour}, "a", func(ctx context.Context, _ event) error {
				kept <- ctx
				return nil
			})
			r := w.listen("listener", "a", "b")
			w.start()
			w.publish("a", "x")
			w.flush()
			require.NoError(w, p.Publish(receive(w, kept), said("late")))
			w.flush()
			require.Equal(w, []string{"x", "late"}, r.texts())
			require.Equal(w, r.events()[0].ID, r.events()[1].Cause)
		},

		"ATransactionReleasesOnCommitOnly": func(w *world) {
			count := w.counter()
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			run := func(text string, then func() error) (kept context.Context, err error) {
				err = bus.Transact(w.ctx, w.DB, func(ctx context.Context, tx *sql.Tx) error {
					kept = ctx
					return errors.Join(increment(ctx, tx), p.Publish(ctx, said(text)), then())
				})
				return kept, err
			}
			rolledBack, err := run("failed", func() error { return errBroken })
			require.ErrorIs(w, err, errBroken)
			require.Panics(w, func() { _, _ = run("panicked", func() error { panic("boom") }) })
			committed, err := run("committed", func() error { return nil })
			require.NoError(w, err)

			require.ErrorIs(w, p.Publish(rolledBack, said("lost")), bus.ErrAborted)
			require.ErrorIs(w, bus.Transact(rolledBack, w.DB, increment), bus.ErrAborted)
			require.NoError(w, p.Publish(committed, said("late")))
			w.flush()
			require.Equal(w, []string{"committed", "late"}, r.texts())
			require.Equal(w, 1, count())
		},

		"ACancelledTransactionPublishesNothing": func(w *world) {
			count := w.counter()
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			request, cancel := context.WithCancel(w.ctx)
			err := bus.Transact(request, w.DB, func(ctx context.Context, tx *sql.Tx) error {
				defer cancel()
				return errors.Join(increment(ctx, tx), p.Publish(ctx, said("x")))
			})
			require.ErrorIs(w, err, context.Canceled)
			w.flush()
			require.Empty(w, r.texts())
			require.Zero(w, count())
		},

		"ANestedTransactionIsASavepoint": func(w *world) {
			count := w.counter()
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			nested := func(ctx context.Context, text string, result error) error {
				return bus.Transact(ctx, w.DB, func(ctx context.Context, tx *sql.Tx) error {
					return errors.Join(increment(ctx, tx), p.Publish(ctx, said(text)), result)
				})
			}
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				require.NoError(w, p.Publish(ctx, said("before")))
				require.ErrorIs(w, nested(ctx, "undone", errBroken), errBroken)
				require.NoError(w, nested(ctx, "kept", nil))
				return p.Publish(ctx, said("after"))
			}))
			require.ErrorIs(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				return errors.Join(nested(ctx, "undone with its parent", nil), errBroken)
			}), errBroken)
			w.flush()
			require.Equal(w, []string{"before", "kept", "after"}, r.texts())
			require.Equal(w, 1, count())
		},

		"ACommitInAHandlerStandsThoughTheHandlerFails": func(w *world) {
			p := w.publisher("b")
			w.handle("c", attempts(1), "a", func(ctx context.Context, _ event) error {
				return errors.Join(
					p.Publish(ctx, said("held by the attempt")),
					bus.Transact(ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, said("committed")) }),
					errBroken)
			})
			r := w.listen("listener", "b")
			w.start()
			w.publish("a", "x")
			w.flush()
			require.Equal(w, []string{"committed"}, r.texts())
			require.Equal(w, w.dead("c")[0].ID, r.events()[0].Cause)
		},

		"TheUsersOwnTransactionCanJoin": func(w *world) {
			count := w.counter()
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			for text, result := range map[string]error{"committed": nil, "failed": errBroken} {
				own, err := w.DB.BeginTx(w.ctx, &sql.TxOptions{Isolation: sql.LevelSerializable})
				require.NoError(w, err)
				require.ErrorIs(w, bus.TransactWith(w.ctx, own, func(ctx context.Context, tx *sql.Tx) error {
					return errors.Join(increment(ctx, tx), p.Publish(ctx, said(text)), result)
				}), result)
				require.ErrorIs(w, own.Rollback(), sql.ErrTxDone)
			}
			w.flush()
			require.Equal(w, []string{"committed"}, r.texts())
			require.Equal(w, 1, count())
		},

		"ASubscriberFindsTheRowThatThePublisherWrote": func(w *world) {
			w.counter()
			p := w.publisher("a")
			w.handle("c", attempts(1), "a", func(ctx context.Context, _ event) error {
				var n int
				err := w.DB.QueryRowContext(ctx, "SELECT n FROM counter").Scan(&n)
				assert.Equal(w, 1, n)
				return err
			})
			w.start()
			require.NoError(w, bus.Transact(w.ctx, w.DB, func(ctx context.Context, tx *sql.Tx) error {
				err := p.Publish(ctx, said("x"))
				<-w.soon().Done() // time in which a wrong store would deliver
				return errors.Join(err, increment(ctx, tx))
			}))
			w.flush()
			require.EqualValues(w, 1, w.stats("c").Handled)
		},
	}
}
