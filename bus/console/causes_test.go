package console_test

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/console"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

// refusingRig has a client, mail, that fails for good with each order's note as its error.
func refusingRig(t *testing.T, store bus.Store) *rig {
	r := emptyRig(t, store, console.Options{AllowChanges: true, HidePayloads: true})
	r.placed = publisher(r, placedTopic)
	subscribe(r, r.client("mail", bus.ClientOptions{}), placedTopic, func(_ context.Context, e bus.Event[order]) error {
		return bus.Permanent(errors.New(e.Payload.Note))
	})
	require.NoError(t, r.bus.Start(t.Context()))
	return r
}

// onReplicas gives the test a process that runs mail, and another with only a console. In memory they are one.
func onReplicas(t *testing.T, test func(t *testing.T, r, other *rig)) {
	t.Run("memory", func(t *testing.T) {
		r := refusingRig(t, bus.Store{})
		test(t, r, r)
	})
	onDurableStores(t, func(t *testing.T, open func() bus.Store) {
		r, other := refusingRig(t, open()), emptyRig(t, open(), console.Options{AllowChanges: true})
		require.NoError(t, other.bus.Start(t.Context()))
		test(t, r, other)
	})
}

// refusedWith returns orders whose notes are the format with their numbers.
func refusedWith(format string, first, count int) (orders []order) {
	for i := first; i < first+count; i++ {
		orders = append(orders, order{ID: strconv.Itoa(i), Note: fmt.Sprintf(format, i)})
	}
	return orders
}

const noSuchUser, mailboxFull = "550 no such user a%d@example.com", "552 mailbox %d is full"

// causes asks until all letters are read.
func (r *rig) causes(query string) consoleapi.Causes {
	r.Helper()
	for {
		if answer := get[consoleapi.Causes](r, "causes?"+query); !answer.Reading {
			return answer
		}
	}
}

func (r *rig) causeLines(query string) (lines []string) {
	r.Helper()
	for _, c := range r.causes(query).Causes {
		lines = append(lines, fmt.Sprint(c.Count, " ", c.Error))
	}
	return lines
}

// filteredLetters follows the pages to their end, as a filtered page is cut short when it takes long.
func (r *rig) filteredLetters(filter string) (letters []consoleapi.Letter) {
	r.Helper()
	for after := int64(0); ; {
		page := get[consoleapi.Letters](r, fmt.Sprintf("dead?client=mail&%s&after=%d", filter, after))
		require.LessOrEqual(r, len(page.Letters), 100)
		letters = append(letters, page.Letters...)
		if page.Next == 0 {
			return letters
		}
		after = page.Next
	}
}

func (r *rig) failure(status int, method, route, body string) (failure consoleapi.Failure) {
	r.Helper()
	response := r.request(method, "/api/"+route, body)
	require.Equal(r, status, response.Code, "%s %s: %s", route, body, response.Body)
	require.NoError(r, json.Unmarshal(response.Body.Bytes(), &failure))
	return failure
}

func TestDeadLettersAreGroupedAndFilteredAlikeInEveryProcess(t *testing.T) {
	onReplicas(t, func(t *testing.T, r, other *rig) {
		assert.Empty(t, other.causes("client=mail").Causes)
		r.place(refusedWith(mailboxFull, 0, 5)...)
		r.place(refusedWith(noSuchUser, 5, 109)...)
		r.place(refusedWith(noSuchUser, 114, 1)...)
		listed := r.filteredLetters("q=FULL") // before there are summaries
		require.Len(t, listed, 5)
		assert.Empty(t, listed[0].Payload)

		all := other.causes("client=mail")
		assert.Equal(t, []string{"110 550 no such user …", "5 552 mailbox … is full"}, other.causeLines("client=mail"))
		assert.Equal(t, all, r.causes("client=mail"))
		assert.Equal(t, consoleapi.Causes{Causes: all.Causes, Count: 115}, other.causes(""))
		largest := all.Causes[0]
		assert.Equal(t, "550 no such user a114@example.com", largest.Example)
		assert.True(t, largest.First.Before(largest.Last))

		assert.Len(t, other.filteredLetters("cause="+largest.ID), 110)

		for query, want := range map[string]int{
			"q=FULL+placed": 5, "q=mugshop/114": 1, "q=" + listed[0].ID: 1, "q=full&cause=" + largest.ID: 0, "cause=" + strings.ToUpper(all.Causes[1].ID): 5,
		} {
			assert.Equal(t, want, other.causes("client=mail&"+query).Count, query)
			assert.Len(t, other.filteredLetters(query), want, query)
		}
	})
}

