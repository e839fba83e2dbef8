// Package bus is an app's own package, whose types print as those of plugbus do.
package bus

type (
	Options    struct{ Seats int }
	Store      struct{ Depot string }
	Middleware struct{}
)
