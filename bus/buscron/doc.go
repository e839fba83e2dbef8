// Package buscron is a module that publishes a [Tick] on a cron schedule. Other
// modules subscribe to it as to any topic, and the graph shows it as the publisher.
//
//	var NightlyTopic = bus.NewTopic[buscron.Tick]("nightly")
//
//	var Module = buscron.Module("cron", buscron.Schedule{Topic: NightlyTopic, Cron: "0 2 * * *", Zone: "Europe/Berlin"})
//
// Each tick is published once, however many replicas run the module. After
// downtime the latest tick that was missed is published, and no earlier one.
// A schedule that is changed or removed publishes nothing more once the last
// process that has it is gone. On the fake bus, Advance brings the ticks.
//
// docs/reference/timers.md has the syntax, and what happens when the clocks change.
package buscron
