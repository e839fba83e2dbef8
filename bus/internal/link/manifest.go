package link

import "reflect"

// Manifest is what a module declares, or what a plain client has done so far.
type Manifest struct {
	Name        string
	FormerNames []string
	Publishes   []Publication
	Subscribes  []Subscription
}

// Topic describes a bus.Topic.
type Topic struct {
	Name        string // seam.AllTopics in a subscription to everything
	FormerNames []string
	Payload     reflect.Type
	Keyed       bool
}

// Publication is a topic that a client publishes.
type Publication struct {
	Topic
	Publisher reflect.Type // *bus.Publisher[T]

	// New makes that publisher for a *bus.Client.
	New func(client any) (any, error)
}

// Subscription is a topic that a client handles.
type Subscription struct {
	Topic
	Receiver   reflect.Type // what Client.Bind must be given; nil outside a manifest
	Optional   bool
	FromOldest bool
}
