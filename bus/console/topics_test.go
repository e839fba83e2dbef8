package console_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

func TestTopicsShowTheirClientsVersionsAndFields(t *testing.T) {
	type basket struct {
		Orders []order `json:"orders"`
	}
	r := emptyRig(t, bus.Store{}, console.Options{})
	assert.JSONEq(t, `{"topics":[]}`, r.request("GET", "/api/topics", "").Body.String())

	old := bus.NewTopic[string]("basket")
	present := bus.NewTopic[basket]("basket.v2").KeyedBy(func(basket) string { return "k" }).FormerlyNamed("cart")
	present = bus.UpgradedFrom(present, old, func(string) (basket, error) { return basket{}, nil })
	publisher(r, old)
	subscribe(r, r.client("till", bus.ClientOptions{}), present, func(context.Context, bus.Event[basket]) error { return nil })
	_, err := bus.SubscribeAll(t.Context(), r.client("audit", bus.ClientOptions{}), func(context.Context, bus.Event[any]) error { return nil })
	require.NoError(t, err)
	publisher(r, bus.NewTopic[struct{ Call func() }]("no-json"))

	none, noFields := []string{}, []consoleapi.Field{}
	assert.Equal(t, []consoleapi.Topic{
		{Name: "basket", FormerNames: none, Payload: "string", Fields: noFields, Publishers: []string{"basket-source"}, Subscribers: []string{"till"}},
		{
			Name: "basket.v2", FormerNames: []string{"cart"}, Upgrades: "basket", Keyed: true, Payload: "console_test.basket", Publishers: none, Subscribers: []string{"till"},
			Fields: []consoleapi.Field{
				{Name: "orders", Type: "array of object"}, {Name: "orders[].id", Type: "string"}, {Name: "orders[].note", Type: "string"}, {Name: "orders[].cents", Type: "integer"},
			},
		},
		{Name: "no-json", FormerNames: none, Payload: "struct { Call func() }", Fields: noFields, Publishers: []string{"no-json-source"}, Subscribers: none},
	}, get[consoleapi.Topics](r, "topics").Topics)
}
