package console_test

import (
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
)

const discardAll = `{"client":"mail","all":true}`

func rigWithALetter(t *testing.T, options console.Options) *rig {
	r := newRig(t, options)
	r.broken.Store(true)
	r.place(order{ID: "93"})
	return r
}

func TestMountsUnderAnyPrefix(t *testing.T) {
	r := newRig(t, console.Options{})
	mux := http.NewServeMux()
	mux.Handle("/plain/bus/", r.console)
	mux.Handle("/api/", r.console)
	mux.Handle("/assets/", r.console)
	mux.Handle("/stripped/", http.StripPrefix("/stripped", r.console))
	mux.Handle("/slash/", http.StripPrefix("/slash/", r.console))
	mux.Handle("/both", http.StripPrefix("/both", r.console))
	mux.Handle("/both/", http.StripPrefix("/both", r.console))
	server := httptest.NewServer(mux)
	defer server.Close()
	fetch := func(address string) (*url.URL, string) {
		response, err := server.Client().Get(address)
		require.NoError(t, err)
		defer response.Body.Close()
		body, err := io.ReadAll(response.Body)
		require.NoError(t, err)
		require.Equal(t, http.StatusOK, response.StatusCode, address)
		return response.Request.URL, string(body)
	}

	for _, prefix := range []string{"/plain/bus", "/plain/bus/", "/api", "/assets", "/stripped", "/slash", "/both", "/both/"} {
		page, body := fetch(server.URL + prefix)
		assert.Contains(t, body, `src="assets/app.js"`, prefix)
		for link, want := range map[string]string{"assets/app.js": "function refresh", "api/status": `"name":"mail"`} {
			_, body = fetch(page.ResolveReference(&url.URL{Path: link}).String())
			assert.Contains(t, body, want, prefix)
		}
	}
}

func TestReadOnlyByDefault(t *testing.T) {
	r := rigWithALetter(t, console.Options{})
	for route, body := range map[string]string{
		"redrive": discardAll, "discard": discardAll, "retry": discardAll, "give-up": discardAll, "pause": `{"client":"mail"}`, "resume": `{"client":"mail"}`,
	} {
		response := r.request(http.MethodPost, "/api/"+route, body)
		assert.Equal(t, http.StatusForbidden, response.Code)
		assert.Contains(t, response.Body.String(), "AllowChanges")
	}
	assert.Len(t, r.letters(), 1)
}

func TestChangesArePostsFromTheSameOrigin(t *testing.T) {
	r := rigWithALetter(t, console.Options{AllowChanges: true})
	assert.Equal(t, http.StatusMethodNotAllowed, r.request(http.MethodGet, "/api/discard", discardAll).Code)
	assert.Equal(t, http.StatusForbidden, r.request(http.MethodPost, "/api/discard", discardAll, "Sec-Fetch-Site", "cross-site").Code)
	assert.Equal(t, http.StatusForbidden, r.request(http.MethodPost, "/api/discard", discardAll, "Origin", "https://other.example").Code)
	require.Len(t, r.letters(), 1)
	assert.Equal(t, http.StatusOK, r.request(http.MethodPost, "/api/discard", discardAll, "Sec-Fetch-Site", "same-origin").Code)
	assert.Empty(t, r.letters())
}

func TestTokenGuardsThePageAndEveryRoute(t *testing.T) {
	r := rigWithALetter(t, console.Options{AllowChanges: true, Token: "sesame\r\n"})
	for _, header := range []string{"", "Bearer ", "Bearer sesam", "Bearer sesame2", "Basic sesame", "sesame"} {
		for _, target := range []string{"/", "/api/status", "/api/events", "/api/flow", "/api/tail", "/api/dead?client=mail", "/api/waiting?client=mail"} {
			response := r.request(http.MethodGet, target, "", "Authorization", header)
			assert.Equal(t, http.StatusUnauthorized, response.Code, "%s with %q", target, header)
			assert.NotContains(t, response.Body.String(), "mugshop")
		}
		assert.Equal(t, http.StatusUnauthorized, r.request(http.MethodPost, "/api/discard", discardAll, "Authorization", header).Code)
	}
	assert.Contains(t, r.request(http.MethodGet, "/api/dead?client=mail", "", "Authorization", "bearer sesame").Body.String(), "mugshop/93")
}

