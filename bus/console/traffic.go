package console

import (
	"maps"
	"time"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/bus/internal/manifest"
	"github.com/plugbus/plugbus/bus/internal/observe"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const (
	rateWindow    = 10 * time.Second
	minRateWindow = time.Second // or the first event of a process would read as hundreds a second
	bucketWidth   = 100 * time.Millisecond
	buckets       = int64(rateWindow / bucketWidth)
)

// traffic counts what each client publishes and handles in this process. It is apart from the
// history's records, where a busy client would push out a quiet one. The history's lock guards it.
type traffic struct {
	began      time.Time
	published  map[publisher]*meter
	handled    map[string]*meter // by client
	dropErrors map[string]string // of the clients whose latest attempt dropped its event, which leaves nothing in the store
}

type publisher struct{ client, topic string }

func newTraffic() traffic {
	return traffic{began: time.Now(), published: map[publisher]*meter{}, handled: map[string]*meter{}, dropErrors: map[string]string{}}
}

func (t *traffic) countPublication(e *driver.Event, at int64) {
	meterOf(t.published, publisher{e.Source, e.Topic}).add(at)
}

func (t *traffic) countAttempt(a *observe.Attempt) {
	if a.Outcome == observe.Handled {
		meterOf(t.handled, a.Client).add(a.End.UnixNano())
	}
	if a.Outcome == observe.Dropped {
		t.dropErrors[a.Client] = a.Failure.Text
	} else if len(t.dropErrors) > 0 {
		delete(t.dropErrors, a.Client)
	}
}

// trafficReport is the traffic at one time.
type trafficReport struct {
	publications map[publisher]consoleapi.Publication
	handledRates map[string]float64
	dropErrors   map[string]string
}

func (t *traffic) report(now time.Time) trafficReport {
	seconds := min(max(now.Sub(t.began), minRateWindow), rateWindow).Seconds()
	report := trafficReport{map[publisher]consoleapi.Publication{}, map[string]float64{}, maps.Clone(t.dropErrors)}
	for p, m := range t.published {
		report.publications[p] = consoleapi.Publication{Client: p.client, Topic: p.topic, Count: m.total, Rate: float64(m.recent(now)) / seconds}
	}
	for client, m := range t.handled {
		report.handledRates[client] = float64(m.recent(now)) / seconds
	}
	return report
}

// publicationsOf lists each topic of the modules that run here, also if nothing was published on it.
func (r trafficReport) publicationsOf(modules []manifest.Module) []consoleapi.Publication {
	all := []consoleapi.Publication{}
	for _, m := range modules {
		if m.Absent {
			continue
		}
		for _, topic := range m.Publishes {
			p := r.publications[publisher{m.Name, topic.Name}]
			p.Client, p.Topic = m.Name, topic.Name
			all = append(all, p)
		}
	}
	return all
}

func (r trafficReport) fillIn(client *consoleapi.Client) {
	client.HandledRate = r.handledRates[client.Name]
	for _, topic := range client.Publishes {
		p := r.publications[publisher{client.Name, topic}]
		client.Published += p.Count
		client.PublishedRate += p.Rate
	}
}

// meter counts events, in total and in a ring of buckets that spans the rate's window.
type meter struct {
	total uint64
	ring  [buckets]bucket
}

type bucket struct{ number, events int64 }

func meterOf[K comparable](meters map[K]*meter, key K) *meter {
	m := meters[key]
	if m == nil {
		m = new(meter)
		meters[key] = m
	}
	return m
}

func (m *meter) add(unixNano int64) {
	m.total++
	number := max(unixNano, 0) / int64(bucketWidth)
	b := &m.ring[number%buckets]
	if b.number != number {
		*b = bucket{number: number}
	}
	b.events++
}

// recent counts the events of the window that ends now.
func (m *meter) recent(now time.Time) (events int64) {
	latest := now.UnixNano() / int64(bucketWidth)
	for _, b := range &m.ring {
		if latest-buckets < b.number && b.number <= latest {
			events += b.events
		}
	}
	return events
}
