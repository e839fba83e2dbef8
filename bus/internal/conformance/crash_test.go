//go:build unix

package conformance_test

import (
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/plugbus/plugbus/bus"
)

// Each restart after a crash waits for a lease, which is shortest on SQLite. So what does not depend on the store runs only there.
var allStores, onlySQLite = []storeKind{sqlite, postgres, jetStream}, []storeKind{sqlite}

var billing, mail = []string{"billing"}, []string{"mail"}

// The keys "k", "other" and "third" lie in different partitions on JetStream.
var badJob = job{Name: "bad", Key: "k", Modules: billing, Panics: true}

// bystanderTakes is long enough for a bad job to find it running.
const bystanderTakes = companyWait + 300*time.Millisecond

func TestOnlyTheEventThatCrashesTheProcessBecomesADeadLetter(t *testing.T) {
	on(t, allStores, func(s *supervisor) {
		bad := badJob
		bad.Company = 2
		crashes := s.restartUntilDone(
			job{Name: "before", Key: "k", Modules: billing},
			job{Name: "beside", Key: "other", Modules: billing, Takes: bystanderTakes},
			job{Name: "in another module", Key: "third", Modules: mail, Takes: bystanderTakes},
			bad,
			job{Name: "behind", Key: "k", Modules: billing},
		)
		require.Equal(s, 3, crashes)
		s.requireDead("billing", "bad")
		s.requireDead("mail")
		s.requireHandled("billing", "before", "beside", "behind")
		s.requireHandled("mail", "in another module")
		output := s.output.String()
		require.Greater(s, strings.Index(output, began("billing", "behind")), strings.LastIndex(output, panicText), "its key keeps its order")
	})
}

func TestDeploysThatKillALongAttemptMakeNoDeadLetter(t *testing.T) {
	on(t, allStores, func(s *supervisor) {
		const gracePeriod = 30 * time.Second // as in Kubernetes; the test kills as soon as it may
		publish := []job{{Name: "long", Key: "k", Modules: billing}}
		for range 3 {
			child := s.terminateDuring("long", settings{Publish: publish})
			s.awaitNoMark(gracePeriod)
			require.NoError(s, child.Process.Kill())
			require.EqualError(s, child.Wait(), "signal: killed")
			publish = nil
		}
		require.Zero(s, s.restartUntilDone())
		s.requireDead("billing")
		s.requireHandled("billing", "long")
	})
}

// A process that marked its attempts would end the loop in two crashes, so the count shows that the first did not.
func TestAProcessIsNotCarefulAfterACleanStop(t *testing.T) {
	on(t, allStores, func(s *supervisor) {
		require.NoError(s, s.terminateDuring("bad", settings{Publish: []job{badJob}, Hurry: true}).Wait())
		require.Equal(s, 3, s.restartUntilDone())
	})
}

func TestACrashCountsForAProcessThatStartsLongAfterAnotherNoticedIt(t *testing.T) {
	on(t, allStores, func(s *supervisor) {
		require.True(s, s.crashes(badJob))
		s.withBus(func(b *bus.Bus) {
			require.NoError(s, new(child).subscribe(s.ctx, b))
			time.Sleep(s.kind.takeover) // no call tells when it has noticed
		})
		require.Equal(s, 2, s.restartUntilDone())
		s.requireDead("billing", "bad")
	})
}

func TestAStopThatLeavesAHandlerBehindLeavesNoMark(t *testing.T) {
	on(t, onlySQLite, func(s *supervisor) {
		require.True(s, s.crashes(badJob))
		require.NoError(s, s.terminateDuring("bad", settings{Hurry: true}).Wait())
		require.Equal(s, 3, s.restartUntilDone(), "the count starts afresh")
	})
}

func TestAnEventThatCrashesTwoModulesBecomesADeadLetterOfEach(t *testing.T) {
	on(t, onlySQLite, func(s *supervisor) {
		s.restartUntilDone(
			job{Name: "bad", Key: "k", Modules: modules, Panics: true, Company: 1},
			job{Name: "behind", Key: "k", Modules: modules},
		)
		for _, module := range modules {
			s.requireDead(module, "bad")
			s.requireHandled(module, "behind")
			require.LessOrEqual(s, s.output.Count(began(module, "bad")), 3)
		}
	})
}

func TestABystanderOutlivesTwoBadEventsInARow(t *testing.T) {
	on(t, onlySQLite, func(s *supervisor) {
		s.restartUntilDone(
			job{Name: "bad", Key: "k", Modules: billing, Panics: true, Company: 1},
			job{Name: "worse", Key: "k", Modules: billing, Panics: true, Company: 1},
			job{Name: "beside", Key: "other", Modules: billing, Takes: bystanderTakes},
		)
		s.requireDead("billing", "bad", "worse")
		s.requireHandled("billing", "beside")
	})
}

func TestARedrivenEventStartsAfresh(t *testing.T) {
	on(t, onlySQLite, func(s *supervisor) {
		require.Equal(s, 3, s.restartUntilDone(badJob))
		s.withBus(func(b *bus.Bus) {
			redriven, err := b.RedriveAll(s.ctx, "billing")
			require.NoError(s, err)
			require.Equal(s, 1, redriven)
		})
		require.Equal(s, 3, s.restartUntilDone())
		s.requireDead("billing", "bad")
	})
}

// The crash loses the slow event's ack. While that runs again, the other workers get through much of the backlog.
func TestACrashRightAfterASlowEventIsFoundInABusyModule(t *testing.T) {
	on(t, onlySQLite, func(s *supervisor) {
		publish := []job{{Name: "slow", Key: "k", Modules: billing, Takes: 2 * time.Second}, badJob}
		for i := range 60 {
			publish = append(publish, job{Name: "backlog", Key: strconv.Itoa(i), Modules: billing, Takes: 250 * time.Millisecond})
		}
		require.Equal(s, 3, s.restartUntilDone(publish...))
		s.requireDead("billing", "bad")
	})
}
