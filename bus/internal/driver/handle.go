package driver

// Handle is embedded in bus.Store. It has no exported field or method, so it
// adds nothing to that type's API.
type Handle struct{ store Store }

func (h *Handle) storeHandle() *Handle { return h }

type holder interface{ storeHandle() *Handle }

// Install puts the store into a *bus.Store.
func Install(public holder, store Store) { public.storeHandle().store = store }

// Of returns the store in a *bus.Store, or nil.
func Of(public holder) Store { return public.storeHandle().store }

// Option is embedded in bus.PublishOption, so that an adapter can set what no public option does.
type Option struct{ adjust func(*Extra) }

func (o *Option) publishOption() *Option { return o }

type optionHolder interface{ publishOption() *Option }

// SetAdjustment has a *bus.PublishOption call adjust after its own change.
func SetAdjustment(o optionHolder, adjust func(*Extra)) { o.publishOption().adjust = adjust }

// AdjustmentOf returns what SetAdjustment has set, or nil.
func AdjustmentOf(o optionHolder) func(*Extra) { return o.publishOption().adjust }
