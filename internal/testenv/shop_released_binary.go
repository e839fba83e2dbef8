package testenv

// ReleasedShopBinary returns the path of the previous release's shop command, for a
// caller that is not a test. It is built once, from the history of a full clone.
func ReleasedShopBinary() (string, error) { return buildReleasedShop() }
