package docs_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

type SurveyDue struct {
	ShopID  string `json:"shopId"`
	OrderID string `json:"orderId"`
}

var SurveyDueTopic = bus.NewTopic[SurveyDue]("survey-due").
	KeyedBy(func(e SurveyDue) string { return e.ShopID + "/" + e.OrderID })

var SurveysManifest = bus.NewManifest("surveys",
	bus.Subscribes(shippingevents.OrderShippedTopic, (*Surveys).onOrderShipped),
	bus.Publishes(SurveyDueTopic),
)

var SurveysModule = busfx.NewModule(SurveysManifest, fx.Provide(NewSurveys))

type Surveys struct{ due *bus.Publisher[SurveyDue] }

func NewSurveys(due *bus.Publisher[SurveyDue]) *Surveys { return &Surveys{due: due} }

func (s *Surveys) onOrderShipped(ctx context.Context, e bus.Event[shippingevents.OrderShipped]) error {
	return s.due.Publish(ctx, SurveyDue{ShopID: e.Payload.ShopID, OrderID: e.Payload.OrderID})
}

func addSurveys(b *bus.Bus) error {
	client, err := b.Register(SurveysManifest)
	if err != nil {
		return err
	}
	due, err := bus.NewPublisher(client, SurveyDueTopic)
	if err != nil {
		return err
	}
	return client.Bind(NewSurveys(due))
}

func TestSurveysWorkWithFxAndByHand(t *testing.T) {
	byHand := bustest.New(t)
	require.NoError(t, addSurveys(byHand.Bus()))

	for _, fake := range []*bustest.Fake{byHand, bustest.Start(t, busfx.Register(SurveysModule))} {
		shipped := shippingevents.OrderShipped{ShopID: "mugshop", OrderID: "93"}
		require.NoError(t, bustest.Deliver(fake, shippingevents.OrderShippedTopic, shipped))
		require.Equal(t, []SurveyDue{{ShopID: "mugshop", OrderID: "93"}}, bustest.Published(fake, SurveyDueTopic))
	}
}

func TestValidateAppChecksTheOptionsOnceAskedFor(t *testing.T) {
	needsAString := func(string) (bus.Options, error) { return bus.Options{}, errors.New("not called") }
	app := fx.Options(busfx.Register(SurveysModule), fx.Provide(needsAString), fx.NopLogger)

	err := fx.ValidateApp(app, fx.Invoke(func(bus.Options) {}))

	require.ErrorContains(t, err, "missing type: string")
}
