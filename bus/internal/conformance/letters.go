package conformance

import (
	"context"
	"sync/atomic"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func deadLetters() map[string]func(*world) {
	return map[string]func(*world){
		"OneTenantsLettersAreRedrivenByHeader": func(w *world) {
			mend, handled := w.failUntilMended("c", "a")
			w.start()
			p := w.publisher("a")
			require.NoError(w, p.Publish(w.ctx, said("x"), bus.WithHeader("tenant", "acme"), bus.WithHeader("Note", "50% é")))
			require.NoError(w, p.Publish(w.ctx, said("y"), bus.WithHeader("tenant", "globex")))
			require.NoError(w, p.Publish(w.ctx, said("z")))
			w.flush()
			letters := w.dead("c")
			require.Len(w, letters, 3)
			require.Equal(w, map[string]string{"tenant": "acme", "Note": "50% é"}, letters[0].Headers)
			require.Nil(w, letters[2].Headers)

			mend()
			for _, letter := range letters {
				if letter.Headers["tenant"] == "acme" {
					_, err := w.bus.Redrive(w.ctx, "c", letter.ID)
					require.NoError(w, err)
				}
			}
			w.flush()
			require.Equal(w, []string{"x"}, handled.texts())
			require.Len(w, w.dead("c"), 2)
		},

		"ChangingALetterLeavesItsEventAlone": func(w *world) {
			mend, handled := w.failUntilMended("c", "a")
			w.start()
			require.NoError(w, w.publisher("a").Publish(w.ctx, said("x"), bus.WithHeader("tenant", "acme")))
			w.flush()
			letter := w.dead("c")[0]
			letter.Headers["tenant"] = "globex"
			clear(letter.Payload)

			mend()
			w.redriveAll("c", 1)
			w.flush()
			require.Equal(w, []string{"x"}, handled.texts())
			require.Equal(w, "acme", handled.events()[0].Header("tenant"))
		},
	}
}

// failUntilMended adds a client whose events die until mend is called, and are recorded from then on.
func (w *world) failUntilMended(client, name string) (mend func(), handled *recorder) {
	var mended atomic.Bool
	handled = &recorder{}
	w.handle(client, attempts(1), name, func(ctx context.Context, e event) error {
		if !mended.Load() {
			return errBroken
		}
		return handled.record(ctx, e)
	})
	return func() { mended.Store(true) }, handled
}
