package app

import (
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
	"text/tabwriter"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

// story is what the demo has seen on the bus: who published and handled what.
type story struct {
	mu     sync.Mutex
	events []*toldEvent // in order of publishing, up to maxToldEvents
}

// maxToldEvents leaves room for the follow-on events of added modules, and of an
// earlier run's backlog.
const maxToldEvents = 10_000

type toldEvent struct {
	bus.Event[any]
	handled map[string]error // each subscriber's last attempt
}

func (s *story) middleware() bus.Middleware {
	return bus.Middleware{
		Publish: func(_ string, next bus.Handler) bus.Handler {
			return func(ctx context.Context, e bus.Event[any]) error {
				s.mu.Lock()
				if len(s.events) < maxToldEvents {
					s.events = append(s.events, &toldEvent{Event: e, handled: map[string]error{}})
				}
				s.mu.Unlock()
				return next(ctx, e)
			}
		},
		Handle: func(module string, next bus.Handler) bus.Handler {
			return func(ctx context.Context, e bus.Event[any]) error {
				err := next(ctx, e)
				s.mu.Lock()
				defer s.mu.Unlock()
				if i := slices.IndexFunc(s.events, func(told *toldEvent) bool { return told.ID == e.ID }); i >= 0 {
					s.events[i].handled[module] = err
				}
				return err
			}
		},
	}
}

// write tells each order's flow: every event, and under it its subscribers.
func (s *story) write(out io.Writer, orders []*outcome) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, order := range orders {
		fmt.Fprintf(table, "order %s/%s\n", demoShop, order.orderID)
		var flow bus.ID
		for _, e := range s.events {
			if placed, ok := e.Payload.(commerceevents.OrderPlaced); ok && placed.OrderID == order.orderID {
				flow = e.Flow
			}
			if e.Flow != flow {
				continue
			}
			fmt.Fprintf(table, "  %s\tpublished %s\n", e.Source, e.Topic)
			for _, module := range slices.Sorted(maps.Keys(e.handled)) {
				fmt.Fprintf(table, "    -> %s\t%s\n", module, order.deed(module, e))
			}
		}
		fmt.Fprintln(table)
	}
	return table.Flush()
}

// deed says what the module did about the event, as far as the demo knows the module.
func (o *outcome) deed(module string, e *toldEvent) string {
	if err := e.handled[module]; err != nil {
		return "failed: " + strings.Join(strings.Fields(err.Error()), " ")
	}
	if module == "shipping" && len(o.parcels) > 0 {
		return "made parcel " + o.parcels[0].ID
	}
	if module == "analytics" {
		return "counted it as " + strings.TrimPrefix(e.Topic, "order-")
	}
	kinds := map[string]string{"order-placed": "confirmation", "order-shipped": "shipping"}
	for _, email := range o.emails {
		if module == "notification" && email.Kind == kinds[e.Topic] {
			return fmt.Sprintf("wrote to %s: %s", email.To, email.Subject)
		}
	}
	return "handled it"
}
