// Package web is what the shop's modules share of HTTP: how they bring routes,
// read requests and report errors.
package web

import (
	"net/http"

	"go.uber.org/fx"
)

// Routes adds a service's routes to the value group "routes", which the app
// mounts. Its argument is a method, written as (*Service).Routes.
func Routes[S any](mount func(S, *http.ServeMux)) fx.Option {
	return fx.Provide(fx.Annotate(
		func(service S) func(*http.ServeMux) {
			return func(mux *http.ServeMux) { mount(service, mux) }
		},
		fx.ResultTags(`group:"routes"`),
	))
}
