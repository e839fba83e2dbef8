package topology_test

import (
	"context"
	"log"
	"os"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/topology"
)

type OrderPlaced struct {
	OrderID string `json:"orderId"`
}

type Shipping struct{}

func (*Shipping) onOrderPlaced(context.Context, bus.Event[OrderPlaced]) error { return nil }

func ExampleWrite() {
	orderPlaced := bus.NewTopic[OrderPlaced]("order-placed")
	commerce := bus.NewManifest("commerce", bus.Publishes(orderPlaced))
	shipping := bus.NewManifest("shipping", bus.Subscribes(orderPlaced, (*Shipping).onOrderPlaced))

	if err := topology.Write(os.Stdout, "mermaid", []*bus.Manifest{commerce, shipping}); err != nil {
		log.Fatal(err)
	}
	// Output:
	// flowchart LR
	//     m0["commerce"]
	//     m1["shipping"]
	//     t0(["order-placed"])
	//     m0 --> t0
	//     t0 --> m1
}
