package main

import (
	"context"
	"fmt"

	"github.com/plugbus/plugbus/bus"
)

// The topics of one module must differ in their payload types.
type (
	placed   order
	paid     order
	shipped  order
	returned order
)

type orderPayload interface {
	placed | paid | shipped | returned
}

// service is a module's receiver.
type service struct{ handle handler }

func onOrder[T orderPayload](s *service, _ context.Context, e bus.Event[T]) error {
	s.handle(order(e.Payload))
	return nil
}

func orderTopic[T orderPayload](number int) bus.Topic[T] {
	name := fmt.Sprintf("topic-%d", number)
	return bus.NewTopic[T](name).KeyedBy(func(payload T) string { return order(payload).Shop })
}

// declare returns the lines that a topic adds to the manifests of its publisher and of its subscribers.
func declare[T orderPayload](number int) (publishes, subscribes bus.Declaration) {
	topic := orderTopic[T](number)
	return bus.Publishes(topic), bus.Subscribes(topic, onOrder[T])
}

// manifests deals the topics out to a ring of modules, four each at most. A module's
// first topic goes to the module before it, its second to the two before it, and so on.
func manifests(modules, topics int) []*bus.Manifest {
	kinds := []func(int) (bus.Declaration, bus.Declaration){declare[placed], declare[paid], declare[shipped], declare[returned]}
	lines := make([][]bus.Declaration, modules)
	for number := range topics {
		owner, kind := number%modules, number/modules
		publishes, subscribes := kinds[kind](number)
		lines[owner] = append(lines[owner], publishes)
		for distance := range min(kind+1, modules-1) {
			subscriber := (owner + modules - 1 - distance) % modules
			lines[subscriber] = append(lines[subscriber], subscribes)
		}
	}
	var all []*bus.Manifest
	for i, name := range numbered("module-", modules) {
		all = append(all, bus.NewManifest(name, lines[i]...))
	}
	return all
}

// registerModules adds a module for each handler. It returns, for each module,
// the publisher of the topic that no other module subscribes to.
func registerModules(b *bus.Bus, topics int, handlers []handler) ([]*bus.Publisher[placed], error) {
	modules := len(handlers)
	publishers := make([]*bus.Publisher[placed], modules)
	for i, manifest := range manifests(modules, topics) {
		client, err := b.Register(manifest)
		if err != nil {
			return nil, err
		}
		if err := client.Bind(&service{handlers[i]}); err != nil {
			return nil, err
		}
		subscriber := (i + modules - 1) % modules
		publishers[subscriber], err = bus.NewPublisher(client, orderTopic[placed](i))
		if err != nil {
			return nil, err
		}
	}
	return publishers, nil
}
