package notification

import (
	"net/http"

	"github.com/plugbus/plugbus/internal/shop/web"
)

// Routes adds the module's routes to mux.
func (s *Service) Routes(mux *http.ServeMux) {
	mux.Handle("GET /shops/{shopId}/emails", web.Page("emails", s.Emails, func(e Email) string { return e.ID }))
}
