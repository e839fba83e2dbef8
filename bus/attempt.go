package bus

import (
	"context"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// attempt is the context of one call of a handler. Handlers may keep it, so it
// is never reused. It is small because every delivery makes one; what only a
// running attempt needs lives in its worker.
type attempt struct {
	block *block
	event *driver.Event
}

// state is how far an attempt has come.
type state uint8

const (
	open      state = iota
	staging         // it is open, and has published or begun a transaction
	succeeded       // a later Publish is released at once
	failed          // a later Publish gets ErrAborted
)

func (a *attempt) client() *Client { return a.block.worker.client }

func (a *attempt) Deadline() (time.Time, bool) { return time.Time{}, false }
func (a *attempt) Done() <-chan struct{}       { return a.client().bus.running.Done() }
func (a *attempt) Err() error                  { return a.client().bus.running.Err() }

func (a *attempt) Value(key any) any {
	switch key.(type) {
	case txscope.Key:
		return a
	case observe.HandlingKey:
		return observe.Handling{Client: a.client().name, Event: a.event}
	}
	// This lets package context see the parent, and derive from it without a goroutine.
	return a.client().bus.running.Value(key)
}

func (a *attempt) running() bool { return a.state() < succeeded }

// lockIfRunning takes the worker's lock if the attempt is still running, and
// reports whether it did. It returns ErrAborted if the attempt has failed.
func (a *attempt) lockIfRunning() (bool, error) {
	if a.running() {
		a.block.worker.mu.Lock()
		if a.beginStaging() {
			return true, nil
		}
		a.block.worker.mu.Unlock()
	}
	if a.state() == failed {
		return false, ErrAborted
	}
	return false, nil
}

// stage keeps the event until the attempt ends, and reports whether it did.
func (a *attempt) stage(ctx context.Context, b *Bus, e *driver.Event) (bool, error) {
	running, err := a.lockIfRunning()
	if !running {
		return false, err
	}
	w := a.block.worker
	defer w.mu.Unlock()
	if b != w.client.bus {
		w.foreign = append(w.foreign, foreignEvent{b, e})
		return true, nil
	}
	w.staging[0] = w.delivery
	w.work.Deliveries = w.staging[:]
	if err := b.store.Stage(ctx, &w.work, e); err != nil {
		return false, err
	}
	w.work.Events = append(w.work.Events, e)
	return true, nil
}

// foreignEvent is one that a handler published on another bus. That bus's store
// cannot release it together with the ack, so it is published just before the ack.
type foreignEvent struct {
	bus   *Bus
	event *driver.Event
}

// Deliveries implements txscope.Attempt.
func (a *attempt) Deliveries() ([]*driver.Delivery, *txscope.Bus, error) {
	running, err := a.lockIfRunning()
	if !running {
		return nil, nil, err
	}
	w := a.block.worker
	defer w.mu.Unlock()
	return append([]*driver.Delivery{new(*w.delivery)}, w.others...), &w.client.bus.transactions, nil
}

// Failed implements txscope.Attempt.
func (a *attempt) Failed() bool { return a.state() == failed }

// RecordMixed implements txscope.Attempt. One event cannot be partly done, and a batch's handler gets the context of a member.
func (a *attempt) RecordMixed() {}

// RecordOnce implements txscope.Attempt.
func (a *attempt) RecordOnce(runs bool) { a.recordOnce(a.event, runs) }

// recordOnce warns of a Once that is skipped because of another in this attempt.
func (a *attempt) recordOnce(e *driver.Event, runs bool) {
	running, _ := a.lockIfRunning()
	if !running {
		return
	}
	w := a.block.worker
	w.ranOnce = w.ranOnce || runs
	second := w.ranOnce && !runs
	w.mu.Unlock()
	if second {
		w.client.bus.log.Warn("second Once in one handler skipped; put all the work in one", eventAttrs(w.client, e)...)
	}
}
