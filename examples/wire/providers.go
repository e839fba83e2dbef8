package main

import (
	"errors"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/modules/analytics"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/notification"
	"github.com/plugbus/plugbus/modules/shipping"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

// clients holds one client for each module, since wire tells values apart by type alone.
type clients struct {
	commerce, shipping, notification, analytics *bus.Client
}

func register(b *bus.Bus) (c clients, err error) {
	var errs [4]error
	c.commerce, errs[0] = b.Register(commerce.Manifest)
	c.shipping, errs[1] = b.Register(shipping.Manifest)
	c.notification, errs[2] = b.Register(notification.Manifest)
	c.analytics, errs[3] = b.Register(analytics.Manifest)
	return c, errors.Join(errs[:]...)
}

// Wire cannot call a generic function, so each publisher has a wrapper.

func placedPublisher(c clients) (*bus.Publisher[commerceevents.OrderPlaced], error) {
	return bus.NewPublisher(c.commerce, commerceevents.OrderPlacedTopic)
}

func shippedPublisher(c clients) (*bus.Publisher[shippingevents.OrderShipped], error) {
	return bus.NewPublisher(c.shipping, shippingevents.OrderShippedTopic)
}

// services is what wire constructs.
type services struct {
	bus          *bus.Bus
	commerce     *commerce.Service
	shipping     *shipping.Service
	notification *notification.Service
	analytics    *analytics.Service
}

// boundShop is the services once their handlers are bound, ready to start.
type boundShop services

func bind(c clients, s services) (boundShop, error) {
	return boundShop(s), errors.Join(
		c.shipping.Bind(s.shipping),
		c.notification.Bind(s.notification),
		c.analytics.Bind(s.analytics),
	)
}
