package conformance

import (
	"context"
	"database/sql"
	"errors"
	"strconv"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

func eachProcess(options bus.ClientOptions) bus.ClientOptions {
	options.PerProcess = true
	return options
}

// listenHere adds the PerProcess client "cache", which records the topics' events.
func (w *world) listenHere(names ...string) *recorder {
	w.Helper()
	c, r := w.client("cache", eachProcess(bus.ClientOptions{Workers: 4})), &recorder{}
	for _, name := range names {
		w.subscribe(c, name, r.record)
	}
	return r
}

func numbered(n int) (texts []string) {
	for i := range n {
		texts = append(texts, strconv.Itoa(i))
	}
	return texts
}

func perProcess() map[string]func(*world) {
	return map[string]func(*world){
		"ItGetsItsTopicsFromItsSubscriptionOnInKeyOrder": func(w *world) {
			w.listen("stored", "a", "b")
			w.publish("a", "too early")
			c, r := w.client("cache", eachProcess(bus.ClientOptions{Workers: 4})), &recorder{}
			w.subscribe(c, "a", r.record)
			w.publish("a", "1")
			w.publish("b", "too early")
			w.start()
			second := w.subscribe(c, "b", r.record)
			w.publish("b", "2")
			w.publish("other", "not subscribed")
			w.publish("a", "3")
			w.flush()
			require.NoError(w, second.Unsubscribe(w.ctx))
			w.publish("b", "too late")
			w.setTimer(w.publisher("a"), "t", "4", 0)
			w.flush()
			require.Equal(w, []string{"1", "2", "3", "4"}, r.texts())
			require.Equal(w, bus.Stats{Client: "cache", MaxBacklog: 1 << 20, Handled: 4}, w.stats("cache"))
		},

		"ItMayTakeEveryTopicAndOlderVersions": func(w *world) {
			var upgraded, all recorder
			subscribeTo(w, "upgraded", eachProcess(bus.ClientOptions{}), upgradedTopic(), upgraded.record)
			_, err := bus.SubscribeAll(w.ctx, w.client("all", eachProcess(bus.ClientOptions{})), func(ctx context.Context, e bus.Event[any]) error {
				return all.record(ctx, event{Payload: said(e.Topic)})
			})
			require.NoError(w, err)
			w.start()
			publishOn(w, memoTopic(), wrote("old"))
			w.publish("other", "x")
			w.flush()
			require.Equal(w, []string{"old"}, upgraded.texts())
			require.Equal(w, []string{"notes", "other"}, all.texts())
		},

		"AFullQueueDropsAndCountsAndNoPublisherWaits": func(w *world) {
			var r recorder
			w.handle("cache", eachProcess(bus.ClientOptions{MaxBacklog: 5}), "a", r.record)
			w.start()
			require.NoError(w, w.bus.Pause(w.ctx, "cache"))
			w.publish("a", numbered(30)...)
			w.until("all are counted", func() bool { return w.stats("cache").Dropped == 25 })
			require.Equal(w, 5, w.stats("cache").Backlog)
			require.NoError(w, w.bus.Resume(w.ctx, "cache"))
			w.flush()
			w.publish("a", "afterwards")
			w.flush()
			require.Equal(w, append(numbered(5), "afterwards"), r.texts())
		},

		"AFailedEventIsRetriedAndThenDropped": func(w *world) {
			var r recorder
			w.handle("cache", eachProcess(attempts(3)), "a", func(ctx context.Context, e event) error {
				_ = r.record(ctx, e)
				if e.Payload.Text == "bad" {
					return errBroken
				}
				return nil
			})
			w.start()
			w.publish("a", "bad", "good")
			w.flush()
			require.Equal(w, []string{"bad", "bad", "bad", "good"}, r.texts())
			require.Empty(w, w.dead("cache"))
			require.Equal(w, bus.Stats{Client: "cache", MaxBacklog: 1 << 20, Handled: 1, Retried: 2, Dropped: 1}, w.stats("cache"))
		},

		"ABatchDropsOnlyItsBadEvent": func(w *world) {
			var r recorder
			_, err := bus.SubscribeBatch(w.ctx, w.client("cache", eachProcess(attempts(1))), topic("a"), func(ctx context.Context, batch []event) error {
				for _, e := range batch {
					if e.Payload.Text == "bad" {
						return errBroken
					}
				}
				for _, e := range batch {
					_ = r.record(ctx, e)
				}
				return nil
			})
			require.NoError(w, err)
			w.publish("a", "1", "2", "bad", "3")
			w.until("all are queued", func() bool { return w.stats("cache").Backlog == 4 })
			w.start()
			w.flush()
			require.Equal(w, []string{"1", "2", "3"}, r.texts())
			require.EqualValues(w, 1, w.stats("cache").Dropped)
		},

		"GivingUpDropsAWaitingEvent": func(w *world) {
			w.handle("cache", eachProcess(bus.ClientOptions{}), "a", func(context.Context, event) error { return bus.RetryAfter(muchLater, errBroken) })
			w.start()
			w.publish("a", "x")
			n, err := w.bus.GiveUp(w.ctx, "cache", w.waiting("cache", 1)[0].ID)
			require.NoError(w, err)
			require.Equal(w, 1, n)
			w.flush()
			s := w.stats("cache")
			require.Equal(w, []int{0, 0, 1}, []int{s.Backlog, s.Dead, int(s.Dropped)})
		},

		"ItsHandlerPublishesLikeAnyOther": func(w *world) {
			p, r := w.publisher("b"), w.listen("stored", "b")
			w.handle("cache", eachProcess(attempts(2)), "a", func(ctx context.Context, e event) error {
				if e.Attempt == 1 {
					return errors.Join(p.Publish(ctx, said("failed")), errBroken)
				}
				inTransaction := bus.Transact(ctx, w.DB, func(ctx context.Context, _ *sql.Tx) error { return p.Publish(ctx, said("committed")) })
				return errors.Join(inTransaction, p.Publish(ctx, said("held")))
			})
			w.start()
			w.publish("a", "x")
			w.flush()
			require.Equal(w, []string{"committed", "held"}, r.texts())
			require.False(w, r.events()[1].Cause.IsZero())
		},

		"WhatNeedsStoredStateIsRefused": func(w *world) {
			c := w.client("cache", eachProcess(attempts(1)))
			_, err := bus.Subscribe(w.ctx, c, topic("a"), new(recorder).record, bus.FromOldest())
			require.ErrorContains(w, err, "remove FromOldest")
			_, err = bus.SubscribeTx(w.ctx, c, w.DB, topic("a"), func(context.Context, *sql.Tx, event) error { return nil })
			require.ErrorContains(w, err, "is PerProcess")
			require.ErrorIs(w, w.bus.Replay(w.ctx, "cache", time.Time{}), errors.ErrUnsupported)

			result := make(chan error, 1)
			w.subscribe(c, "a", func(ctx context.Context, _ event) error {
				result <- bus.Once(ctx, w.DB, func(context.Context, *sql.Tx) error { return nil })
				return nil
			})
			w.start()
			w.publish("a", "x")
			require.ErrorContains(w, receive(w, result), "Once cannot mark its events")
		},

		"StopWaitsForItsRunningHandler": func(w *world) {
			g := w.gate()
			w.handle("cache", eachProcess(bus.ClientOptions{}), "a", g.handle)
			w.start()
			w.publish("a", "x")
			receive(w, g.entered)
			stopped := w.beginStop()
			<-w.soon().Done()
			require.Empty(w, stopped)
			g.open()
			require.NoError(w, receive(w, stopped))
			require.Equal(w, []string{"x"}, g.texts())
		},
	}
}

func perProcessAcrossProcesses() map[string]func(*world) {
	return map[string]func(*world){
		"EveryReplicaGetsEveryEvent": func(w *world) {
			other := w.anotherProcess()
			here, there := w.listenHere("a"), other.listenHere("a")
			w.start()
			other.start()
			want := numbered(100)
			w.publish("a", want...)
			w.until("both have all, unasked", func() bool { return len(here.events()) >= 100 && len(there.events()) >= 100 })
			require.Equal(w, want, here.texts())
			require.Equal(w, want, there.texts())
		},

		"AProcessThatHasEndedLeavesNothing": func(w *world) {
			w.handle("cache", eachProcess(bus.ClientOptions{MaxBacklog: 2}), "a", func(context.Context, event) error {
				return bus.RetryAfter(muchLater, errBroken)
			})
			w.start()
			w.publish("a", "unhandled")
			w.waiting("cache", 1)
			w.reopen()
			w.publish("a", numbered(10)...)
			all, err := w.bus.Stats(w.ctx)
			require.NoError(w, err)
			require.Equal(w, []bus.Stats{{Client: "producer", MaxBacklog: 1 << 20}}, all)

			r := w.listenHere("a")
			w.start()
			w.publish("a", "new")
			w.flush()
			require.Equal(w, []string{"new"}, r.texts())
		},

		"AModuleThatRunsElsewhereKeepsNothingHere": func(w *world) {
			module := func(name string) *bus.Manifest {
				return bus.NewManifest(name, bus.Subscribes(topic("a"), (*picky).handle), bus.Configure(eachProcess(bus.ClientOptions{MaxBacklog: 1})))
			}
			w.publisher("a")
			require.NoError(w, errors.Join(w.bus.RegisterElsewhere(module("elsewhere")), w.bus.RegisterOff(module("off"))))
			w.start()
			w.publish("a", "1", "2", "3")
			w.flush()
			require.ErrorContains(w, w.bus.Pause(w.ctx, "elsewhere"), "does not run here")
			require.Equal(w, bus.Stats{Client: "elsewhere", MaxBacklog: 1}, w.stats("elsewhere"))
			require.Equal(w, bus.Stats{Client: "off", MaxBacklog: 1, Off: true}, w.stats("off"))
		},

		"ItsFormerStoredQueueIsAnOrphan": func(w *world) {
			w.listen("cache", "a")
			w.publish("a", "stored")
			w.reopen()
			r := w.listenHere("a")
			w.start()
			w.until("the orphan shows", func() bool { return len(w.stats("cache").Orphaned) == 1 })
			require.Equal(w, 1, w.stats("cache").Backlog)
			n, err := w.bus.Forget(w.ctx, "cache")
			require.NoError(w, err)
			require.Equal(w, 1, n)
			w.publish("a", "new")
			w.flush()
			require.Equal(w, []string{"new"}, r.texts())
			require.Empty(w, w.stats("cache").Orphaned)
		},
	}
}
