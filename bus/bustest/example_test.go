package bustest_test

import (
	"context"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
)

type SignedUp struct{ Name string }
type Reminder struct{ Name string }

var (
	SignedUpTopic = bus.NewTopic[SignedUp]("signed-up")
	ReminderTopic = bus.NewTopic[Reminder]("reminder")

	Onboarding = busfx.NewModule(bus.NewManifest("onboarding",
		bus.Publishes(ReminderTopic),
		bus.Subscribes(SignedUpTopic, (*Service).onSignedUp),
		bus.Subscribes(ReminderTopic, (*Service).onReminder),
	), fx.Provide(NewService))
)

type Service struct{ reminders *bus.Publisher[Reminder] }

func NewService(reminders *bus.Publisher[Reminder]) *Service { return &Service{reminders} }

func (s *Service) onSignedUp(ctx context.Context, e bus.Event[SignedUp]) error {
	return s.reminders.Publish(ctx, Reminder(e.Payload), bus.After(24*time.Hour))
}

func (s *Service) onReminder(_ context.Context, e bus.Event[Reminder]) error {
	fmt.Println("reminding", e.Payload.Name)
	return nil
}

func Example() {
	t := &exampleTest{} // in a test, its *testing.T
	defer t.end()

	fake := bustest.Start(t, busfx.Register(Onboarding))
	fmt.Println("error:", bustest.Deliver(fake, SignedUpTopic, SignedUp{"Ada"}))
	fmt.Println("published:", bustest.Published(fake, ReminderTopic))
	fmt.Println("error:", fake.Advance(24*time.Hour))
	// Output:
	// error: <nil>
	// published: [{Ada}]
	// reminding Ada
	// error: <nil>
}

// exampleTest is as much of a test as a passing example uses.
type exampleTest struct {
	testing.TB
	cleanups []func()
}

func (*exampleTest) Helper()             {}
func (t *exampleTest) Cleanup(fn func()) { t.cleanups = append(t.cleanups, fn) }

func (t *exampleTest) end() {
	for _, fn := range slices.Backward(t.cleanups) {
		fn()
	}
}
