package commerce

import (
	"fmt"
	"net/mail"
	"strings"

	"golang.org/x/text/unicode/norm"

	"github.com/plugbus/plugbus/internal/shop/web"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

// With these limits, the largest order fits in an event on every store.
const (
	maxEmail    = 254
	maxItems    = 300
	maxSKU      = 255
	maxQuantity = 1_000_000
)

// Order is what a customer asks for.
type Order struct {
	ShopID string
	Email  string
	Items  []commerceevents.Item

	// IdempotencyKey, unless empty, makes the order safe to send again.
	IdempotencyKey string
}

// checked returns a tidied copy of the order, or an error that names the bad field.
func (o Order) checked() (Order, error) {
	if err := web.CheckName("shopId", o.ShopID); err != nil {
		return o, err
	}
	if err := web.CheckName("Idempotency-Key", o.IdempotencyKey); err != nil && o.IdempotencyKey != "" {
		return o, err
	}
	var err error
	if o.Email, err = checkedEmail(o.Email); err != nil {
		return o, err
	}
	o.Items, err = checkedItems(o.Items)
	return o, err
}

// checkedEmail also takes "Ada <ada@example.com>", and returns the address alone.
func checkedEmail(text string) (string, error) {
	parsed, err := mail.ParseAddress(strings.TrimSpace(text))
	if err == nil {
		// An address that needs its quotes is refused here, and not by the mail server.
		parsed, err = mail.ParseAddress(parsed.Address)
	}
	if err != nil || len(parsed.Address) > maxEmail {
		return "", web.Invalid("email", "must be one address, such as ada@example.com, of up to %d bytes", maxEmail)
	}
	return parsed.Address, web.CheckName("email", parsed.Address)
}

func checkedItems(items []commerceevents.Item) ([]commerceevents.Item, error) {
	if len(items) == 0 || len(items) > maxItems {
		return nil, web.Invalid("items", "must list 1 to %d items", maxItems)
	}
	checked := make([]commerceevents.Item, len(items))
	for i, item := range items {
		item.SKU = norm.NFC.String(strings.TrimSpace(item.SKU))
		if item.SKU == "" || len(item.SKU) > maxSKU {
			return nil, web.Invalid(fmt.Sprintf("items[%d].sku", i), "must be a text of 1 to %d bytes", maxSKU)
		}
		if item.Quantity < 1 || item.Quantity > maxQuantity {
			return nil, invalidQuantity(i)
		}
		checked[i] = item
	}
	return checked, nil
}

func invalidQuantity(item int) error {
	return web.Invalid(fmt.Sprintf("items[%d].quantity", item), "must be a whole number from 1 to %d", maxQuantity)
}
