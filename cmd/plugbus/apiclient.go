package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/plugbus/plugbus/internal/library/consoleapi"
)

const requestTimeout = time.Minute

// consoleFlags are common to the operator commands.
type consoleFlags struct {
	Console string `default:"http://127.0.0.1:8081" env:"PLUGBUS_CONSOLE" placeholder:"ADDRESS" help:"The console's address (${default})."`
	Token   string `env:"PLUGBUS_TOKEN" help:"The console's token, if it has one."`
	JSON    bool   `help:"Print JSON, for scripts."`
}

// address reads --console as people type it, or copy it from the browser.
func (f *consoleFlags) address() (*url.URL, error) {
	text := strings.TrimSpace(f.Console)
	if text != "" && strings.Trim(text, "0123456789") == "" {
		text = ":" + text
	}
	if strings.HasPrefix(text, ":") {
		text = "127.0.0.1" + text
	}
	if !strings.Contains(text, "://") {
		text = "http://" + text
	}
	u, err := url.Parse(text)
	if err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https" {
		return nil, exitWith(exitUsage, "%q is not a console's address; use one like 127.0.0.1:8081 or https://example.com/admin/bus", f.Console)
	}
	u.RawQuery, u.Fragment = "", ""
	return u, nil
}

func apiGet[T any](ctx context.Context, f *consoleFlags, route string, query url.Values) (T, error) {
	return apiCall[T](ctx, f, http.MethodGet, route, query, nil)
}

func apiPost(ctx context.Context, f *consoleFlags, route string, change consoleapi.Change) (consoleapi.Changed, error) {
	body, _ := json.Marshal(change) // it holds nothing that can fail
	return apiCall[consoleapi.Changed](ctx, f, http.MethodPost, route, nil, bytes.NewReader(body))
}

func apiCall[T any](ctx context.Context, f *consoleFlags, method, route string, query url.Values, body io.Reader) (answer T, err error) {
	console, err := f.address()
	if err != nil {
		return answer, err
	}
	target := console.JoinPath("api", route)
	target.RawQuery = query.Encode()
	request, err := http.NewRequestWithContext(ctx, method, target.String(), body)
	if err != nil {
		return answer, err
	}
	request.Header.Set("Content-Type", "application/json")
	if token := strings.TrimSpace(f.Token); token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := (&http.Client{Timeout: requestTimeout}).Do(request)
	if err != nil && method == http.MethodPost && !failedToConnect(err) {
		return answer, exitWith(exitUnreachable, "the console at %s did not answer: %w; it may have made some or all of the change, so look at what is left", console.Redacted(), errors.Unwrap(err))
	}
	if err != nil {
		return answer, exitWith(exitUnreachable, "cannot reach the console at %s: %w; start the app with its console, or set --console", console.Redacted(), errors.Unwrap(err))
	}
	defer response.Body.Close()

	var failure consoleapi.Failure
	isConsole := response.Header.Get(consoleapi.Header) != ""
	switch decoder := json.NewDecoder(response.Body); {
	case isConsole && response.StatusCode == http.StatusOK && decoder.Decode(&answer) == nil:
		return answer, nil
	case response.StatusCode == http.StatusUnauthorized:
		return answer, exitWith(exitRefused, "the console's token is missing or wrong; set PLUGBUS_TOKEN or --token")
	case !isConsole || decoder.Decode(&failure) != nil || failure.Error == "":
		return answer, exitWith(exitUnreachable, "%s does not answer as a console (HTTP status %d); set --console to the address of the console's page", console.Redacted(), response.StatusCode)
	}
	if strings.HasPrefix(failure.Error, consoleapi.NoRoute) {
		return answer, fmt.Errorf("the console at %s is older than this command, and has no api/%s; build the app with a newer plugbus", console.Redacted(), route)
	}
	return answer, describeFailure(response.StatusCode, failure)
}

func failedToConnect(err error) bool {
	failure, ok := errors.AsType[*net.OpError](err)
	return ok && failure.Op == "dial"
}

func describeFailure(status int, failure consoleapi.Failure) error {
	text := oneLine(failure.Error)
	if failure.Count > 0 {
		text += fmt.Sprintf(" (it had already acted on %d)", failure.Count)
	}
	switch status {
	case http.StatusBadRequest:
		return exitWith(exitUsage, "%s", text)
	case http.StatusForbidden:
		return exitWith(exitRefused, "%s", text)
	case http.StatusNotFound:
		return exitWith(exitNotFound, "%s", text)
	case http.StatusConflict:
		return errors.New(text)
	default:
		return fmt.Errorf("the console failed: %s", text)
	}
}
