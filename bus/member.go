package bus

import (
	"context"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/bus/internal/txscope"
)

// member is the context of one event in a group. The group's attempt keeps
// the state and the staged events, and the member says which event is meant.
type member struct {
	context.Context
	attempt  *attempt
	delivery *driver.Delivery
	batch    *batchCall // nil if the group shares a transaction
}

func (m *member) asMember() *member { return m }

func (m *member) Value(key any) any {
	switch key.(type) {
	case txscope.Key:
		return m
	case observe.HandlingKey:
		return observe.Handling{Client: m.delivery.Client, Event: m.delivery.Event}
	}
	return m.Context.Value(key)
}

// Deliveries implements txscope.Attempt.
func (m *member) Deliveries() ([]*driver.Delivery, *txscope.Bus, error) {
	running, err := m.attempt.lockIfRunning()
	if !running {
		return nil, nil, err
	}
	w := m.attempt.block.worker
	defer w.mu.Unlock()
	b := &w.client.bus.transactions
	if m.batch != nil {
		if handled := m.batch.handled.Load(); handled != nil {
			return *handled, b, nil
		}
	}
	return []*driver.Delivery{m.delivery}, b, nil
}

// Failed implements txscope.Attempt.
func (m *member) Failed() bool { return m.attempt.Failed() }

// RecordOnce implements txscope.Attempt.
func (m *member) RecordOnce(runs bool) { m.attempt.recordOnce(m.delivery.Event, runs) }

// RecordMixed implements txscope.Attempt.
func (m *member) RecordMixed() { m.batch.mixed.Store(true) }
