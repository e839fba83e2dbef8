package notification

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"

	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

// Email is a message in plain text to an order's customer.
type Email struct {
	ID      string `json:"id"`
	ShopID  string `json:"shopId"`
	OrderID string `json:"orderId"`
	Kind    string `json:"kind"` // "confirmation" or "shipping"
	To      string `json:"to"`
	Subject string `json:"subject"`
	Body    string `json:"body"`
}

func confirmationEmail(order commerceevents.OrderPlaced) Email {
	var body strings.Builder
	fmt.Fprintf(&body, "Thank you for your order at %s:\n\n", oneLine(order.ShopID))
	for _, item := range order.Items {
		fmt.Fprintf(&body, "%d x %s\n", item.Quantity, oneLine(item.SKU))
	}
	return Email{
		ShopID: order.ShopID, OrderID: order.OrderID, Kind: "confirmation", To: order.Email,
		Subject: fmt.Sprintf("Order %s is confirmed", oneLine(order.OrderID)),
		Body:    body.String(),
	}
}

func shippingEmail(order shippingevents.OrderShipped, to string) Email {
	return Email{
		ShopID: order.ShopID, OrderID: order.OrderID, Kind: "shipping", To: to,
		Subject: fmt.Sprintf("Order %s has shipped", oneLine(order.OrderID)),
		Body:    fmt.Sprintf("Your order at %s is on its way.\n", oneLine(order.ShopID)),
	}
}

// oneLine spells out control characters, so that a customer's text can neither
// start a line of its own nor carry the NUL that PostgreSQL refuses.
func oneLine(text string) string {
	var line strings.Builder
	for _, r := range text {
		if unicode.IsControl(r) {
			line.WriteString(strings.Trim(strconv.QuoteRune(r), "'"))
		} else {
			line.WriteRune(r)
		}
	}
	return line.String()
}
