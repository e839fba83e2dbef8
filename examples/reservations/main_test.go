package main

import (
	"net/http"
	"net/url"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/buscron"
	"github.com/plugbus/plugbus/examples/reservations/internal/booking/bookingevents"
	"github.com/plugbus/plugbus/examples/reservations/internal/summary"
	"github.com/plugbus/plugbus/examples/reservations/internal/summary/summaryevents"
	"github.com/plugbus/plugbus/internal/testenv/browsertest"
)

func TestPaymentOnAnotherReplicaCancelsTheExpiry(t *testing.T) {
	t.Parallel()
	a, b := startTwoReplicas(t, config{hold: time.Hour, nightly: schedule("@daily")})
	onA, onB := watch(a, bookingevents.ChangedTopic), watch(b, bookingevents.ChangedTopic)
	guest := "Ada\r\n\nevent: reservation-changed\ndata: {}\n\n"

	id := a.reserve(guest)
	require.Equal(t, 1, b.bookingStats().Timers)
	require.Equal(t, http.StatusNoContent, b.pay(id))
	require.Zero(t, a.bookingStats().Timers)
	require.Equal(t, http.StatusConflict, a.pay(id), "a second payment")

	for _, next := range []func() bookingevents.Changed{onA, onB} {
		require.Equal(t, bookingevents.Changed{ID: id, Guest: guest, Status: "reserved"}, next())
		require.Equal(t, bookingevents.Changed{ID: id, Guest: guest, Status: "paid"}, next())
	}
}

func TestEachReservationEndsOnceAndBothReplicasShowIt(t *testing.T) {
	t.Parallel()
	a, b := startTwoReplicas(t, config{hold: time.Second, nightly: schedule("@daily")})
	onA, onB := watch(a, bookingevents.ChangedTopic), watch(b, bookingevents.ChangedTopic)

	want := map[string][]string{}
	var unpaid string
	for range 10 {
		// On a slow machine a payment may come too late. Its answer says how the reservation must end.
		id := a.reserve("Ada")
		outcome := map[int]string{http.StatusNoContent: "paid", http.StatusConflict: "expired"}[b.pay(id)]
		want[id] = []string{"reserved", outcome}
		unpaid = b.reserve("Grace")
		want[unpaid] = []string{"reserved", "expired"}
		a, b = b, a
	}

	// Once no timer is left and all is handled, a change too many would come before this last one.
	for deadline := time.Now().Add(patience); a.bookingStats().Timers+a.bookingStats().Backlog > 0; time.Sleep(20 * time.Millisecond) {
		require.True(t, time.Now().Before(deadline), "timers are still pending")
	}
	a.flush()
	b.flush()
	require.Equal(t, http.StatusConflict, a.pay(unpaid), "a payment after the expiry")
	last := a.reserve("Edsger")

	for _, next := range []func() bookingevents.Changed{onA, onB} {
		got := map[string][]string{}
		for change := next(); change.ID != last; change = next() {
			got[change.ID] = append(got[change.ID], change.Status)
		}
		require.Equal(t, want, got)
	}
}

func TestEachTickHasOneSummaryOverBothReplicas(t *testing.T) {
	t.Parallel()
	a, b := startTwoReplicas(t, config{hold: time.Hour, nightly: schedule("* * * * * *")})
	onA, onB := watch(a, summaryevents.SummaryTopic), watch(b, summaryevents.SummaryTopic)

	// A slow machine may skip a tick, but none may repeat.
	var latest time.Time
	requireLater := func(s summaryevents.Summary) {
		require.True(t, s.At.After(latest), "the summary for %v follows that for %v", s.At, latest)
		latest = s.At
	}
	for range 3 {
		requireLater(onB())
	}
	shownOnA := onA()
	for shownOnA.At.Before(latest) {
		shownOnA = onA()
	}
	require.True(t, shownOnA.At.Equal(latest), "both replicas show the summary")

	a.app.RequireStop() // with its stream still open
	for stopped := time.Now(); latest.Before(stopped); {
		requireLater(onB())
	}
}

func startOnSQLite(t *testing.T) *replica {
	return startReplica(t, config{database: filepath.Join(t.TempDir(), "reservations.db"), hold: time.Hour, nightly: schedule("* * * * * *")})
}

func TestBadInputIsRefused(t *testing.T) {
	t.Parallel()
	r := startOnSQLite(t)
	for _, guest := range []string{"", "\x00", "\xff", strings.Repeat("a", 5000)} {
		status, _ := r.post("/reservations", url.Values{"guest": {guest}})
		require.Equal(t, http.StatusBadRequest, status, "%.10q", guest)
	}
	require.Equal(t, http.StatusConflict, r.pay("unknown"))
}

func TestPageShowsUpdatesAsText(t *testing.T) {
	t.Parallel()
	page := browsertest.Open(t, startOnSQLite(t).url)
	page.WaitForText("#connection", "Live")

	page.Click("input")
	page.Type("<b>Ada</b>\r")
	page.WaitForText("li", "Ada")
	require.Zero(t, page.Count("li b"))
	page.Click("li button")
	page.WaitForText("li", "<b>Ada</b>: paid")
	page.WaitForText("#summary", "0 expired")
}

func schedule(withSeconds string) buscron.Schedule {
	return buscron.Schedule{Topic: summary.NightlyTopic, Cron: withSeconds, Seconds: true, Zone: summary.Zone}
}
