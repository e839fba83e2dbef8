package conformance

import (
	"context"
	"database/sql"
	"strings"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func payloads() map[string]func(*world) {
	return map[string]func(*world){
		"AValueThatJSONWouldLoseIsRefusedUnlessItStaysInMemory": func(w *world) {
			type money struct{ cents int64 }
			type bill struct {
				Total money
				draft bool
			}
			bills := bus.NewTopic[bill]("bills")
			arrived := make(chan int64, 3)
			_, err := bus.Subscribe(w.ctx, w.client("c", bus.ClientOptions{}), bills, func(_ context.Context, e bus.Event[bill]) error {
				arrived <- e.Payload.Total.cents
				return nil
			})
			require.NoError(w, err)
			p, err := bus.NewPublisher(w.producer, bills)
			require.NoError(w, err)
			w.start()

			direct := p.Publish(w.ctx, bill{Total: money{1999}})
			inTransaction := bus.Transact(w.ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
				return p.Publish(ctx, bill{Total: money{1999}})
			})
			require.NoError(w, p.Publish(w.ctx, bill{draft: true}))
			w.flush()

			if !w.usesJSON() {
				require.Equal(w, []any{nil, nil, 3, int64(1999)}, []any{direct, inTransaction, len(arrived), <-arrived})
				require.Empty(w, w.log.String())
				return
			}
			require.ErrorContains(w, direct, "payload.Total.cents")
			require.ErrorContains(w, inTransaction, "payload.Total.cents")
			require.Len(w, arrived, 1)
			require.Equal(w, 1, w.log.Count("bill.draft"))
		},

		"AValueOverTheSizeLimitIsRefusedUnlessItStaysInMemory": func(w *world) {
			r, p := w.listen("c", "a"), w.publisher("a")
			w.start()
			err := p.Publish(w.ctx, said(strings.Repeat("x", 512<<10)))
			w.flush()

			if !w.usesJSON() {
				require.NoError(w, err)
				require.Len(w, r.events(), 1)
				return
			}
			require.ErrorContains(w, err, "512 KiB")
			require.Empty(w, r.texts())
		},
	}
}
