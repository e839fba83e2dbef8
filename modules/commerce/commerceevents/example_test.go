package commerceevents_test

import (
	"encoding/json"
	"fmt"
	"log"

	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

// Durable stores keep the payload as this JSON.
func ExampleOrderPlaced() {
	payload, err := json.Marshal(commerceevents.OrderPlaced{
		ShopID: "mugshop", OrderID: "93", Email: "ada@example.com",
		Items: []commerceevents.Item{{SKU: "mug", Quantity: 2}},
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(commerceevents.OrderPlacedTopic.Name(), string(payload))
	// Output: order-placed {"shopId":"mugshop","orderId":"93","email":"ada@example.com","items":[{"sku":"mug","quantity":2}]}
}
