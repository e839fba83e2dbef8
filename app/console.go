package app

import (
	"crypto/subtle"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
)

// consoleSite is the operator's address, with the console and /metrics.
type consoleSite struct {
	listener net.Listener
	token    string
	host     string // as the operator wrote it
	loopback bool
}

func listenForConsole(address, token string) (*consoleSite, error) {
	const what = "the console"
	host, resolved, err := resolve(what, address)
	if err != nil {
		return nil, err
	}
	site := &consoleSite{token: strings.TrimSpace(token), host: host, loopback: resolved.IP.IsLoopback()}
	if !site.loopback && site.token == "" {
		return nil, fmt.Errorf("the console at %s would be open to other machines; give it a token with --console-token or PLUGBUS_TOKEN, or keep it on loopback, at 127.0.0.1:%d", address, resolved.Port)
	}
	site.listener, err = listen(what, resolved)
	return site, err
}

func (s *consoleSite) handler(b *bus.Bus, metrics http.Handler) http.Handler {
	mux := http.NewServeMux()
	mux.Handle("/", console.New(b, console.Options{AllowChanges: true, Token: s.token}))
	mux.HandleFunc("GET /metrics", func(w http.ResponseWriter, r *http.Request) {
		if !s.authorized(r) {
			w.Header().Set("WWW-Authenticate", "Bearer")
			http.Error(w, "send the console's token as Authorization: Bearer TOKEN", http.StatusUnauthorized)
			return
		}
		metrics.ServeHTTP(w, r)
	})
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if s.loopback && !s.isOwnName(r.Host) {
			http.Error(w, "the console does not answer to this Host; use localhost or 127.0.0.1", http.StatusForbidden)
			return
		}
		mux.ServeHTTP(w, r)
	})
}

func (s *consoleSite) authorized(r *http.Request) bool {
	scheme, token, _ := strings.Cut(r.Header.Get("Authorization"), " ")
	return s.token == "" ||
		strings.EqualFold(scheme, "Bearer") && subtle.ConstantTimeCompare([]byte(strings.TrimSpace(token)), []byte(s.token)) == 1
}

// isOwnName keeps out web pages that point a host name of theirs at loopback.
func (s *consoleSite) isOwnName(hostHeader string) bool {
	host := (&url.URL{Host: hostHeader}).Hostname()
	return strings.EqualFold(host, "localhost") || strings.EqualFold(host, s.host) || net.ParseIP(host).IsLoopback()
}
