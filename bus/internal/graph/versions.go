package graph

import (
	"maps"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/manifest"
)

// Version is a topic, seen together with those that it upgrades and those that upgrade it.
type Version struct {
	manifest.Topic
	Publishers []string
	Newer      []string // the topics that take its place, the nearest first
	Receivers  []string // the modules that get its events, converted or not
	Published  bool     // some module publishes it, or another version of it
}

// Versions returns the graph's topics, and the older versions that no module
// names any more, in order of name.
func (g Graph) Versions() []*Version {
	versions := map[string]*Version{}
	for _, t := range g.Topics {
		versions[t.Name] = &Version{Topic: t.Topic, Publishers: t.Publishers}
	}
	for _, t := range g.Topics {
		var newer []string
		for _, about := range t.Versions() {
			if versions[about.Name] == nil {
				versions[about.Name] = &Version{Topic: about}
			}
			v := versions[about.Name]
			v.FormerNames = Union(v.FormerNames, about.FormerNames)
			v.Receivers = Union(v.Receivers, g.Receivers(t))
			if len(newer) > len(v.Newer) {
				v.Newer = newer
			}
			newer = append([]string{about.Name}, newer...)
		}
	}

	published := map[string]bool{} // by first name, which the versions of a topic share
	for _, t := range g.Topics {
		if len(t.Publishers) > 0 {
			published[t.FirstName()] = true
		}
	}
	var all []*Version
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		v := versions[name]
		v.Published = published[v.FirstName()]
		all = append(all, v)
	}
	return all
}

// UpgradedBy returns the name of the next version, or "".
func (v *Version) UpgradedBy() string {
	if len(v.Newer) == 0 {
		return ""
	}
	return v.Newer[0]
}
