package sqlstore

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

// crowded makes a queue that has all partitions, and an attempt in the first.
// kept shares with a newcomer, and returns how many the queue still claims.
func crowded() (attempt *item, kept func() int) {
	const me, newcomer = 1, 2
	attempt = &item{part: 1, stage: running, began: time.Now()}
	q := &queue{
		handlers: map[string]*driver.Subscription{"a": {}}, workers: 1,
		window: window{items: map[entry]*item{{}: attempt}},
	}
	r := &record{members: []member{{lease: me, parts: ^partitions(0)}, {lease: newcomer, topics: "a", runs: true, live: true}}}
	return attempt, func() int {
		q.share(r, me)
		return r.members[0].parts.size()
	}
}

func TestIdlePartitionsLeaveTogetherWithBusyOnes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempt, kept := crowded()
		require.Equal(t, partitionCount, kept())
		time.Sleep(longAttempt / 2)
		require.Equal(t, partitionCount, kept())
		attempt.stage = finished
		require.Equal(t, partitionCount/2, kept())
	})
}

func TestIdlePartitionsDoNotWaitForEver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		attempt, kept := crowded()
		require.Equal(t, partitionCount, kept())
		time.Sleep(longAttempt)
		attempt.began = time.Now()
		require.Equal(t, partitionCount/2+1, kept())
	})
}
