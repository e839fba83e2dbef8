package commerce

import (
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/shop/web"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

// Manifest declares what the module publishes.
var Manifest = bus.NewManifest("commerce",
	bus.Publishes(commerceevents.OrderPlacedTopic),
)

// Module is the manifest with the module's service and routes.
var Module = busfx.NewModule(Manifest, fx.Provide(NewService), web.Routes((*Service).Routes))
