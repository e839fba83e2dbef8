package testenv

import (
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/emersion/go-smtp"
	"github.com/stretchr/testify/require"
)

// SMTPServer is a real mail server on loopback. It has no mailbox for addresses
// that begin with "nobody@", and refuses those for good.
type SMTPServer struct {
	// Addr is its HOST:PORT, which stays the same through Stop and Start.
	Addr string

	t    testing.TB
	stop func() // nil while stopped

	mu       sync.Mutex
	received []Email
}

// Email is a message as the server got it.
type Email struct {
	To      []string // from the envelope
	Header  mail.Header
	Subject string
	Body    string // decoded, with LF for CRLF
}

// SMTP starts a mail server, until the test ends.
func SMTP(t testing.TB) *SMTPServer {
	t.Helper()
	s := &SMTPServer{Addr: "127.0.0.1:0", t: t}
	s.Start()
	t.Cleanup(s.Stop)
	return s
}

// Start starts a stopped server again.
func (s *SMTPServer) Start() {
	s.t.Helper()
	listener, err := net.Listen("tcp", s.Addr)
	require.NoError(s.t, err)
	s.Addr = listener.Addr().String()
	server := smtp.NewServer(smtp.BackendFunc(func(*smtp.Conn) (smtp.Session, error) {
		return &smtpSession{server: s}, nil
	}))
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // ends with an error when the listener closes
	s.stop = func() {
		_ = listener.Close()
		serving.Wait()
		_ = server.Close()
	}
}

// Stop closes the port and every connection. The emails received are kept.
func (s *SMTPServer) Stop() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}

// Emails returns what has arrived so far, in order.
func (s *SMTPServer) Emails() []Email {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.received)
}

type smtpSession struct {
	server *SMTPServer
	to     []string
}

func (s *smtpSession) Reset()                               { s.to = nil }
func (s *smtpSession) Logout() error                        { return nil }
func (s *smtpSession) Mail(string, *smtp.MailOptions) error { return nil }

func (s *smtpSession) Rcpt(to string, _ *smtp.RcptOptions) error {
	if strings.HasPrefix(to, "nobody@") {
		return &smtp.SMTPError{Code: 550, Message: "no such mailbox"}
	}
	s.to = append(s.to, to)
	return nil
}

func (s *smtpSession) Data(r io.Reader) error {
	message, err := mail.ReadMessage(r)
	if err != nil {
		return err
	}
	body, err := io.ReadAll(quotedprintable.NewReader(message.Body))
	if err != nil {
		return err
	}
	subject, err := new(mime.WordDecoder).DecodeHeader(message.Header.Get("Subject"))
	if err != nil {
		return err
	}
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.server.received = append(s.server.received, Email{
		To: s.to, Header: message.Header, Subject: subject, Body: strings.ReplaceAll(string(body), "\r\n", "\n"),
	})
	return nil
}
