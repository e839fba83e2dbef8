package conformance

import (
	"context"
	"database/sql"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

const (
	loopWarning = "endless loop"
	pingPong    = "left handles ping and publishes pong; right handles pong and publishes ping"

	// longChain is a number of steps that the bus takes for a loop, unless they are delayed.
	longChain = 130
)

func loops() map[string]func(*world) {
	return map[string]func(*world){
		"ASubscriberToAllTopicsThatHearsItselfIsNamedOnce": func(w *world) {
			var handled atomic.Int64
			audited := w.publisher("audited")
			_, err := bus.SubscribeAll(w.ctx, w.client("audit", bus.ClientOptions{}), func(ctx context.Context, _ bus.Event[any]) error {
				if handled.Add(1) == 2*longChain {
					return nil
				}
				return audited.Publish(ctx, said("x"))
			})
			require.NoError(w, err)
			w.start()
			w.publish("a", "x")
			w.until("the chain ends", func() bool { return handled.Load() >= 2*longChain })
			require.Equal(w, 1, w.log.Count(loopWarning))
			require.Contains(w, w.log.String(), `cycle="audit handles audited and publishes audited"`)
		},

		"ACycleOfTwoClientsIsNamedOnce": func(w *world) {
			ended := w.countDown("left", "ping", "pong")
			w.countDown("right", "pong", "ping")
			w.start()
			w.publish("ping", strconv.Itoa(longChain))
			receive(w, ended)
			require.Equal(w, 1, w.log.Count(loopWarning))
			require.Contains(w, w.log.String(), pingPong)
		},

		"AChainThroughAfterIsNoLoop": func(w *world) {
			ended := w.countDown("left", "ping", "pong")
			w.countDown("right", "pong", "ping", bus.After(time.Microsecond))
			w.start()
			w.publish("ping", strconv.Itoa(longChain))
			w.advanceFake(longChain * time.Microsecond)
			receive(w, ended)
			require.Zero(w, w.log.Count(loopWarning))
		},
	}
}

func loopsAcrossProcesses() map[string]func(*world) {
	return map[string]func(*world){
		"ACycleIsNamed": func(w *world) {
			w.playAcrossProcesses()
			require.Contains(w, w.log.String(), pingPong)
		},

		"AChainThatOnlyTheOtherProcessDelaysIsNoLoop": func(w *world) {
			w.playAcrossProcesses(bus.After(time.Microsecond))
			require.Zero(w, w.log.Count(loopWarning))
		},
	}
}

// playAcrossProcesses runs a long chain between two buses. The options are for the events of "right".
func (w *world) playAcrossProcesses(options ...bus.PublishOption) {
	w.Helper()
	ended := w.countDown("left", "ping", "pong")
	w.start()

	w.open()
	w.countDown("right", "pong", "ping", options...)
	w.start()
	w.publish("ping", strconv.Itoa(longChain))
	receive(w, ended)
}

// countDown adds a client that answers each number on one topic with the next
// lower one on another. It publishes within Once, and at zero closes the channel.
func (w *world) countDown(client, from, to string, options ...bus.PublishOption) <-chan struct{} {
	w.Helper()
	c := w.client(client, bus.ClientOptions{})
	next, err := bus.NewPublisher(c, topic(to))
	require.NoError(w, err)
	ended := make(chan struct{})
	end := sync.OnceFunc(func() { close(ended) })
	w.subscribe(c, from, func(ctx context.Context, e event) error {
		n, err := strconv.Atoi(e.Payload.Text)
		if n == 0 {
			end()
			return err
		}
		return bus.Once(ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error {
			return next.Publish(ctx, said(strconv.Itoa(n-1)), options...)
		})
	})
	return ended
}
