package analytics

import (
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/shop/web"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

// A statement has parameters for each order, and larger ones cost more than they save.
var batchSize = bus.BatchSize(100)

// Manifest declares what the module subscribes to.
var Manifest = bus.NewManifest("analytics",
	bus.SubscribesBatch(commerceevents.OrderPlacedTopic, (*Service).onOrdersPlaced, batchSize),
	bus.SubscribesBatch(shippingevents.OrderShippedTopic, (*Service).onOrdersShipped, batchSize),
)

// Module is the manifest with the module's service and routes.
var Module = busfx.NewModule(Manifest, fx.Provide(NewService), web.Routes((*Service).Routes))
