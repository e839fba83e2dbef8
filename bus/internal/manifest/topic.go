package manifest

import (
	"fmt"
	"reflect"
	"slices"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// Topic describes a bus.Topic. Its functions take and return pointers to payloads.
type Topic struct {
	Name        string // driver.AllTopics in a subscription to everything
	FormerNames []string
	Payload     reflect.Type
	Keyed       bool

	Encode driver.EncodeFunc // nil unless the topic has its own encoding
	Decode func(data []byte) (any, error)

	Upgrades *Topic // the version before this one, or nil
	Convert  func(old any) (any, error)

	// Mistake says what was wrong with a call that made the topic, as those return no error.
	Mistake string
}

// Versions returns the topic and those that it upgrades, newest first.
func (t Topic) Versions() []Topic {
	versions := []Topic{t}
	for old := t.Upgrades; old != nil; old = old.Upgrades {
		versions = append(versions, *old)
	}
	return versions
}

// FirstName returns the name of the topic's oldest version.
func (t Topic) FirstName() string {
	versions := t.Versions()
	return versions[len(versions)-1].Name
}

// OwnNames returns the present and former names of this version.
func (t Topic) OwnNames() []string { return append([]string{t.Name}, t.FormerNames...) }

// AllNames returns every name whose events a subscriber gets: each once, and those of the newest version first.
func (t Topic) AllNames() []string {
	var names []string
	for _, version := range t.Versions() {
		for _, name := range version.OwnNames() {
			if !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// Check returns the first mistake in the declaration of the topic or of an older version.
func (t Topic) Check() error {
	old := t.Upgrades
	if t.Mistake != "" {
		return fmt.Errorf("topic %q %s", t.Name, t.Mistake)
	}
	if old == nil {
		return nil
	}
	for _, name := range t.OwnNames() {
		if slices.Contains(old.AllNames(), name) {
			return fmt.Errorf("topic %q shares the name %q with a topic that it upgrades, so their events cannot be told apart; give each version its own names", t.Name, name)
		}
	}
	if old.Keyed && !t.Keyed {
		return fmt.Errorf("topic %q has no key and upgrades %q, which has one, so new events could overtake old ones; give it a KeyedBy that returns the same keys", t.Name, old.Name)
	}
	return old.Check()
}

// Read returns a pointer to the event's payload, as this version's type. The
// event may be of an older version, and may hold a Go value or JSON.
func (t *Topic) Read(e *driver.Event) (any, error) {
	if t.Upgrades != nil && e.Topic != t.Name && !slices.Contains(t.FormerNames, e.Topic) {
		old, err := t.Upgrades.Read(e)
		if err != nil {
			return nil, err
		}
		return t.upgrade(old)
	}
	if e.Payload != nil {
		return e.Payload, nil
	}
	payload, err := t.Decode(e.Data)
	if err != nil {
		return nil, fmt.Errorf("the stored payload of %q does not decode as %v: %w", e.Topic, t.Payload, err)
	}
	return payload, nil
}

func (t *Topic) upgrade(old any) (any, error) {
	payload, err := t.Convert(old)
	if err != nil {
		return nil, fmt.Errorf("the upgrade from %q to %q failed: %w", t.Upgrades.Name, t.Name, err)
	}
	return payload, nil
}
