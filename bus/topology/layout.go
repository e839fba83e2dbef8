package topology

// Layout says where an app's modules are, and what they may import of each
// other. Declare it once, beside the list of modules, for both [WriteWith] and
// topologytest.BoundariesWith.
//
// Entries of Public and Shared are patterns of [path.Match], and cover the
// folders below their matches too. One that matches nothing is an error. Either
// slash separates folders, on any system.
type Layout struct {
	// Dir holds one folder for each module. It is relative to the folder of
	// go.mod, so "." is the root. The default is "modules".
	Dir string

	// Public names the packages that other modules may call: by a folder's name
	// in any module, as in "pricingapi" or "*pb", or by its path from Dir, as in
	// "pricing/api".
	//
	// An import of one is a call, unless it is in a test, or the file uses only
	// the package's constants, topics and payload types.
	Public []string

	// Shared names the folders in Dir that are not modules, such as "cmd" and
	// "internal". All that lies outside Dir is shared already.
	//
	// Any module may import shared code, and what that code imports then counts
	// as the module's own import. Shared code that no module imports, such as the
	// program that wires them, may import anything.
	Shared []string
}
