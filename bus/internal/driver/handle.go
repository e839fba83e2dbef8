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
