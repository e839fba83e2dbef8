package errorpattern_test

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/plugbus/plugbus/bus/console/internal/errorpattern"
)

func TestErrorsOfOneCauseShareAPattern(t *testing.T) {
	const email = "sending the confirmation email: sending SMTP RCPT TO command: "
	for want, errors := range map[string][]string{
		"550 no such user …": {"550 no such user a17@example.com", "550 no such user <ann@example.org>"},
		email + `550 "5.1.1 no such user …", affected recipient(s): …, affected message ID: …`: {
			email + `550 "5.1.1 no such user a@b.c", affected recipient(s): <a@b.c>, affected message ID: <019b5a3e-7c00@shop>`,
			email + `550 "5.1.1 no such user d@e.f", affected recipient(s): <d@e.f>, <g@h.i>, affected message ID: <019b5a3f-aa00@shop>`,
		},
		"order … has no address":                  {"order mugshop/93 has no address", "order 404 has no address", "order #550 has no address"},
		"order: … is unknown":                     {"order: 412 is unknown", "order: 7 is unknown"},
		"dial tcp …: connect: connection refused": {"dial tcp 10.0.0.7:25: connect: connection refused", "dial tcp [::1]:2525: connect: connection refused"},
		"lookup … on …: no such host":             {"lookup acme.example on 10.0.0.2:53: no such host", "lookup b2.example on 10.0.0.3:53: no such host"},
		"Post …: status 503 after …":              {`Post "https://a.example/x?k=v": status 503 after 1.5s`, `Post "https://b.example": status 503 after 12µs`},
		"GET … failed":                            {"GET https://a.example/x?user=ann failed", "GET /users/bob failed"},
		"can't find …, so it isn't sent.":         {`can't find "Ann Lee", so it isn't sent.`, "can't find 'bob', so it isn't sent.", `can't find "a\"b", so it isn't sent.`},
		"no customer …":                           {"no customer cus_NfrFeUfNVHib", "no customer deadbeef", "no customer cus_9s6XKz", "no customer alice", "no customer acme/alice"},
		"user=… reason=locked at …":               {"user=ann reason=locked at 2026-01-02 15:04:05", "user=bob reason=locked at 2026-03-04T05:06:07Z"},
		`{"code":"card_declined","name":…}`:       {`{"code":"card_declined","name":"ann"}`, `{"code":"card_declined","name":"bob"}`},
		"panic: index out of range … with length …": {
			"panic: index out of range [5] with length 3", "panic: index out of range [500] with length 404",
		},
		"x509: certificate has expired": {"x509: certificate has expired"},
		"注文…が見つかりません":                   {"注文93が見つかりません", "注文7が見つかりません"},
		"":                              {""},
	} {
		for _, text := range errors {
			assert.Equal(t, want, errorpattern.Of(text, "acme/alice"), text)
		}
	}
}

func TestErrorsOfDifferentCausesDoNot(t *testing.T) {
	for _, pair := range [][2]string{
		{"550 refused", "552 refused"},
		{"sending: 550 refused", "sending: 552 refused"},
		{"sending: 550 5.1.1 refused", "sending: 550 5.7.1 refused"},
		{"550-5.1.1 refused", "550-5.7.1 refused"},
		{`550 "mailbox full"`, `550 "relay denied"`},
		{"HTTP 404", "HTTP 503"},
		{"HTTP/1.1 404", "HTTP/1.1 503"},
		{"GET /orders/1: 404", "GET /orders/1: 503"},
		{"the bank returned 404", "the bank returned 503"},
		{"unexpected status code: 404", "unexpected status code: 503"},
		{"failed (status=404)", "failed (status=503)"},
		{"failed, StatusCode:404", "failed, StatusCode:503"},
		{`{"status":404}`, `{"status":503}`},
		{`{"error":"card_declined"}`, `{"error":"rate_limited"}`},
		{"ERROR: refused (SQLSTATE 23505)", "ERROR: refused (SQLSTATE 40P01)"},
		{"exit status 1", "exit status 137"},
		{"rpc error: code = NotFound", "rpc error: code = Unavailable"},
		{"api error AccessDeniedException", "api error ProvisionedThroughputExceededException"},
		{`the bank said "card has expired"`, `the bank said "card was stolen"`},
		{"read tcp 10.0.0.1:1->10.0.0.2:2: i/o timeout", "read tcp 10.0.0.1:1->10.0.0.2:2: connection reset"},
	} {
		assert.NotEqual(t, errorpattern.Of(pair[0], "404"), errorpattern.Of(pair[1], "404"), pair[0])
	}
}

func TestALongErrorIsCutWhereverItsValuesEnd(t *testing.T) {
	tail := strings.Repeat(" and so on", 1000)
	pattern := errorpattern.Of("order 1"+tail, "")
	assert.Equal(t, pattern, errorpattern.Of("order 123456"+tail, ""))
	assert.Less(t, len(pattern), 1100)
}

func FuzzAnyTextHasAPattern(f *testing.F) {
	for _, seed := range []string{`"`, `'a\`, "\xff:=", `"a b 'c' d"`, "...", "a://", `{"":""}`} {
		f.Add(seed, "")
	}
	f.Fuzz(func(t *testing.T, text, key string) {
		assert.Equal(t, text == "", errorpattern.Of(text, key) == "")
	})
}
