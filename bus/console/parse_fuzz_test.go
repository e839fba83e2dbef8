package console_test

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

func FuzzAChangeCountsWhatItRemoves(f *testing.F) {
	for _, seed := range []string{
		`{"client":"mail","all":true}`, `{"client":" mail ","all":true,"q":"SMTP 93","count":1,"upTo":0}`,
		`{"client":"mail","all":true,"cause":"0123456789ab","upTo":-1}`, `{"client":"mail","ids":["019b5a3e-7c00-7a41-9f3b-5d2c8e61b0a7"]}`,
		`{"client":"mail","all":true}{}`, `{"client":"x"}`, `null`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, body string) {
		r := rigWithALetter(t, console.Options{AllowChanges: true})
		response := r.request(http.MethodPost, "/api/discard", body)
		require.Less(t, response.Code, http.StatusInternalServerError, response.Body.String())
		var removed int
		if response.Code == http.StatusOK {
			removed = decode[consoleapi.Changed](r, response).Count
		}
		require.Len(t, r.letters(), 1-removed)
	})
}

func FuzzListsAreAnsweredOrRefused(f *testing.F) {
	for _, seed := range []string{"client=mail", "client=mail&q=smtp+93&after=1", "client=mail&cause=0123456789ab", "client=+&after=-1", "id=1&event=%ff"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		query, _ := url.ParseQuery(text) // it keeps the valid pairs
		r := rigWithALetter(t, console.Options{})
		for _, route := range []string{"dead", "causes", "waiting", "timers", "flow", "tail"} {
			response := r.request(http.MethodGet, "/api/"+route+"?"+query.Encode(), "")
			require.Less(t, response.Code, http.StatusInternalServerError, response.Body.String())
		}
	})
}

func FuzzAnEventIsFoundByItsKey(f *testing.F) {
	for _, seed := range []string{"93", "#93", "a b", `"(x)"`, "İß/Ǆ", "\xff", "?!", " "} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, key string) {
		if len(key) > 60 || len(strings.Fields(key)) == 0 {
			return
		}
		r := emptyRig(t, bus.Store{}, console.Options{})
		keys := publisher(r, bus.NewTopic[int]("a").KeyedBy(func(int) string { return key }))
		require.NoError(t, r.bus.Start(t.Context()))
		require.NoError(t, keys.Publish(t.Context(), 1))
		require.Len(t, get[consoleapi.Traces](r, "events?q="+url.QueryEscape(key)).Events, 1)
	})
}
