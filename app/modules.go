package app

import (
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/modules/analytics"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/notification"
	"github.com/plugbus/plugbus/modules/shipping"
)

// Modules is the shop. To add a module, add it here.
var Modules = []busfx.Module{
	commerce.Module,
	shipping.Module,
	notification.Module,
	analytics.Module,
}