func TestBlankTokenAdmitsNobody(t *testing.T) {
	r := newRig(t, console.Options{Token: " \n"})
	assert.Equal(t, http.StatusUnauthorized, r.request(http.MethodGet, "/api/status", "", "Authorization", "Bearer ").Code)
}

func TestHiddenPayloadsAndHeadersAreInNoAnswer(t *testing.T) {
	for _, hide := range []bool{false, true} {
		r := newRig(t, console.Options{HidePayloads: hide})
		r.broken.Store(true)
		require.NoError(t, publisher(r, shippedTopic).Publish(t.Context(), order{ID: "93", Note: "secret note"}, bus.WithHeader("user", "secret name")))
		r.flush()
		var all string
		for _, route := range []string{"status", "events", "tail", "dead?client=mail", "flow?id=" + r.letters()[0].Flow} {
			all += r.request(http.MethodGet, "/api/"+route, "").Body.String()
		}
		assert.Equal(t, !hide, strings.Contains(all, "secret note"))
		assert.Equal(t, !hide, strings.Contains(all, "secret name"))
	}
}

func TestPageAllowsOnlyItsOwnScriptsAndNoFraming(t *testing.T) {
	header := newRig(t, console.Options{}).request(http.MethodGet, "/", "").Header()
	for _, rule := range []string{"default-src 'none';", "script-src 'self';", "frame-ancestors 'none'"} {
		assert.Contains(t, header.Get("Content-Security-Policy"), rule)
	}
	assert.Equal(t, "nosniff", header.Get("X-Content-Type-Options"))
}

func TestBadRequestsNameTheCauseAndChangeNothing(t *testing.T) {
	r := rigWithALetter(t, console.Options{AllowChanges: true})
	id := r.letters()[0].ID
	for _, c := range []struct {
		route, body string
		status      int
		want        string
	}{
		{"nothing", "", 404, "no route"},
		{"dead", "", 400, "client=NAME"},
		{"dead?client=mial", "", 404, `did you mean \"mail\"`},
		{"dead?client=mail&after=x", "", 400, "not a position"},
		{"dead?client=mail&id=93", "", 400, "not an event ID"},
		{"waiting", "", 400, "api/waiting?client=NAME"},
		{"waiting?client=mial", "", 404, "did you mean"},
		{"waiting?client=mail&after=-1", "", 400, "not a position"},
		{"retry", `{"client":"mail"}`, 400, "say which waiting events"},
		{"give-up", `{"client":"mail","ids":["93"]}`, 400, "not an event ID"},
		{"give-up", `{"client":"mial","all":true}`, 404, "did you mean"},
		{"flow?id=93", "", 400, "not an event ID"},
		{"tail?after=yesterday", "", 400, "not a cursor"},
		{"events?q=" + strings.Repeat("a", 3000), "", 400, "at most"},
		{"discard", `{"client":"mail"}`, 400, "say which"},
		{"discard", `{"client":"mail","ids":[]}`, 400, "say which"},
		{"discard", `{"client":"mail","all":true,"ids":["` + id + `"]}`, 400, "say which"},
		{"discard", `{"client":"mail","ids":["` + id + `","93"]}`, 400, "not an event ID"},
		{"discard", `{"client":"mail","all":true,"id":"93"}`, 400, "unknown field"},
		{"discard", discardAll + discardAll, 400, "one change"},
		{"discard", `{"all":true}`, 400, "names no client"},
		{"discard", `client=mail`, 400, "must be JSON"},
		{"discard", `{"client":"` + strings.Repeat("a", 2<<20), 413, "1 MiB"},
		{"pause", discardAll, 400, "whole client"},
		{"pause", `{"client":"mial"}`, 404, "did you mean"},
	} {
		method := http.MethodGet
		if c.body != "" {
			method = http.MethodPost
		}
		response := r.request(method, "/api/"+c.route, c.body)
		assert.Equal(t, c.status, response.Code, "%.40s %.80s", c.route, c.body)
		assert.Contains(t, response.Body.String(), c.want)
	}
	assert.Len(t, r.letters(), 1)
}
