package app_test

import (
	"context"
	"fmt"
	"net/http"
	"strings"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/fx"
	"golang.org/x/text/encoding/unicode"

	"github.com/plugbus/plugbus/app"
	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/notification"
	"github.com/plugbus/plugbus/modules/shipping"
)

var firstOrder = answer{http.StatusCreated, `{"shopId":"mugshop","orderId":"1"}`}

func TestOrderIsShippedCountedAndMailedAsText(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db string) {
		mail := testenv.SMTP(t)
		s := serve(t, app.Config{DB: db, SMTP: mail.Addr}, app.ServeOptions{})
		const sku = `<b>müg</b>'); --\r\n\u0000`

		require.Equal(t, firstOrder, s.order(strings.Replace(twoMugs, "mug", sku, 1)))
		s.flush()

		require.Equal(t, answer{http.StatusOK, `{"placed":1,"shipped":1}`}, s.get("/shops/mugshop/stats"))
		require.Equal(t, answer{http.StatusOK, `{"placed":0,"shipped":0}`}, s.get("/shops/hatshop/stats"))
		require.Equal(t, answer{http.StatusOK, `{"parcels":[]}`}, s.get("/shops/hatshop/parcels"))
		recorded := decode[struct{ Emails []notification.Email }](t, http.StatusOK, s.get("/shops/mugshop/emails")).Emails
		require.Len(t, recorded, 2)
		require.Contains(t, recorded[0].Body, `2 x <b>müg</b>'); --\r\n\x00`)
		require.Len(t, mail.Emails(), 2)
		for i, sent := range mail.Emails() {
			require.Equal(t, []string{"ada@example.com"}, sent.To)
			require.Equal(t, recorded[i].Subject, sent.Subject)
			require.Equal(t, strings.TrimSpace(recorded[i].Body), strings.TrimSpace(sent.Body))
		}
	})
}

func TestPagesListEachParcelOnce(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db string) {
		s := serve(t, app.Config{DB: db}, app.ServeOptions{})
		var placed, listed []string
		for range 12 {
			placed = append(placed, decode[struct{ OrderID string }](t, http.StatusCreated, s.order(twoMugs)).OrderID)
		}
		s.flush()

		type parcelPage struct {
			Parcels []shipping.Parcel
			Next    string
		}
		var page parcelPage
		for range 3 {
			page = decode[parcelPage](t, http.StatusOK, s.get("/shops/mugshop/parcels?limit=4&after="+page.Next))
			for _, parcel := range page.Parcels {
				listed = append(listed, parcel.OrderID)
			}
		}

		require.ElementsMatch(t, placed, listed)
		require.Empty(t, page.Next)
	})
}

func TestRepeatsOfAnIdempotencyKeyGetTheSameOrder(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db string) {
		s := serve(t, app.Config{DB: db}, app.ServeOptions{})

		var repeats sync.WaitGroup
		for range 24 {
			repeats.Go(func() { assert.Equal(t, firstOrder, s.order(twoMugs, "Idempotency-Key", "k")) })
		}
		repeats.Wait()

		other := s.order(strings.Replace(twoMugs, "2", "3", 1), "Idempotency-Key", "k")
		require.Contains(t, decode[refusal](t, http.StatusUnprocessableEntity, other).Error, "Idempotency-Key was used for order 1")
		require.Contains(t, s.order(twoMugs, "Idempotency-Key", "other").body, `"orderId":"2"`)
		otherShop := s.call(http.MethodPost, s.api+"/shops/hatshop/orders", twoMugs, "Idempotency-Key", "k")
		require.Equal(t, answer{http.StatusCreated, `{"shopId":"hatshop","orderId":"1"}`}, otherShop)
		s.flush()
		require.Equal(t, `{"placed":2,"shipped":2}`, s.get("/shops/mugshop/stats").body)
	})
}

func TestOrderAsOtherClientsWriteItIsTheSameOrder(t *testing.T) {
	t.Parallel()
	s := serve(t, app.Config{}, app.ServeOptions{})
	plain := strings.Replace(twoMugs, "mug", "müg", 1)
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(plain)
	require.NoError(t, err)

	for _, body := range []string{
		plain,
		"\ufeff" + plain + "\r\n",
		utf16,
		`{"Email":" Ada <ada@example.com> ","Items":[{"SKU":" mu\u0308g ","Quantity":2.0}],"note":null}`,
	} {
		require.Equal(t, firstOrder, s.order(body, "Idempotency-Key", "k"), body)
	}
}

