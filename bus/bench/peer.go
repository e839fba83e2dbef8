package main

import (
	"context"
	"errors"
	"strconv"
)

// order is the payload of every event.
type order struct {
	Shop   string `json:"shop"`   // one for each publisher
	Item   string `json:"item"`   // one for each topic
	Serial int64  `json:"serial"` // see serial
}

// maxPublishers bounds shape.publishers.
const maxPublishers = 8

// serial packs where an order came from, and how many that publisher sent on that topic before it.
func serial(topic, publisher, n int) int64 { return int64(topic)<<40 | int64(publisher)<<32 | int64(n) }

func (o order) topic() int     { return int(o.Serial >> 40) }
func (o order) publisher() int { return int(o.Serial >> 32 & 0xff) }
func (o order) position() int  { return int(o.Serial & 0xffffffff) }

// shape is who talks to whom. Every publisher goes round all the topics.
type shape struct {
	publishers, topics, subscribers int
	// sparse gives each subscriber the one topic with its number, instead of all.
	sparse bool
}

// fanOut is one publisher and one topic.
func fanOut(subscribers int) shape { return shape{publishers: 1, topics: 1, subscribers: subscribers} }

// sparse is one publisher, and topics with one subscriber each.
func sparse(topics int) shape {
	return shape{publishers: 1, topics: topics, subscribers: topics, sparse: true}
}

// topicsOf returns the subscriber's topics, which are consecutive.
func (s shape) topicsOf(subscriber int) []int {
	if s.sparse {
		return []int{subscriber}
	}
	all := make([]int, s.topics)
	for i := range all {
		all[i] = i
	}
	return all
}

// numbered returns n names that start with the prefix.
func numbered(prefix string, n int) []string {
	names := make([]string, n)
	for i := range names {
		names[i] = prefix + strconv.Itoa(i)
	}
	return names
}

// handler is a subscriber's work. A system may call it for several topics at once.
type handler = func(order)

// preceded returns handlers that call first before they do their own work.
func preceded(handlers []handler, first func()) []handler {
	var all []handler
	for _, handle := range handlers {
		all = append(all, func(o order) {
			first()
			handle(o)
		})
	}
	return all
}

// peer is a system that can be measured, plugbus included.
type peer struct {
	name string
	// unordered marks a system that promises no order, and so is only checked for loss and repeats.
	unordered bool
	// open sets up a fresh system, with one handler for each subscriber.
	open func(context.Context, shape, []handler) (system, error)
}

// system is a peer that is ready for events.
type system struct {
	publish func(topic int, o order) error
	// close returns when no handler is running any more.
	close func() error
}

// onClose returns the system with one more thing to do after it has closed.
func (s system) onClose(then func() error) system {
	return system{publish: s.publish, close: func() error { return errors.Join(s.close(), then()) }}
}
