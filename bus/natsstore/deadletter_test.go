package natsstore_test

import (
	"context"
	"regexp"
	"strconv"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/natsstore"
	"github.com/plugbus/plugbus/internal/testenv/natstest"
)

// countFullSearches counts the searches for dead letters that make the server go through all its
// subjects: those with a wildcard that begin at the stream's start. Letters must be deleted in order.
func (p *process) countFullSearches() *atomic.Int64 {
	request := regexp.MustCompile(`MSG\.(GET|DELETE)\.plugbus_dead .*\r\n\{"seq":(\d+)(.*(?:\*|\\u003e))?`) // JSON escapes ">"
	var searches atomic.Int64
	first := 1
	p.cable.onWrite(func(sent []byte) {
		for _, match := range request.FindAllStringSubmatch(string(sent), -1) {
			seq, _ := strconv.Atoi(match[2])
			if match[1] == "DELETE" {
				first = seq + 1
			} else if match[3] != "" && seq <= first {
				searches.Add(1)
			}
		}
	})
	return &searches
}

func TestRemovingDeadLettersSearchesThemOnlyOnce(t *testing.T) {
	t.Parallel()
	const letters = 50
	for name, remove := range map[string]func(*bus.Bus, context.Context, string) (int, error){
		"RedriveAll": (*bus.Bus).RedriveAll,
		"DiscardAll": (*bus.Bus).DiscardAll,
		"ManyIDs": func(b *bus.Bus, ctx context.Context, client string) (int, error) {
			all, err := b.DeadLetters(ctx, client, bus.Page{})
			if err != nil {
				return 0, err
			}
			ids := []bus.ID{{1}} // which has no letter
			for _, letter := range all {
				ids = append(ids, letter.ID)
			}
			return b.Discard(ctx, client, ids...)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := newProcess(t, natstest.New(t).URL(), natsstore.Options{Partitions: 1})
			p.handle(attempts(1), func(context.Context, event) error { return errBroken }, "a")
			p.start()
			p.publish("a", numbers(letters)...)
			p.flush()
			require.NoError(t, p.Pause(p.ctx, "c"))

			searches := p.countFullSearches()
			n, err := remove(p.Bus, p.ctx, "c")
			require.NoError(t, err)
			require.Equal(t, letters, n)
			require.EqualValues(t, 1, searches.Load())
		})
	}
}
