package shipping

import (
	"net/http"

	"github.com/plugbus/plugbus/internal/shop/web"
)

// Routes adds the module's routes to mux.
func (s *Service) Routes(mux *http.ServeMux) {
	mux.Handle("GET /shops/{shopId}/parcels", web.Page("parcels", s.Parcels, func(p Parcel) string { return p.ID }))
}
