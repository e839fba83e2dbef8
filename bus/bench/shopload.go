package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"
)

// customers is how many HTTP clients place orders at once.
const customers = 16

// shopAPI is one shop of a running process. It uses only routes that the released shop has too.
type shopAPI struct {
	client *http.Client
	url    string
}

// orderRate returns orders a second, from the first request until the last order is counted as shipped and has both its emails.
func orderRate(ctx context.Context, url string, span time.Duration) (float64, error) {
	api := shopAPI{&http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: customers}}, url}
	defer api.client.CloseIdleConnections()
	began := time.Now()
	orders, err := api.placeOrders(ctx, span)
	if err != nil {
		return 0, err
	}
	if err := api.awaitEmails(ctx, 2*len(orders)); err != nil {
		return 0, fmt.Errorf("waiting for the emails of %d orders: %w", len(orders), err)
	}
	if err := api.awaitStats(ctx, len(orders)); err != nil {
		return 0, fmt.Errorf("waiting until %d orders are counted: %w", len(orders), err)
	}
	rate := float64(len(orders)) / time.Since(began).Seconds()

	parcels, parcelsErr := api.list(ctx, "parcels", "")
	emails, emailsErr := api.list(ctx, "emails", "")
	if err := errors.Join(parcelsErr, emailsErr); err != nil {
		return 0, err
	}
	return rate, checkOrders(orders, parcels, emails)
}

// placeOrders keeps the customers busy for that long, and returns the IDs of their orders.
func (api shopAPI) placeOrders(ctx context.Context, span time.Duration) ([]string, error) {
	const order = `{"email":"a@example.com","items":[{"sku":"mug","quantity":2}]}`
	var ordering sync.WaitGroup
	placed := make([][]string, customers)
	failures := make([]error, customers)
	began := time.Now()
	for i := range customers {
		ordering.Go(func() {
			for more := true; more; more = time.Since(began) < span {
				var receipt struct{ OrderID string }
				failures[i] = api.call(ctx, http.MethodPost, "/orders", order, &receipt)
				if failures[i] != nil {
					return
				}
				placed[i] = append(placed[i], receipt.OrderID)
			}
		})
	}
	ordering.Wait()
	return slices.Concat(placed...), errors.Join(failures...)
}

// awaitEmails reads only the new end of the list, because reading all of it each time would slow the shop.
func (api shopAPI) awaitEmails(ctx context.Context, want int) error {
	const stalled = 250 * time.Millisecond
	seen, after, advanced := 0, "", time.Now()
	for {
		emails, err := api.list(ctx, "emails", after)
		if err != nil {
			return err
		}
		seen += len(emails)
		switch {
		case seen >= want:
			return nil
		case len(emails) > 0:
			after, advanced = emails[len(emails)-1].ID, time.Now()
		case time.Since(advanced) > stalled:
			// An email that was committed after one with a higher ID has been passed over.
			seen, after = 0, ""
		}
		time.Sleep(polling)
	}
}

func (api shopAPI) awaitStats(ctx context.Context, want int) error {
	for ; ; time.Sleep(polling) {
		var counted struct{ Placed, Shipped int }
		err := api.call(ctx, http.MethodGet, "/stats", "", &counted)
		switch {
		case err != nil:
			return err
		case counted.Placed > want || counted.Shipped > want:
			return fmt.Errorf("the shop counts %+v", counted)
		case counted.Placed == want && counted.Shipped == want:
			return nil
		}
	}
}

// record is a parcel or an email. Only an email has a kind.
type record struct{ ID, OrderID, Kind string }

// list returns all the parcels or emails after the one with that ID.
func (api shopAPI) list(ctx context.Context, name, after string) ([]record, error) {
	var all []record
	for {
		var page struct {
			Parcels, Emails []record
			Next            string
		}
		if err := api.call(ctx, http.MethodGet, "/"+name+"?limit=1000&after="+after, "", &page); err != nil {
			return nil, err
		}
		all = slices.Concat(all, page.Parcels, page.Emails)
		if page.Next == "" {
			return all, nil
		}
		after = page.Next
	}
}

// checkOrders requires a parcel and one email of each kind for every order, and nothing else.
func checkOrders(orders []string, parcels, emails []record) error {
	type thing struct{ order, name string }
	found := map[thing]int{}
	for _, parcel := range parcels {
		found[thing{parcel.OrderID, "parcels"}]++
	}
	for _, email := range emails {
		found[thing{email.OrderID, email.Kind + " emails"}]++
	}
	for _, order := range orders {
		for _, name := range []string{"parcels", "confirmation emails", "shipping emails"} {
			if n := found[thing{order, name}]; n != 1 {
				return fmt.Errorf("order %s has %d %s, and should have 1", order, n, name)
			}
		}
	}
	if len(parcels) != len(orders) || len(emails) != 2*len(orders) {
		return fmt.Errorf("%d orders have %d parcels and %d emails", len(orders), len(parcels), len(emails))
	}
	return nil
}

// call decodes the JSON of the response into result.
func (api shopAPI) call(ctx context.Context, method, path, body string, result any) error {
	question, err := http.NewRequestWithContext(ctx, method, api.url+path, strings.NewReader(body))
	if err != nil {
		return err
	}
	question.Header.Set("Content-Type", "application/json")
	response, err := api.client.Do(question)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err != nil {
		return err
	}
	if response.StatusCode >= http.StatusBadRequest {
		return fmt.Errorf("%s %s: %s %s", method, question.URL, response.Status, answer)
	}
	return json.Unmarshal(answer, result)
}
