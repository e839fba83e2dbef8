package notification

import (
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/shop/web"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

// Manifest declares what the module subscribes to, and its policy.
var Manifest = bus.NewManifest("notification",
	bus.Subscribes(commerceevents.OrderPlacedTopic, (*Service).onOrderPlaced),
	bus.Subscribes(shippingevents.OrderShippedTopic, (*Service).onOrderShipped),

	// Mail servers are slow, so several orders go at once. An email that keeps
	// failing becomes a dead letter after about four seconds of retries.
	bus.Configure(bus.ClientOptions{
		Workers: 8,
		Retry:   bus.Retry{Attempts: 5, Min: 250 * time.Millisecond},
	}),
)

// Module is the manifest with the module's service and routes. It uses a
// [*Mailer] and a *zap.Logger if the app provides them.
var Module = busfx.NewModule(Manifest,
	fx.Provide(fx.Annotate(NewService, fx.ParamTags("", `optional:"true"`, `optional:"true"`))),
	web.Routes((*Service).Routes),
)
