package web

import (
	"cmp"
	"context"
	"net/http"
	"strconv"
	"strings"

	"github.com/plugbus/plugbus/bus"
)

const maxLimit = 1000

// Page returns a handler for one page of a shop's list, chosen by the parameters
// after and limit. It answers with the rows under name and, unless they are the
// last, with the value for the next page's after under "next".
func Page[T any](name string, list func(ctx context.Context, shopID string, after bus.ID, limit int) ([]T, error), id func(T) string) http.HandlerFunc {
	return JSON(http.StatusOK, func(r *http.Request) (map[string]any, error) {
		shopID, err := ShopID(r)
		if err != nil {
			return nil, err
		}
		query := r.URL.Query()
		limit, err := strconv.Atoi(cmp.Or(strings.TrimSpace(query.Get("limit")), "100"))
		if err != nil || limit < 1 || limit > maxLimit {
			return nil, Invalid("limit", "must be a whole number from 1 to %d", maxLimit)
		}
		after, err := bus.ParseID(cmp.Or(query.Get("after"), bus.ID{}.String()))
		if err != nil {
			return nil, Invalid("after", `must be the "next" of an earlier page`)
		}
		rows, err := list(r.Context(), shopID, after, limit+1)
		if len(rows) > limit {
			return map[string]any{name: rows[:limit], "next": id(rows[limit-1])}, err
		}
		return map[string]any{name: rows}, err
	})
}
