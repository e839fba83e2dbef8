// Package smtptest gives tests a mail server. It stands apart from testenv
// because `plugbus copy` takes it along with the tests of a module.
package smtptest

import (
	"bytes"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"mime"
	"mime/quotedprintable"
	"net"
	"net/mail"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/emersion/go-smtp"
	"github.com/stretchr/testify/require"
)

// Server is a real mail server on loopback. It has no mailbox for addresses
// that begin with "nobody@", and refuses those for good.
type Server struct {
	// Addr is its HOST:PORT, which stays the same through Stop and Start.
	Addr string
	// CertificateFile has its certificate as PEM, if it offers STARTTLS.
	CertificateFile string

	t           testing.TB
	tls         *tls.Config
	beforeReply func(step string) error
	stop        func() // nil while stopped

	mu       sync.Mutex
	received []Email
}

// Email is a message as the server got it.
type Email struct {
	To      []string // from the envelope
	Header  mail.Header
	Subject string
	Body    string // decoded, with LF for CRLF
	TLS     bool   // whether it came encrypted
}

// Options makes a mail server slow, faulty or encrypted.
type Options struct {
	// CertificateFor, unless empty, makes the server offer STARTTLS with a
	// self-signed certificate for this host name or IP address.
	CertificateFor string
	// BeforeReply runs before the server answers a step: "greeting", a command
	// such as "RCPT", or "." for the end of a message. An error cuts the
	// connection. It sees no step after STARTTLS.
	BeforeReply func(step string) error
}

// Start starts a mail server, until the test ends.
func Start(t testing.TB, options Options) *Server {
	t.Helper()
	s := &Server{Addr: "127.0.0.1:0", t: t, beforeReply: options.BeforeReply}
	if options.CertificateFor != "" {
		s.signCertificate(options.CertificateFor)
	}
	s.Start()
	t.Cleanup(s.Stop)
	return s
}

func (s *Server) signCertificate(host string) {
	template := &x509.Certificate{NotAfter: time.Now().Add(24 * time.Hour)}
	if ip := net.ParseIP(host); ip != nil {
		template.IPAddresses = []net.IP{ip}
	} else {
		template.DNSNames = []string{host}
	}
	template.Subject.CommonName = host
	public, private, err := ed25519.GenerateKey(nil)
	require.NoError(s.t, err)
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	require.NoError(s.t, err)

	s.tls = &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}
	s.CertificateFile = filepath.Join(s.t.TempDir(), "smtp.pem")
	require.NoError(s.t, os.WriteFile(s.CertificateFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
}

// Start starts a stopped server again.
func (s *Server) Start() {
	s.t.Helper()
	listener, err := net.Listen("tcp", s.Addr)
	require.NoError(s.t, err)
	s.Addr = listener.Addr().String()
	server := smtp.NewServer(smtp.BackendFunc(func(conn *smtp.Conn) (smtp.Session, error) {
		return &smtpSession{server: s, conn: conn}, nil
	}))
	server.TLSConfig = s.tls
	if s.beforeReply != nil {
		listener = steppingListener{listener, s.beforeReply}
	}
	var serving sync.WaitGroup
	serving.Go(func() { _ = server.Serve(listener) }) // ends with an error when the listener closes
	s.stop = func() {
		_ = listener.Close()
		serving.Wait()
		_ = server.Close()
	}
}

// Stop closes the port and every connection. The emails received are kept.
func (s *Server) Stop() {
	if s.stop != nil {
		s.stop()
		s.stop = nil
	}
}

// Emails returns what has arrived so far, in order.
func (s *Server) Emails() []Email {
	s.mu.Lock()
	defer s.mu.Unlock()
	return slices.Clone(s.received)
}

type smtpSession struct {
	server *Server
	conn   *smtp.Conn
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
	_, encrypted := s.conn.TLSConnectionState()
	s.server.mu.Lock()
	defer s.server.mu.Unlock()
	s.server.received = append(s.server.received, Email{
		To: s.to, Header: message.Header, Subject: subject, Body: strings.ReplaceAll(string(body), "\r\n", "\n"), TLS: encrypted,
	})
	return nil
}

type steppingListener struct {
	net.Listener
	beforeReply func(step string) error
}

func (l steppingListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	return &steppingConn{Conn: conn, beforeReply: l.beforeReply, request: []byte("greeting")}, nil
}

// steppingConn calls beforeReply. It works on the connection because go-smtp
// answers the greeting and QUIT without asking its session.
type steppingConn struct {
	net.Conn
	beforeReply func(step string) error
	request     []byte // what the client has sent since the last reply
}

func (c *steppingConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.request = append(c.request, p[:n]...)
	return n, err
}

func (c *steppingConn) Write(p []byte) (int, error) {
	if len(c.request) == 0 { // a further line of the same reply
		return c.Conn.Write(p)
	}
	step, _, _ := strings.Cut(strings.TrimSpace(string(c.request)), " ")
	if bytes.HasSuffix(c.request, []byte("\r\n.\r\n")) {
		step = "."
	}
	c.request = nil
	if err := c.beforeReply(step); err != nil {
		_ = c.Close()
		return 0, err
	}
	return c.Conn.Write(p)
}
