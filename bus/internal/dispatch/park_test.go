package dispatch_test

import (
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/dispatch"
	"github.com/plugbus/plugbus/bus/internal/driver"
)

func TestAParkedRetryRunsWhileTheMostKeysWait(t *testing.T) {
	const mostKeys = 131_072
	synctest.Test(t, func(t *testing.T) {
		soon, late := time.Now().Add(time.Minute), time.Now().Add(24*time.Hour)
		s := &store{owned: [partitions]bool{true, true, true}}
		var messages []*message
		for seq := int64(1); seq <= mostKeys+1; seq++ {
			r := &row{seq: seq, retryAt: late}
			switch seq {
			case 2: // parked, as the first fills the space for waiting messages
				r.retryAt = soon
			case mostKeys + 1: // fills the read-ahead, and may not start
				r.retryAt = time.Time{}
			}
			m := r.message()
			m.OrderKey = strconv.FormatInt(seq, 10)
			s.rows, messages = append(s.rows, r), append(messages, m)
		}
		d := dispatch.New(s, dispatch.Options[*row]{
			Client: driver.Client{Workers: 1}, ReadAhead: dispatch.ReadAhead{Messages: 1, Bytes: 100}, Refetch: s.refetch,
		})
		defer d.Stop()
		d.Add(messages...)
		go d.Run(t.Context())

		require.NotNil(t, d.NewWorker().Next(t.Context()))
		require.Equal(t, soon, time.Now())
	})
}