func TestBadRequestNamesTheFieldAndStoresNothing(t *testing.T) {
	t.Parallel()
	s := serve(t, app.Config{}, app.ServeOptions{})
	with := func(old, replacement string) answer { return s.order(strings.Replace(twoMugs, old, replacement, 1)) }

	for field, answers := range map[string][]answer{
		"body":  {s.order(""), s.order("{"), s.order("[]"), s.order(twoMugs + twoMugs), with("mug", "m\xfcg")},
		"email": {s.order("{}"), with("ada@", ""), with(`"ada@example.com"`, "7"), with(".com", `.com\r\nBcc: eve@example.com`), with(".com", ".com, eve@example.com"), with("ada", `\"a da\"`), with("ada", strings.Repeat("a", 250))},
		"items": {s.order(`{"email":"ada@example.com"}`), s.order(`{"email":"ada@example.com","items":[]}`), with("[", "["+strings.Repeat("{},", 300))},

		"items[0].sku":      {with("mug", " "), with("mug", strings.Repeat("m", 256))},
		"items[0].quantity": {with("2", "0"), with("2", "-1"), with("2", "1.5"), with("2", "1e30"), with("2", "null")},
		"items.quantity":    {with("2", `"2"`)},
		"Idempotency-Key":   {s.order(twoMugs, "Idempotency-Key", strings.Repeat("k", 256))},
		"shopId":            {s.call(http.MethodPost, s.api+"/shops/a%00/orders", twoMugs), s.get("/shops/a%ff/stats"), s.get("/shops/a%0A/emails")},
		"limit":             {s.get("/shops/a/parcels?limit=0"), s.get("/shops/a/parcels?limit=1001"), s.get("/shops/a/parcels?limit=x")},
		"after":             {s.get("/shops/a/emails?after=7")},
	} {
		for i, a := range answers {
			got := decode[refusal](t, http.StatusBadRequest, a)
			assert.Equal(t, field, got.Field, "case %d", i)
			assert.Contains(t, got.Error, field)
		}
	}
	require.Zero(t, s.savedOrders())
}

func TestBodyMayHaveOneMiBAndNoMore(t *testing.T) {
	t.Parallel()
	s := serve(t, app.Config{}, app.ServeOptions{})
	largest := twoMugs + strings.Repeat(" ", 1<<20-len(twoMugs))

	require.Contains(t, decode[refusal](t, http.StatusRequestEntityTooLarge, s.order(largest+" ")).Error, "1 MiB")
	require.Equal(t, firstOrder, s.order(largest))
}

type stuck chan struct{}

func (s stuck) wait(context.Context, bus.Event[commerceevents.OrderPlaced]) error {
	<-s
	return nil
}

func TestFullBusRefusesOrdersAndStoresNothing(t *testing.T) {
	t.Parallel()
	release := make(stuck)
	defer close(release)
	slow := busfx.NewModule(bus.NewManifest("slow",
		bus.Subscribes(commerceevents.OrderPlacedTopic, stuck.wait),
		bus.Configure(bus.ClientOptions{MaxBacklog: 1}),
	), fx.Supply(release))
	s := serve(t, app.Config{Modules: []busfx.Module{slow}}, app.ServeOptions{})
	require.Equal(t, firstOrder, s.order(twoMugs, "Idempotency-Key", "k"))

	require.Contains(t, decode[refusal](t, http.StatusServiceUnavailable, s.order(twoMugs)).Error, `"slow"`)

	require.Equal(t, 1, s.savedOrders())
	require.Equal(t, firstOrder, s.order(twoMugs, "Idempotency-Key", "k"), "a repeat needs no room")
}

func TestStoppedBusRefusesOrdersAndStoresNothing(t *testing.T) {
	onEachDatabase(t, func(t *testing.T, db string) {
		s := serve(t, app.Config{DB: db}, app.ServeOptions{})
		require.NoError(t, s.bus.Stop(t.Context()))

		require.Contains(t, decode[refusal](t, http.StatusServiceUnavailable, s.order(twoMugs)).Error, bus.ErrStopped.Error())

		require.Zero(t, s.savedOrders())
	})
}

func TestDatabaseErrorGoesToTheLogAndNotToTheClient(t *testing.T) {
	t.Parallel()
	s := serve(t, app.Config{}, app.ServeOptions{})
	_, err := s.db.Exec("DROP TABLE commerce_orders")
	require.NoError(t, err)

	got := decode[refusal](t, http.StatusServiceUnavailable, s.order(twoMugs))

	require.Contains(t, got.Error, "database")
	require.NotContains(t, got.Error, "commerce_orders")
	require.Equal(t, 1, s.log.FilterMessageSnippet("commerce_orders").Len())
}

func TestFailedEmailsBecomeDeadLettersThatARedriveSends(t *testing.T) {
	t.Parallel()
	mail := testenv.SMTP(t)
	s := serve(t, app.Config{SMTP: mail.Addr}, app.ServeOptions{})
	attempts := func() (all []string) {
		s.flush()
		letters, err := s.bus.DeadLetters(t.Context(), "notification", bus.Page{})
		require.NoError(t, err)
		for _, letter := range letters {
			all = append(all, fmt.Sprintf("%s %d", letter.Key, letter.Attempts))
		}
		return all
	}

	mail.Stop()
	s.order(twoMugs)
	require.Equal(t, []string{"mugshop/1 5", "mugshop/1 5"}, attempts())

	mail.Start()
	_, err := s.bus.RedriveAll(t.Context(), "notification")
	require.NoError(t, err)
	s.order(strings.Replace(twoMugs, "ada", "nobody", 1))
	require.Equal(t, []string{"mugshop/2 1", "mugshop/2 1"}, attempts(), "a refusal for good is not retried")
	require.Len(t, mail.Emails(), 2)
}
