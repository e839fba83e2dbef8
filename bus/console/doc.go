// Package console is the operator's page for a bus, and the JSON API behind that
// page and the plugbus command.
//
// It shows the module graph with rates and backlogs, recent events, each event's
// flow with every attempt and error, and the dead letters. With
// [Options.AllowChanges] it also redrives, discards, pauses and resumes, and
// its API retries or gives up waiting events.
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
// publishers never wait for a reader. Dead letters and a durable store's retained
// events are read from the store, so they show even when the history lacks them.
package console
