package testenv

import (
	"testing"

	"github.com/plugbus/plugbus/internal/testenv/smtptest"
)

// These are the types of package smtptest.
type (
	SMTPServer  = smtptest.Server
	SMTPOptions = smtptest.Options
	Email       = smtptest.Email
)

// SMTP starts a mail server, until the test ends.
func SMTP(t testing.TB) *SMTPServer {
	t.Helper()
	return smtptest.Start(t, SMTPOptions{})
}

// SMTPWith is [SMTP] with options.
func SMTPWith(t testing.TB, options SMTPOptions) *SMTPServer {
	t.Helper()
	return smtptest.Start(t, options)
}
