package commerce

import (
	"context"
	"math"
	"net/http"

	"github.com/plugbus/plugbus/internal/shop/bulk"
	"github.com/plugbus/plugbus/internal/shop/web"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
)

// Routes adds the module's routes to mux.
func (s *Service) Routes(mux *http.ServeMux) {
	mux.Handle("POST /shops/{shopId}/orders", web.JSON(http.StatusCreated, s.postOrder))
}

type orderRequest struct {
	Email string `json:"email"`
	Items []struct {
		SKU      string  `json:"sku"`
		Quantity float64 `json:"quantity"` // some clients write 2 as 2.0
	} `json:"items"`
}

type receipt struct {
	ShopID  string `json:"shopId"`
	OrderID string `json:"orderId"`
}

func (s *Service) postOrder(r *http.Request) (receipt, error) {
	request, err := web.ReadJSON[orderRequest](r)
	if err != nil {
		return receipt{}, err
	}
	order := Order{
		ShopID:         r.PathValue("shopId"),
		Email:          request.Email,
		IdempotencyKey: r.Header.Get("Idempotency-Key"),
	}
	for i, item := range request.Items {
		if item.Quantity != math.Trunc(item.Quantity) || math.Abs(item.Quantity) > maxQuantity {
			return receipt{}, invalidQuantity(i)
		}
		order.Items = append(order.Items, commerceevents.Item{SKU: item.SKU, Quantity: int(item.Quantity)})
	}
	orderID, err := s.place(r.Context(), order, func(ctx context.Context, work bulk.Work) error {
		return s.requests.Transact(ctx, order.ShopID, work)
	})
	return receipt{ShopID: order.ShopID, OrderID: orderID}, err
}
