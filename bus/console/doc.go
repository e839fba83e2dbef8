// Package console is the operator's page for a bus, and the JSON API behind that
// page and the plugbus command.
//
// It shows the modules and topics with their rates and backlogs, what became of
// each event, its flow, the dead letters by cause, waiting events and timers. With
// [Options.AllowChanges] it also redrives, discards, retries, gives up, pauses and resumes.
//
//	mux.Handle("/admin/bus/", console.New(b, console.Options{Token: token}))
//
// # Access
//
// Whoever reaches the handler can read keys, errors and payloads. Set
// [Options.Token], or put the handler behind your own authentication. Listening
// on loopback is not enough by itself, because a web page can point a host name
// of its own there: without a token, also refuse unknown Host headers.
//
// # History
//
// The console remembers this process's latest 50,000 publications and attempts,
// within 32 MiB. It encodes a payload only when someone looks at it, and
// publishers never wait for a reader. Dead letters, and a durable store's retained
// events with their outcomes, are read from the store, so every process shows them.
// On a database, a process with a console also keeps an index of those events.
package console
