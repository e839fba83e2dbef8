package shippingevents_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

// Durable stores keep the payload as this JSON.
func ExampleOrderShipped() {
	payload, err := json.Marshal(shippingevents.OrderShipped{ShopID: "mugshop", OrderID: "93"})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(shippingevents.OrderShippedTopic.Name(), string(payload))
	// Output: order-shipped {"shopId":"mugshop","orderId":"93"}
}
