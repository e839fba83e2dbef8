// Package manifest describes what a module declares. Package bus writes these
// descriptions, and its adapters read them, without their becoming public API.
package manifest

import (
	"reflect"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Module is what a module declares, or what a plain client has done so far.
type Module struct {
	Name        string
	FormerNames []string
	Publishes   []Publication
	Subscribes  []Subscription

	// Absent is set for a client that this process does not run, as it is elsewhere or off.
	Absent bool

	// MakesPublishers is set by an adapter whose module has no publisher injected, so that its topics may share a payload type.
	MakesPublishers bool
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

	Database DatabaseFunc // nil unless the whole handler runs in a transaction

	Batch     bool // the handler takes many events
	BatchSize *int // nil for the default
	BatchWait time.Duration
}

// DatabaseFunc returns where a receiver's transactions are, and false if its database is nil.
type DatabaseFunc func(receiver any) (driver.Source, bool)

// Option is embedded in bus.SubscribeOption, so that the adapter of a database
// library can make one. It has no exported field or method, so it adds nothing to that type's API.
type Option struct{ database DatabaseFunc }

func (o *Option) option() *Option { return o }

type optionHolder interface{ option() *Option }

// SetDatabase makes a *bus.SubscribeOption say that the handler is txscope.Handle on that database.
func SetDatabase(o optionHolder, database DatabaseFunc) { o.option().database = database }

// DatabaseOf returns what SetDatabase has set, or nil.
func DatabaseOf(o optionHolder) DatabaseFunc { return o.option().database }

// Handle is embedded in bus.Manifest. It has no exported field or method, so
// it adds nothing to that type's API.
type Handle struct{ module Module }

// NewHandle returns a handle through which [Of] finds the description.
func NewHandle(module Module) Handle { return Handle{module} }

func (h *Handle) description() *Module { return &h.module }

// Of returns the description of a *bus.Manifest.
func Of(m interface{ description() *Module }) *Module { return m.description() }
