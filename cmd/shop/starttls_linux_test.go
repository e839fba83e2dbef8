package main_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
)

// These run the command, because a process reads SSL_CERT_FILE only once.

func requireTwoEncryptedEmails(t *testing.T, mail *testenv.SMTPServer) {
	t.Helper()
	require.Len(t, mail.Emails(), 2)
	for _, email := range mail.Emails() {
		require.True(t, email.TLS)
	}
}

func TestSelfSignedMailServerGetsMailOnceItIsTrusted(t *testing.T) {
	t.Parallel()
	mail := testenv.SMTPWith(t, testenv.SMTPOptions{CertificateFor: "127.0.0.1"})

	_, stderr, err := shop(t, "demo", "--orders=1", "--smtp", mail.Addr)
	require.Error(t, err)
	require.Contains(t, stderr, "SSL_CERT_FILE")
	require.Empty(t, mail.Emails())

	_, stderr, err = shopWithEnv(t, []string{"SSL_CERT_FILE=" + mail.CertificateFile}, "demo", "--orders=1", "--smtp", mail.Addr)
	require.NoError(t, err, stderr)
	requireTwoEncryptedEmails(t, mail)
}

func TestMailServerGetsMailOnlyByTheNameInItsCertificate(t *testing.T) {
	t.Parallel()
	mail := testenv.SMTPWith(t, testenv.SMTPOptions{CertificateFor: "localhost"})
	trust := []string{"SSL_CERT_FILE=" + mail.CertificateFile}

	_, stderr, err := shopWithEnv(t, trust, "demo", "--orders=1", "--smtp", mail.Addr)
	require.Error(t, err)
	require.Contains(t, stderr, "use a host name that the certificate lists")
	require.Empty(t, mail.Emails())

	_, stderr, err = shopWithEnv(t, trust, "demo", "--orders=1", "--smtp", strings.Replace(mail.Addr, "127.0.0.1", "localhost", 1))
	require.NoError(t, err, stderr)
	requireTwoEncryptedEmails(t, mail)
}
