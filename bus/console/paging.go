package console

import (
	"cmp"
	"net/http"
	"net/url"
	"strconv"
	"strings"
)

// maxPageEvents is the most dead letters, waiting events or timers in one answer.
const maxPageEvents = 100

// parsePaging reads whose events a route is to list, and from which position.
func parsePaging(query url.Values, what, route string) (client string, after int64, err error) {
	client = strings.TrimSpace(query.Get("client"))
	if client == "" {
		return "", 0, refuse(http.StatusBadRequest, "say whose %s, as in api/%s?client=NAME", what, route)
	}
	after, err = strconv.ParseInt(cmp.Or(query.Get("after"), "0"), 10, 64)
	if err != nil || after < 0 {
		return "", 0, refuse(http.StatusBadRequest, `%.80q is not a position; give "after" the "next" of the page before`, query.Get("after"))
	}
	return client, after, nil
}
