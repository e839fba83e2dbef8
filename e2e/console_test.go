package e2e_test

import (
	"encoding/json"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/internal/testenv"
	"github.com/plugbus/plugbus/internal/testenv/browsertest"
)

const markupSKU = `<img src=x onerror='alert(1)'></pre><b>mug</b>`

// orderWhileMailIsDown starts a shop with a console, and places order 1, whose emails will fail.
func orderWhileMailIsDown(t *testing.T, flags ...string) (*testenv.ShopProcess, *testenv.SMTPServer) {
	mail := testenv.SMTP(t)
	shop := testenv.Shop(t, append(flags, "--smtp", mail.Addr, "--console", "127.0.0.1:0")...)
	mail.Stop()
	order := `{"email":"ada@example.com","items":[{"sku":"` + markupSKU + `","quantity":2}]}`
	response, err := http.Post(shop.URL+"/shops/mugshop/orders", "application/json", strings.NewReader(order))
	require.NoError(t, err)
	defer response.Body.Close()
	require.Equal(t, http.StatusCreated, response.StatusCode)
	return shop, mail
}

func TestOperatorFindsAndRedrivesAnEmailInTheBrowser(t *testing.T) {
	t.Parallel()
	shop, mail := orderWhileMailIsDown(t)
	page := browsertest.Open(t, shop.ConsoleURL)
	page.WaitForText(".module.bad", "2 dead")

	page.Click("#search")
	page.Type("placed 1")
	page.Wait(`document.querySelectorAll("main[aria-busy=false] #events tbody tr").length === 1`) // the answer to the whole search, not to a part
	page.WaitForText("#events .badge.bad", "notification: dead letter")
	page.Click("#events a")
	page.WaitForText(".flow .error", mail.Addr)
	page.WaitForText(".payload", markupSKU)
	assert.Zero(t, page.Count("main :is(img, b)"))
	require.Empty(t, mail.Emails())

	mail.Start()
	page.Click(".flow .redrive")
	page.WaitForText("header .badge", "1")
	require.Eventually(t, func() bool { return len(mail.Emails()) == 1 }, time.Minute, 10*time.Millisecond)
	assert.Equal(t, []string{"ada@example.com"}, mail.Emails()[0].To)
	assert.Contains(t, mail.Emails()[0].Body, markupSKU)

	page.Click(`header a[href="#/dead"]`)
	page.WaitForText(".cause", "order-shipped")
	page.Click("#causes .heading .redrive")
	page.WaitForText(".empty", "notification has no dead letters")
	require.Eventually(t, func() bool { return len(mail.Emails()) == 2 }, time.Minute, 10*time.Millisecond)
}

func TestOperatorRedrivesEmailsFromTheCommandLine(t *testing.T) {
	t.Parallel()
	shop, mail := orderWhileMailIsDown(t, "--db", filepath.Join(t.TempDir(), "shop.db"))
	program := filepath.Join(t.TempDir(), "plugbus.exe")
	built, err := exec.Command("go", "build", "-o", program, "../cmd/plugbus").CombinedOutput()
	require.NoError(t, err, "%s", built)
	plugbus := func(args ...string) (string, int) {
		command := exec.Command(program, append(args, "--console", strings.TrimPrefix(shop.ConsoleURL, "http://"))...)
		out, _ := command.Output() // the exit code tells
		return string(out), command.ProcessState.ExitCode()
	}

	var letters string
	require.Eventually(t, func() bool {
		letters, _ = plugbus("dead", "list", "--json")
		return strings.Count(letters, "\n") == 2
	}, time.Minute, 250*time.Millisecond)
	out, code := plugbus("status")
	assert.Regexp(t, `notification +dead-letters`, out)
	assert.Equal(t, 3, code)

	var first struct{ ID string }
	require.NoError(t, json.NewDecoder(strings.NewReader(letters)).Decode(&first))
	out, _ = plugbus("dead", "show", "notification", first.ID)
	assert.Contains(t, out, markupSKU)
	_, code = plugbus("dead", "show", "notification", "1")
	assert.Equal(t, 2, code)

	mail.Start()
	_, code = plugbus("dead", "redrive", "notification", "--all")
	assert.Zero(t, code)
	require.Eventually(t, func() bool { return len(mail.Emails()) == 2 }, time.Minute, 10*time.Millisecond)
	_, code = plugbus("status")
	assert.Zero(t, code)
}
