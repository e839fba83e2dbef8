// Package graph joins manifests into modules and topics.
package graph

import (
	"cmp"
	"maps"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Graph has every list sorted by name, without repeats.
type Graph struct {
	Modules         []string
	Topics          []*Topic
	SubscribedToAll []string // modules that handle every topic
	Calls           []Call
}

// Call is one module's use of another's public packages.
type Call struct {
	From     string   `json:"from"`
	To       string   `json:"to"`
	Packages []string `json:"packages"`
}

// Topic is a topic and the modules that name it.
type Topic struct {
	manifest.Topic
	Publishers, Subscribers []string
}

// New returns the modules' graph.
func New(modules []manifest.Module) Graph {
	modules = slices.SortedStableFunc(slices.Values(modules), func(a, b manifest.Module) int { return cmp.Compare(a.Name, b.Name) })

	topics := map[string]*Topic{}
	topic := func(about manifest.Topic) *Topic {
		if topics[about.Name] == nil {
			topics[about.Name] = &Topic{Topic: about}
		}
		t := topics[about.Name]
		t.FormerNames = Union(t.FormerNames, about.FormerNames)
		return t
	}
	var g Graph
	// Publishers go first, so that theirs is the description of a topic.
	for _, m := range modules {
		g.Modules = add(g.Modules, m.Name)
		for _, p := range m.Publishes {
			t := topic(p.Topic)
			t.Publishers = add(t.Publishers, m.Name)
		}
	}
	for _, m := range modules {
		for _, s := range m.Subscribes {
			if s.Name == driver.AllTopics {
				g.SubscribedToAll = add(g.SubscribedToAll, m.Name)
				continue
			}
			t := topic(s.Topic)
			t.Subscribers = add(t.Subscribers, m.Name)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(topics)) {
		g.Topics = append(g.Topics, topics[name])
	}
	return g
}

// WithCalls returns the graph with one call for each pair of modules, and with
// the modules that only the calls name.
func (g Graph) WithCalls(calls []Call) Graph {
	packages := map[[2]string][]string{}
	for _, call := range calls {
		pair := [2]string{call.From, call.To}
		packages[pair] = append(packages[pair], call.Packages...)
	}
	var named []string
	for _, pair := range slices.SortedFunc(maps.Keys(packages), func(a, b [2]string) int { return slices.Compare(a[:], b[:]) }) {
		g.Calls = append(g.Calls, Call{From: pair[0], To: pair[1], Packages: Union(packages[pair])})
		named = append(named, pair[:]...)
	}
	g.Modules = Union(g.Modules, named)
	return g
}

// Receivers returns every module that gets the topic's events.
func (g Graph) Receivers(t *Topic) []string { return Union(t.Subscribers, g.SubscribedToAll) }

// Union returns the lists' names, sorted and without repeats. It is never nil.
func Union(lists ...[]string) []string {
	names := append([]string{}, slices.Concat(lists...)...)
	slices.Sort(names)
	return slices.Compact(names)
}

// add relies on names arriving in order.
func add(names []string, name string) []string {
	if len(names) > 0 && names[len(names)-1] == name {
		return names
	}
	return append(names, name)
}