func TestCausesLoseTheLettersThatAnotherProcessRemoves(t *testing.T) {
	onReplicas(t, func(t *testing.T, r, other *rig) {
		r.place(refusedWith(mailboxFull, 0, 2)...)
		r.place(refusedWith(noSuchUser, 2, 105)...)
		require.Equal(t, 107, other.causes("").Count)
		discardFirst := func() {
			id, err := bus.ParseID(r.letters()[0].ID)
			require.NoError(t, err)
			_, err = r.bus.Discard(t.Context(), "mail", id)
			require.NoError(t, err)
		}

		discardFirst()
		assert.Len(t, other.filteredLetters("q=full"), 1)
		assert.Equal(t, []string{"105 550 no such user …", "1 552 mailbox … is full"}, other.causeLines(""))

		discardFirst()
		r.place(order{ID: "new", Note: "no ink"}) // so the count is as it was
		assert.Equal(t, []string{"105 550 no such user …", "1 no ink"}, other.causeLines(""))

		_, err := r.bus.DiscardAll(t.Context(), "mail")
		require.NoError(t, err)
		assert.Empty(t, other.causeLines(""))
	})
}

func TestAChangeTakesOnlyTheLettersThatWereCounted(t *testing.T) {
	onReplicas(t, func(t *testing.T, r, other *rig) {
		r.place(refusedWith(noSuchUser, 0, 12)...)
		r.place(refusedWith(mailboxFull, 12, 3)...)
		shown := other.causes("client=mail&q=550")
		body := func(count int) string {
			return fmt.Sprintf(`{"client":"mail","all":true,"cause":%q,"upTo":%d,"count":%d}`, shown.Causes[0].ID, shown.UpTo, count)
		}

		r.place(refusedWith(noSuchUser, 15, 2)...)
		assert.Equal(t, 1, r.post("redrive", `{"client":"mail","all":true,"q":"a7@"}`))
		require.Eventually(t, func() bool { return r.status("mail").Dead == 17 }, time.Minute, 10*time.Millisecond, "it dies again")

		assert.Contains(t, other.failure(http.StatusConflict, http.MethodPost, "discard", body(10)).Error, "11 dead letters match, and not 10")
		other.failure(http.StatusConflict, http.MethodPost, "discard", `{"client":"mail","all":true,"count":0,"upTo":0}`)
		assert.Equal(t, 11, other.post("discard", body(shown.Count)))
		assert.Equal(t, 0, other.post("discard", body(shown.Count)), "a lost answer can be asked for again")
		assert.ElementsMatch(t, []string{"3 550 no such user …", "3 552 mailbox … is full"}, other.causeLines("client=mail"))
	})
}

func TestALetterStaysIfItsIDWouldTakeAnotherWithIt(t *testing.T) {
	r, id := refusingRig(t, bus.Store{}), bus.NewID()
	for _, note := range []string{"no ink", "no paper"} {
		require.NoError(t, r.placed.Publish(t.Context(), order{ID: "1", Note: note}, bus.WithID(id)))
	}
	r.place(order{ID: "2", Note: "no ink"})

	failure := r.failure(http.StatusConflict, http.MethodPost, "discard", `{"client":"mail","all":true,"q":"ink"}`)
	assert.Contains(t, failure.Error, "1 of the dead letters were left alone")
	assert.Equal(t, 1, failure.Count)
	assert.Equal(t, []string{"1 no ink", "1 no paper"}, r.causeLines(""))
}

