package notification_test

import (
	"testing"

	"github.com/stretchr/testify/require"
	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
	"github.com/plugbus/plugbus/bus/bustest"
	"github.com/plugbus/plugbus/internal/testenv/smtptest"
	"github.com/plugbus/plugbus/internal/testenv/sqlitetest"
	"github.com/plugbus/plugbus/modules/commerce/commerceevents"
	"github.com/plugbus/plugbus/modules/notification"
	"github.com/plugbus/plugbus/modules/shipping/shippingevents"
)

var (
	placed = commerceevents.OrderPlaced{
		ShopID: "mugshop", OrderID: "93", Email: "ada@example.com",
		Items: []commerceevents.Item{{SKU: "mug", Quantity: 2}},
	}
	shipped = shippingevents.OrderShipped{ShopID: "mugshop", OrderID: "93"}
)

func startWithSMTP(t *testing.T, options smtptest.Options) (*bustest.Fake, *smtptest.Server) {
	server := smtptest.Start(t, options)
	mailer, err := notification.NewMailer(server.Addr)
	require.NoError(t, err)
	return bustest.Start(t, busfx.Register(notification.Module), fx.Supply(sqlitetest.Open(t), mailer)), server
}

func inbox(server *smtptest.Server) (lines []string) {
	for _, email := range server.Emails() {
		lines = append(lines, email.To[0]+": "+email.Subject)
	}
	return lines
}

func TestWithoutAMailerEmailsAreRecorded(t *testing.T) {
	var service *notification.Service
	fake := bustest.Start(t, busfx.Register(notification.Module), fx.Supply(sqlitetest.Open(t)), fx.Populate(&service))

	require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, placed))

	emails, err := service.Emails(t.Context(), "mugshop", bus.ID{}, 10)
	require.NoError(t, err)
	require.Len(t, emails, 1)
	require.Equal(t, "ada@example.com", emails[0].To)
	require.Contains(t, emails[0].Body, "2 x mug")
}

func TestRepeatedEventsSendEachEmailOnce(t *testing.T) {
	fake, server := startWithSMTP(t, smtptest.Options{})

	for range 2 {
		require.NoError(t, bustest.DeliverTwice(fake, commerceevents.OrderPlacedTopic, placed))
		require.NoError(t, bustest.DeliverTwice(fake, shippingevents.OrderShippedTopic, shipped))
	}

	require.Equal(t, []string{"ada@example.com: Order 93 is confirmed", "ada@example.com: Order 93 has shipped"}, inbox(server))
}

func TestFailedConfirmationSparesTheShippingEmailAndCanBeRedriven(t *testing.T) {
	fake, server := startWithSMTP(t, smtptest.Options{})

	server.Stop()
	require.ErrorContains(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, placed), "sending the confirmation email")
	server.Start()
	require.NoError(t, bustest.Deliver(fake, shippingevents.OrderShippedTopic, shipped))
	_, err := fake.Bus().RedriveAll(t.Context(), "notification")
	require.NoError(t, err)
	require.NoError(t, fake.Bus().Flush(t.Context()))

	require.Equal(t, []string{"ada@example.com: Order 93 has shipped", "ada@example.com: Order 93 is confirmed"}, inbox(server))
}

func TestShippedOrderWithoutAnAddressSaysWhatToDo(t *testing.T) {
	fake, _ := startWithSMTP(t, smtptest.Options{})

	require.ErrorContains(t, bustest.Deliver(fake, shippingevents.OrderShippedTopic, shipped), "redrive its order-placed")
}

func TestOrderTextStaysText(t *testing.T) {
	fake, server := startWithSMTP(t, smtptest.Options{})
	order := placed
	order.OrderID = "93\r\nBcc: eve@example.com"
	order.Items = []commerceevents.Item{{SKU: "<b>müg</b>\r\n.\r\n\x00'", Quantity: 1}}

	require.NoError(t, bustest.Deliver(fake, commerceevents.OrderPlacedTopic, order))

	email := server.Emails()[0]
	require.Equal(t, []string{"ada@example.com"}, email.To)
	require.Equal(t, `Order 93\r\nBcc: eve@example.com is confirmed`, email.Subject)
	require.Contains(t, email.Header.Get("Content-Type"), "text/plain")
	require.Contains(t, email.Body, `1 x <b>müg</b>\r\n.\r\n\x00'`)
}
