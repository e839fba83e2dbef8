// Package topologytest keeps a monolith modular, with two lines in a test
// beside the list of modules:
//
//	func TestBoundaries(t *testing.T) { topologytest.Boundaries(t, "../modules", app.Modules) }
//	func TestContracts(t *testing.T)  { topologytest.Contracts(t, "testdata/contracts", app.Modules) }
//
// Both take a list of busfx modules or, in an app without fx, of manifests.
// If modules call each other, or lie beside shared folders, describe that in a
// topology.Layout and use [BoundariesWith].
package topologytest
