package console

import (
	"fmt"
	"strings"

	"github.com/plugbus/plugbus/bus/internal/driver"
	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

func describeEvent(e *driver.Event) consoleapi.Event {
	chain := e.Ancestry()
	event := consoleapi.Event{ID: e.ID.String(), Topic: e.Topic, Key: e.Key, Source: e.Source, PublishedAt: e.PublishedAt(), Flow: chain.Flow.String()}
	if chain.Cause != (driver.ID{}) {
		event.Cause = chain.Cause.String()
	}
	return event
}

func describeAttempt(a attempt) consoleapi.Attempt {
	return consoleapi.Attempt{Number: a.number, Start: a.start, End: a.end, Outcome: string(a.outcome), Error: a.text, Stack: a.stack}
}

func hasPayload(e *driver.Event) bool { return e.Payload != nil || e.Extra != nil && e.Data != nil }

// describeContent is the only way by which a payload or a header leaves the console.
func (c *console) describeContent(e *driver.Event) (content consoleapi.Content) {
	switch {
	case c.options.HidePayloads:
		return consoleapi.Content{PayloadNote: "This console hides payloads."}
	case !hasPayload(e):
		return consoleapi.Content{PayloadNote: "The history does not hold this payload: it is too old, or over 1 MiB."}
	}
	defer func() { // a payload's own MarshalJSON may panic, and the other dead letters must still show
		if cause := recover(); cause != nil {
			content.PayloadNote = fmt.Sprintf("Encoding this payload panics: %v", cause)
		}
	}()
	if e.Extra != nil {
		content.Headers = e.Headers
	}
	data := e.JSON()
	if len(data) > maxContentBytes {
		data, content.PayloadNote = data[:maxContentBytes], "Only the first 1 MiB of the payload is shown."
	}
	// This is the same JSON, as people would write it. The first pair steps over an escaped backslash.
	content.Payload = strings.NewReplacer(`\\`, `\\`, `\u003c`, "<", `\u003e`, ">", `\u0026`, "&").Replace(string(data))
	return content
}
