package main

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestEveryOrderNeedsItsParcelAndBothEmails(t *testing.T) {
	orders := []string{"a"}
	parcel := record{OrderID: "a"}
	confirmation, shipping := record{OrderID: "a", Kind: "confirmation"}, record{OrderID: "a", Kind: "shipping"}

	require.NoError(t, checkOrders(orders, []record{parcel}, []record{confirmation, shipping}))
	require.ErrorContains(t, checkOrders(orders, nil, []record{confirmation, shipping}), "0 parcels")
	require.ErrorContains(t, checkOrders(orders, []record{parcel}, []record{confirmation}), "0 shipping emails")
	require.ErrorContains(t, checkOrders(orders, []record{parcel}, []record{confirmation, confirmation}), "2 confirmation emails")
	require.ErrorContains(t, checkOrders(orders, []record{parcel, {OrderID: "b"}}, []record{confirmation, shipping}), "2 parcels")
}

func TestTheWaitForEmailsFindsOneThatWasCommittedOutOfOrder(t *testing.T) {
	var requests atomic.Int64
	var servedLateOne atomic.Bool
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		emails := []record{{ID: "1"}, {ID: "2"}}
		if requests.Add(1) == 1 {
			emails = emails[1:]
		}
		emails = slices.DeleteFunc(emails, func(e record) bool { return e.ID <= r.FormValue("after") })
		servedLateOne.Store(len(emails) == 2)
		_ = json.NewEncoder(w).Encode(map[string]any{"emails": emails})
	}))
	defer server.Close()

	require.NoError(t, shopAPI{server.Client(), server.URL}.awaitEmails(t.Context(), 2))
	require.True(t, servedLateOne.Load())
}
