// Package topology draws an app's modules and topics from their manifests,
// without running a constructor. Given a [Layout], it also draws the calls
// between modules, which it finds in their source.
//
// Package [github.com/plugbus/plugbus/bus/topology/topologytest] checks the
// modules' boundaries and contracts in a test.
package topology