func TestABadFilterOrLimitIsRefusedAndTakesNothing(t *testing.T) {
	r := refusingRig(t, bus.Store{})
	r.place(order{ID: "1", Note: "no ink"})
	id := r.letters()[0].ID
	for _, c := range [][3]string{
		{"discard", `"q":"ink"`, `only narrow "all":true`},
		{"discard", `"ids":["` + id + `"],"count":1`, `only narrow "all":true`},
		{"discard", `"ids":["` + id + `"],"all":true,"q":"ink"`, `only narrow "all":true`},
		{"give-up", `"all":true,"count":1`, "on api/redrive and api/discard"},
		{"retry", `"all":true,"q":"ink"`, "on api/redrive and api/discard"},
		{"pause", `"upTo":1`, `send only "client"`},
		{"discard", `"all":true,"cause":" "`, "not the ID of a cause"},
		{"discard", `"all":true,"count":-1`, "negative"},
		{"discard", `"all":true,"upTo":0`, "limits nothing"},
	} {
		assert.Contains(t, r.failure(http.StatusBadRequest, http.MethodPost, c[0], `{"client":"mail",`+c[1]+`}`).Error, c[2])
	}
	for _, route := range []string{"causes", "dead"} {
		assert.Contains(t, r.failure(http.StatusBadRequest, http.MethodGet, route+"?client=mail&cause=550", "").Error, "not the ID of a cause")
		assert.Contains(t, r.failure(http.StatusBadRequest, http.MethodGet, route+"?client=mail&q="+strings.Repeat("a+", 33), "").Error, "at most 32 words")
		assert.Contains(t, r.failure(http.StatusNotFound, http.MethodGet, route+"?client=Mail&q=ink", "").Error, `did you mean "mail"`)
	}
	r.failure(http.StatusNotFound, http.MethodPost, "discard", `{"client":"Mail","all":true,"q":"ink"}`)
	assert.Len(t, r.letters(), 1)
}

func TestTheSmallestOfTooManyCausesAreLeftOutAndSaidSo(t *testing.T) {
	r := refusingRig(t, bus.Store{})
	r.place(refusedWith("exit status %d", 0, 120)...)
	r.place(refusedWith("exit status %d", 119, 1)...)
	answer := r.causes("client=mail")
	require.Len(t, answer.Causes, 100)
	assert.Equal(t, "exit status 119", answer.Causes[0].Error)
	assert.Equal(t, 121, answer.Count)
	assert.Contains(t, answer.Covered, "100 largest of 120 causes are listed, which leaves out 20 of the letters")
}

func TestLettersBeyondTheSummariesAreSaidSoAndCanStillBeTaken(t *testing.T) {
	r := refusingRig(t, bus.Store{})
	long := order{ID: "1", Note: strings.Repeat("x", 16_000)}
	for range 4_400 { // 64 MiB hold about 4,200
		require.NoError(t, r.placed.Publish(t.Context(), long))
	}
	r.place(order{ID: "1", Note: "no ink"})

	answer := r.causes("client=mail")
	assert.Contains(t, answer.Covered, fmt.Sprintf("oldest %d of the 4401 dead letters of mail; the rest do not fit", answer.Count))
	assert.Equal(t, 1, r.post("discard", `{"client":"mail","all":true,"q":"ink"}`))
	assert.Equal(t, answer.Count, r.post("discard", fmt.Sprintf(`{"client":"mail","all":true,"upTo":%d,"count":%d}`, answer.UpTo, answer.Count)))
	rest := r.causes("client=mail")
	assert.Equal(t, 4_400-answer.Count, rest.Count)
	assert.Empty(t, rest.Covered)
}
