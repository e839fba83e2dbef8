package analytics

import (
	"net/http"

	"github.com/plugbus/plugbus/internal/shop/web"
)

// Routes adds the module's routes to mux.
func (s *Service) Routes(mux *http.ServeMux) {
	mux.Handle("GET /shops/{shopId}/stats", web.JSON(http.StatusOK, s.getStats))
}

func (s *Service) getStats(r *http.Request) (Stats, error) {
	shopID, err := web.ShopID(r)
	if err != nil {
		return Stats{}, err
	}
	return s.Stats(r.Context(), shopID)
}
