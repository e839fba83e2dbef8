package notification

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	"github.com/wneessen/go-mail"

	"github.com/plugbus/plugbus/bus"
)

const (
	domain      = "shop.example"
	smtpTimeout = 10 * time.Second
)

// Mailer sends emails through an SMTP server, with STARTTLS if that offers it.
type Mailer struct {
	client *mail.Client
}

// NewMailer returns a mailer for the server at HOST:PORT. It does not connect yet.
func NewMailer(address string) (*Mailer, error) {
	host, portText, splitErr := net.SplitHostPort(strings.TrimSpace(address))
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil || host == "" || port == 0 {
		return nil, fmt.Errorf("the SMTP server %q is not HOST:PORT, such as localhost:25", address)
	}
	if strings.Contains(host, ":") {
		host = "[" + host + "]" // go-mail joins host and port with a plain colon
	}
	client, err := mail.NewClient(host, mail.WithPort(int(port)), mail.WithTimeout(smtpTimeout),
		mail.WithTLSPolicy(mail.TLSOpportunistic), mail.WithoutRset())
	if err != nil {
		return nil, err
	}
	return &Mailer{client: client}, nil
}

// send makes the Message-ID from the event's, so that a mailbox can spot a repeat.
func (m *Mailer) send(ctx context.Context, event bus.ID, email Email) error {
	message := mail.NewMsg()
	if err := errors.Join(message.From("orders@"+domain), message.To(email.To)); err != nil {
		return bus.Permanent(err)
	}
	message.SetMessageIDWithValue(event.String() + "@" + domain)
	message.Subject(email.Subject)
	message.SetBodyString(mail.TypeTextPlain, email.Body)

	err := m.client.DialAndSendWithContext(ctx, message)
	if message.IsDelivered() {
		return nil // even if the goodbye failed
	}
	if refusal, ok := errors.AsType[*mail.SendError](err); ok && refusal.ErrorCode() >= 500 {
		return bus.Permanent(err)
	}
	return err
}
