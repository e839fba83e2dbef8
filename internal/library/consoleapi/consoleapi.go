// Package consoleapi is the JSON that the console serves, and that its page and
// the plugbus command read. docs/reference/console.md lists the routes.
package consoleapi

// Header is in every answer, and tells a console from any other server.
const Header = "Plugbus-Console"

// NoRoute begins the Error for a route that the console lacks. Its status is also that of an
// unknown client, so the command knows an older console by this text, which must not change.
const NoRoute = "the API has no route"

// Failure is the body of every answer whose status is 400 or more.
type Failure struct {
	Error string `json:"error"`
	Count int    `json:"count,omitempty"` // the events that a change had acted on before it failed
}
