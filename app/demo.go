package app

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"time"

	"github.com/schollz/progressbar/v3"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/modules/analytics"
	"github.com/plugbus/plugbus/modules/commerce"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/notification"
	"github.com/plugbus/plugbus/modules/shipping"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

const (
	demoShop      = "mugshop"
	maxDemoOrders = 1_000_000
	maxToldOrders = 20
)

// DemoOptions says how many orders [Demo] places, and where it reports.
type DemoOptions struct {
	Orders int
	// Out gets what each module did, for up to 20 orders, and then the totals.
	Out io.Writer
	// Progress, unless nil, gets a progress bar for more orders than that.
	Progress io.Writer
}

// demo is the running shop, as far as the demo needs it.
type demo struct {
	fx.In

	Bus          *bus.Bus
	Commerce     *commerce.Service
	Shipping     *shipping.Service
	Notification *notification.Service
	Analytics    *analytics.Service
}

// outcome is what the modules' tables hold for one order.
type outcome struct {
	orderID string
	parcels []shipping.Parcel
	emails  []notification.Email
}

// Demo places orders, waits for the modules, and reports what they did with them.
// It fails if an order is left without its parcel or an email.
func Demo(ctx context.Context, config Config, options DemoOptions) error {
	if options.Orders < 0 || options.Orders > maxDemoOrders {
		return fmt.Errorf("the demo places 0 to %d orders, not %d", maxDemoOrders, options.Orders)
	}
	telemetry, err := startTelemetry(ctx, config.log(), false)
	if err != nil {
		return err
	}
	defer telemetry.stop(ctx, config.log())
	watch := telemetry.middleware
	var told story
	switch {
	case options.Orders <= maxToldOrders:
		watch = append(watch, told.middleware())
	case options.Progress != nil:
		watch = append(watch, progressBar(options.Progress, options.Orders))
	}

	var d demo
	return config.run(ctx, watch, fx.Populate(&d), func() error {
		if err := d.checkNonePaused(ctx); err != nil {
			return err
		}
		orders, err := d.placeOrders(ctx, options.Orders)
		if ctx.Err() != nil {
			return errors.New("the demo was interrupted")
		}
		if err != nil {
			return err
		}
		if options.Orders <= maxToldOrders {
			if err := told.write(options.Out, orders); err != nil {
				return err
			}
		}
		return d.writeTotals(ctx, options.Out, orders)
	})
}

// checkNonePaused finds a pause that a durable store has kept, for which the demo would wait for ever.
func (d demo) checkNonePaused(ctx context.Context) error {
	all, err := d.Bus.Stats(ctx)
	for _, stats := range all {
		if stats.Paused {
			return fmt.Errorf("%s is paused in this store; resume it in the console of `shop serve`, or use another --db", stats.Client)
		}
	}
	return err
}

func (d demo) placeOrders(ctx context.Context, count int) ([]*outcome, error) {
	// An ID begins with its millisecond, so this run's parcels and emails sort after start.
	start := bus.NewID()
	clear(start[6:])
	orders := make([]*outcome, count)
	byID := make(map[string]*outcome, count)
	customers := []string{"ada", "grace", "linus"}
	for i := range orders {
		id, err := d.Commerce.PlaceOrder(ctx, commerce.Order{
			ShopID: demoShop,
			Email:  customers[i%len(customers)] + "@example.com",
			Items:  []commerceevents.Item{{SKU: "mug", Quantity: 1 + i%4}},
		})
		if err != nil {
			return nil, err
		}
		orders[i] = &outcome{orderID: id}
		byID[id] = orders[i]
	}
	if err := d.Bus.Flush(ctx); err != nil {
		return nil, err
	}

	parcels, err := d.Shipping.Parcels(ctx, demoShop, start, math.MaxInt32)
	if err != nil {
		return nil, err
	}
	for _, parcel := range parcels {
		if order := byID[parcel.OrderID]; order != nil {
			order.parcels = append(order.parcels, parcel)
		}
	}
	emails, err := d.Notification.Emails(ctx, demoShop, start, math.MaxInt32)
	for _, email := range emails {
		if order := byID[email.OrderID]; order != nil {
			order.emails = append(order.emails, email)
		}
	}
	return orders, err
}

func (d demo) writeTotals(ctx context.Context, out io.Writer, orders []*outcome) error {
	stats, err := d.Analytics.Stats(ctx, demoShop)
	if err != nil {
		return err
	}
	placed, shipped, emails := len(orders), 0, 0
	for _, order := range orders {
		shipped += len(order.parcels)
		emails += len(order.emails)
	}
	_, err = fmt.Fprintf(out, "analytics has counted %d placed and %d shipped for %s in all\nplaced %d, shipped %d, emails %d\n",
		stats.Placed, stats.Shipped, demoShop, placed, shipped, emails)
	if err == nil && (shipped < placed || emails < 2*placed) {
		return fmt.Errorf("%d parcels and %d emails are missing; the log has each failure", placed-shipped, 2*placed-emails)
	}
	return err
}

// progressBar counts an order when its last email has been tried.
func progressBar(w io.Writer, orders int) bus.Middleware {
	bar := progressbar.NewOptions(orders, progressbar.OptionSetWriter(w), progressbar.OptionSetDescription("orders"),
		progressbar.OptionShowCount(), progressbar.OptionClearOnFinish(), progressbar.OptionThrottle(100*time.Millisecond))
	return bus.Middleware{Handle: func(module string, next bus.Handler) bus.Handler {
		return func(ctx context.Context, e bus.Event[any]) error {
			err := next(ctx, e)
			if module == notification.Manifest.Name() && e.Topic == shippingevents.OrderShippedTopic.Name() && e.Attempt == 1 {
				_ = bar.Add(1) // a bar that cannot be drawn is no reason to fail
			}
			return err
		}
	}}
}
