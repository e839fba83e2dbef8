package docs_test

import (
	"context"
	"math"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
)

type PaidV1 struct {
	OrderID string
	Total   float64
}

type Paid struct {
	OrderID string
	Cents   int64
}

var PaidV1Topic = bus.NewTopic[PaidV1]("paid").
	KeyedBy(func(e PaidV1) string { return e.OrderID })

var PaidTopic = bus.UpgradedFrom(bus.NewTopic[Paid]("paid-v2"), PaidV1Topic, toCents).
	KeyedBy(func(e Paid) string { return e.OrderID })

func toCents(old PaidV1) (Paid, error) {
	return Paid{OrderID: old.OrderID, Cents: int64(math.Round(old.Total * 100))}, nil
}

type paidLedger struct{ entries []Paid }

func (l *paidLedger) onPaid(_ context.Context, e bus.Event[Paid]) error {
	l.entries = append(l.entries, e.Payload)
	return nil
}

func TestAnOldPayloadArrivesInCents(t *testing.T) {
	ledger := &paidLedger{}
	module := busfx.NewModule(bus.NewManifest("ledger", bus.Subscribes(PaidTopic, (*paidLedger).onPaid)), fx.Supply(ledger))
	fake := bustest.Start(t, busfx.Register(module))

	require.NoError(t, bustest.Deliver(fake, PaidV1Topic, PaidV1{OrderID: "93", Total: 12.5}))
	require.Equal(t, []Paid{{OrderID: "93", Cents: 1250}}, ledger.entries)
}
