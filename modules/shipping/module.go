package shipping

import (
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/shop/web"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

// Manifest declares what the module publishes and subscribes to.
var Manifest = bus.NewManifest("shipping",
	bus.Publishes(shippingevents.OrderShippedTopic),
	bus.SubscribesTx(commerceevents.OrderPlacedTopic, (*Service).onOrderPlaced),
)

// Module is the manifest with the module's service and routes.
var Module = busfx.NewModule(Manifest, fx.Provide(NewService), web.Routes((*Service).Routes))
