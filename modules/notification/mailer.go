package notification

import (
	"context"
	"crypto/tls"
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
	domain = "shop.example"

	connectTimeout = 10 * time.Second
	// A client that gives up early sends again what the server may have taken.
	// RFC 5321, 4.5.3.2, allows the steps from MAIL to the final dot 25 minutes
	// together, and go-mail gives them one deadline.
	sendTimeout = 25 * time.Minute
	// The answer to QUIT changes nothing, and waiting delays the email's record.
	quitTimeout = time.Second

	certificateRemedy = "use a host name that the certificate lists, and renew it if it has expired; " +
		"to trust a self-signed one, restart with SSL_CERT_FILE set to its PEM file (on macOS and Windows, add it to the system's certificates)"
)

// Mailer sends emails through an SMTP server, with STARTTLS if that offers it.
// If the server's certificate is not trusted, it sends nothing.
type Mailer struct {
	host, address string
}

// NewMailer returns a mailer for the server at HOST:PORT. It does not connect yet.
func NewMailer(address string) (*Mailer, error) {
	address = strings.TrimSpace(address)
	host, portText, splitErr := net.SplitHostPort(address)
	port, portErr := strconv.ParseUint(portText, 10, 16)
	if splitErr != nil || portErr != nil || host == "" || port == 0 {
		return nil, fmt.Errorf("the SMTP server %q is not HOST:PORT, such as localhost:25", address)
	}
	return &Mailer{host: host, address: address}, nil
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

	err := m.deliver(ctx, message)
	if _, untrusted := errors.AsType[*tls.CertificateVerificationError](err); untrusted {
		return bus.Permanent(fmt.Errorf("%w; %s", err, certificateRemedy))
	}
	if refusal, ok := errors.AsType[*mail.SendError](err); ok && refusal.ErrorCode() >= 500 {
		return bus.Permanent(err)
	}
	return err
}

// deliver returns nil once the server has accepted the message.
func (m *Mailer) deliver(ctx context.Context, message *mail.Msg) error {
	dialer := net.Dialer{Timeout: connectTimeout}
	conn, err := dialer.DialContext(ctx, "tcp", m.address)
	if err != nil {
		return err
	}
	defer conn.Close()
	// go-mail ignores ctx once it is connected, so this ends its wait when the bus stops.
	stopWatching := context.AfterFunc(ctx, func() { conn.Close() })
	defer stopWatching()

	client, err := mail.NewClient(m.host,
		mail.WithDialContextFunc(func(context.Context, string, string) (net.Conn, error) { return conn, nil }),
		mail.WithTLSPolicy(mail.TLSOpportunistic), mail.WithTimeout(sendTimeout), mail.WithoutRset())
	if err != nil {
		return err
	}
	session, err := client.DialToSMTPClientWithContext(ctx)
	if err != nil {
		return err
	}
	err = client.SendWithSMTPClient(session, message)

	// A failed goodbye must not send the email again.
	_ = session.UpdateDeadline(quitTimeout)
	_ = session.Quit()
	return err
}
