package console

import (
	"cmp"
	"embed"
	"net/http"
	"path"
	"strings"
)

//go:embed index.html
var page string

//go:embed assets third_party
var files embed.FS

// servePage serves the page even without the token, under status 401: it holds
// no data, and it is what asks for the token.
func (c *console) servePage(w http.ResponseWriter, r *http.Request) {
	// The page's links are relative, so its address must end in a slash. Only
	// RequestURI still has that address after StripPrefix, and only a relative
	// Location survives a proxy that strips a prefix of its own.
	if address, _, _ := strings.Cut(cmp.Or(r.RequestURI, r.URL.EscapedPath()), "?"); !strings.HasSuffix(address, "/") {
		w.Header().Set("Location", "./"+path.Base(address)+"/")
		w.WriteHeader(http.StatusFound)
		return
	}
	w.Header().Set("Content-Type", "text/html; charset=utf-8")
	if !c.authorized(r) {
		w.Header().Set("WWW-Authenticate", "Bearer")
		w.WriteHeader(http.StatusUnauthorized)
	}
	_, _ = w.Write([]byte(page))
}
