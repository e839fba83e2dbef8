package main

import "fmt"

// moduleRow is one figure of a round.
type moduleRow struct {
	title  string
	on     func(moduleStore) bool // the stores that have this figure
	figure func(twoStarts) float64
}

func anyStore(moduleStore) bool      { return true }
func onSQL(s moduleStore) bool       { return !s.jetStream }
func onJetStream(s moduleStore) bool { return s.jetStream }

func moduleRows() []moduleRow {
	return []moduleRow{
		{"First start: seconds", anyStore, func(r twoStarts) float64 { return r.first.StartSeconds }},
		{"First start: statements", anyStore, func(r twoStarts) float64 { return r.first.Start.Statements }},
		{"First start: requests", onJetStream, func(r twoStarts) float64 { return r.first.Start.Requests }},
		{"Restart: seconds", anyStore, func(r twoStarts) float64 { return r.again.StartSeconds }},
		{"Restart: statements", anyStore, func(r twoStarts) float64 { return r.again.Start.Statements }},
		{"Restart: requests", onJetStream, func(r twoStarts) float64 { return r.again.Start.Requests }},
		{"Idle: statements/s", anyStore, func(r twoStarts) float64 { return r.again.Idle.Statements }},
		{"Idle: transactions/s", anyStore, func(r twoStarts) float64 { return r.again.Idle.Transactions }},
		{"Idle: requests/s", onJetStream, func(r twoStarts) float64 { return r.again.Idle.Requests }},
		{"Idle: new connections/s", anyStore, func(r twoStarts) float64 { return r.again.Idle.Connections }},
		{"Idle: CPU, ms/s", anyStore, func(r twoStarts) float64 { return r.again.Idle.CPU }},
		{"Busy: events/s", anyStore, func(r twoStarts) float64 { return r.again.EventsASecond }},
		{"Busy: statements/s", anyStore, func(r twoStarts) float64 { return r.again.Busy.Statements }},
		{"Busy: transactions/s", anyStore, func(r twoStarts) float64 { return r.again.Busy.Transactions }},
		{"Busy: requests/s", onJetStream, func(r twoStarts) float64 { return r.again.Busy.Requests }},
		{"Busy: new connections/s", anyStore, func(r twoStarts) float64 { return r.again.Busy.Connections }},
		{"Busy: CPU, ms/s", anyStore, func(r twoStarts) float64 { return r.again.Busy.CPU }},
		{"Connections at the peak", anyStore, func(r twoStarts) float64 { return float64(max(r.first.PeakConnections, r.again.PeakConnections)) }},
		{"Memory, MiB", anyStore, func(r twoStarts) float64 { return r.again.MemoryBytes / (1 << 20) }},
	}
}

// moduleGoal is the most that ten times the modules may multiply a figure by.
type moduleGoal struct {
	growth float64
	moduleRow
}

// moduleGoals judges each event and not each second, or a store would pass by falling behind.
func moduleGoals() []moduleGoal {
	return []moduleGoal{
		{10, moduleRow{"First start", anyStore, func(r twoStarts) float64 { return r.first.StartSeconds }}},
		{10, moduleRow{"Restart", anyStore, func(r twoStarts) float64 { return r.again.StartSeconds }}},
		{flat, moduleRow{"Statements for each event", onSQL, func(r twoStarts) float64 { return r.again.Busy.Statements / r.again.EventsASecond }}},
		{flat, moduleRow{"Transactions for each event", onSQL, func(r twoStarts) float64 { return r.again.Busy.Transactions / r.again.EventsASecond }}},
		{flat, moduleRow{"Requests for each event", onJetStream, func(r twoStarts) float64 { return r.again.Busy.Requests / r.again.EventsASecond }}},
	}
}

// samples returns the row's figure from each round, for both sizes.
func (row moduleRow) samples(m storeRounds) (small, large sample) {
	if !row.on(m.store) {
		return nil, nil
	}
	for round := range m.small {
		small = append(small, row.figure(m.small[round]))
		large = append(large, row.figure(m.large[round]))
	}
	return small, large
}

// moduleTables has the figures in one table, and their growth in a second.
func moduleTables(measured []storeRounds, small, large int) *table {
	t := newTable("Store, and modules")
	t.below = newTable(fmt.Sprintf("Growth from %d to %d modules", small, large))
	for _, m := range measured {
		t.header = append(t.header, fmt.Sprintf("%s, %d", m.store.name, small), fmt.Sprintf("%s, %d", m.store.name, large))
		t.below.header = append(t.below.header, m.store.name)
		t.notes = append(t.notes, m.version)
	}
	for _, row := range moduleRows() {
		cells := []string{row.title}
		for _, m := range measured {
			few, many := row.samples(m)
			cells = append(cells, few.String(), many.String())
		}
		t.add(cells...)
	}
	for _, goal := range moduleGoals() {
		cells := []string{goal.title}
		for _, m := range measured {
			few, many := goal.samples(m)
			cells = append(cells, atMost(many.over(few), goal.growth, "×"))
		}
		t.below.add(cells...)
	}
	return t
}
