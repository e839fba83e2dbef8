package bus_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

type service struct{ seen []int }

func (s *service) on(ctx context.Context, e bus.Event[int]) error { return collect(&s.seen)(ctx, e) }
func (s *service) onAny(ctx context.Context, e bus.Event[any]) error {
	return s.on(ctx, bus.Event[int]{Payload: e.Payload.(int)})
}

// wire registers the modules, binds a service to each, and starts the bus.
func wire(r *rig, manifests ...*bus.Manifest) error {
	for _, m := range manifests {
		c, err := r.Register(m)
		if err != nil {
			return err
		}
		if err := c.Bind(&service{}); err != nil {
			return err
		}
	}
	return r.Start(r.ctx)
}

func TestWiringMistakesFailAtStart(t *testing.T) {
	placed := bus.NewTopic[int]("order-placed")
	module, handles := bus.NewManifest, bus.Subscribes(placed, (*service).on)
	commerce := module("commerce", bus.Publishes(placed))
	for want, manifests := range map[string][]*bus.Manifest{
		`topic "order-placed" has the payload type int in module "commerce" but string in module "m"; share one Topic value`: {
			commerce, module("m", bus.Publishes(bus.NewTopic[string]("order-placed")))},
		`module "commerce" is registered twice; register it once`: {commerce, commerce},
		`module "m" subscribes to "order-placed" twice`:           {commerce, module("m", handles, handles)},
		`module "m" subscribes both to every topic and to a single one`: {
			commerce, module("m", handles, bus.SubscribesAll((*service).onAny))},
		`module "m" subscribes to "order-plaecd", which no module publishes; did you mean "order-placed"?`: {
			commerce, module("m", bus.Subscribes(bus.NewTopic[int]("order-plaecd"), (*service).on))},
		`module "m" subscribes to "order-placed", which no module publishes; register the module that does`: {module("m", handles)},
		`module "m" publishes "order-placed" and "b" with one payload type, int`: {
			module("m", bus.Publishes(placed), bus.Publishes(bus.NewTopic[int]("b")))},
		`"my module" is not a valid name for a module or client; use 1 to 64 of`: {module("my module")},
		`"` + strings.Repeat("x", 65) + `" is not a valid name`:                  {module(strings.Repeat("x", 65))},
		`module "m" uses the topic "*", which is not a valid name`:               {module("m", bus.Publishes(bus.NewTopic[int]("*")))},
		`module "m" uses the topic "", which is not a valid name`:                {module("m", bus.Publishes(bus.Topic[int]{}))},
		`module "m" subscribes to "order-placed" with a nil handler`:             {module("m", bus.Subscribes[*service](placed, nil))},
		`module "commerce" and module "m" both claim the name "commerce"`:        {commerce, module("m", bus.FormerlyNamed("commerce"))},
		`module "m" and module "commerce" both claim the name "commerce"`:        {module("m", bus.FormerlyNamed("commerce")), commerce},
		`the topic name "order-placed" means "order-placed" to module "commerce" but "b" to module "m"`: {
			commerce, module("m", bus.Publishes(bus.NewTopic[int]("b").FormerlyNamed("order-placed")))},
		`module "m" uses bus.Configure 2 times`: {module("m", bus.Configure(bus.ClientOptions{}), bus.Configure(bus.ClientOptions{}))},
		`the manifest is nil`:                   {nil},
	} {
		require.ErrorContains(t, wire(newRig(t), manifests...), want)
	}
}

func TestAnUndeclaredPublisherIsRefused(t *testing.T) {
	c, err := newRig(t).Register(bus.NewManifest("m"))
	require.NoError(t, err)
	_, err = bus.NewPublisher(c, bus.NewTopic[int]("a"))
	require.ErrorContains(t, err, `module "m" asks for a publisher of "a", which it does not declare; add bus.Publishes`)
}

func TestStartWaitsForReceiversAndLosesNothingMeanwhile(t *testing.T) {
	r, s := newRig(t), &service{}
	c, err := r.Register(bus.NewManifest("m", bus.Subscribes(bus.NewTopic[int]("a"), (*service).on)))
	require.NoError(t, err)
	r.publish("a", 2)
	require.ErrorContains(t, r.Start(r.ctx), `the handler of module "m" for "a" has no receiver; pass a *bus_test.service to Client.Bind`)
	require.ErrorContains(t, c.Bind(service{}), "no handler of module \"m\" has the receiver bus_test.service")
	require.ErrorContains(t, c.Bind((*service)(nil)), "nil receiver")
	require.ErrorContains(t, c.Bind(s, s), "two receivers fit")
	require.NoError(t, c.Bind(s))
	require.ErrorContains(t, c.Bind(s), "already has a receiver")
	require.NoError(t, r.Start(r.ctx))
	r.flush()
	require.Equal(t, []int{0, 1}, s.seen)
}

func TestAModuleMayJoinARunningBus(t *testing.T) {
	inBubble(t, func(r *rig) {
		type handles interface {
			onAny(context.Context, bus.Event[any]) error
		}
		c, err := r.Register(bus.NewManifest("audit", bus.SubscribesAll(handles.onAny)))
		require.NoError(r, err)
		r.publish("a", 1)
		s := &service{}
		require.NoError(r, c.Bind(s))
		r.publish("b", 2)
		r.flush()
		require.Equal(r, []int{0, 0, 1}, s.seen)
	})
}

func TestAnOptionalSubscriptionNeedsNoPublisher(t *testing.T) {
	require.NoError(t, wire(newRig(t), bus.NewManifest("m", bus.Subscribes(bus.NewTopic[int]("a"), (*service).on, bus.Optional()))))
}

func TestBadClientOptionsAreNamed(t *testing.T) {
	r := newRig(t)
	for i, bad := range []struct {
		want    string
		options bus.ClientOptions
	}{
		{"Workers", bus.ClientOptions{Workers: -1}},
		{"Workers", bus.ClientOptions{Workers: 10_001}},
		{"MaxBacklog", bus.ClientOptions{MaxBacklog: -1}},
		{"Timeout", bus.ClientOptions{Timeout: -1}},
		{"Retry.Attempts", bus.ClientOptions{Retry: bus.Retry{Attempts: -1}}},
		{"Retry.Max", bus.ClientOptions{Retry: bus.Retry{Min: time.Hour, Max: time.Second}}},
		{"AtMostOnce", bus.ClientOptions{AtMostOnce: true, Retry: bus.Retry{Attempts: 3}}},
	} {
		_, err := r.NewClient(fmt.Sprint("c", i), bad.options)
		require.ErrorContains(t, err, bad.want)
	}
}

func TestMemoryRefusesWhatNeedsADurableStore(t *testing.T) {
	r := newRig(t)
	_, forgetErr := r.Forget(r.ctx, "producer")
	for _, err := range []error{r.RegisterElsewhere(bus.NewManifest("m")), r.Replay(r.ctx, "producer", time.Time{}), forgetErr} {
		require.ErrorContains(t, err, "durable store")
	}
}
