package app

import (
	"cmp"
	"net/url"
	"os"
	"slices"
	"strings"
	"unicode/utf8"

	"go.uber.org/zap"
)

// otelEnv reads the standard OTEL_ variables that Go's SDK leaves to the app.
// As OpenTelemetry specifies, an empty one is unset, case does not matter, and
// an unknown value is ignored with a warning.
type otelEnv struct{ log *zap.Logger }

func (e otelEnv) disabled() bool { return e.choice("OTEL_SDK_DISABLED", "true", "false") == "true" }

// tracesWanted differs from OpenTelemetry's default, which is to export to
// localhost when nothing is set.
func (e otelEnv) tracesWanted() bool {
	const name = "OTEL_TRACES_EXPORTER"
	var exporters []string
	for value := range strings.SplitSeq(os.Getenv(name), ",") {
		exporters = append(exporters, e.known(name, value, "otlp", "none"))
	}
	switch {
	case slices.Contains(exporters, "otlp"):
		return true
	case slices.Contains(exporters, "none"):
		return false
	default:
		return setting("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT") != "" || setting("OTEL_EXPORTER_OTLP_ENDPOINT") != ""
	}
}

// tracesProtocol is empty for the default.
func (e otelEnv) tracesProtocol() string {
	protocols := []string{"http/protobuf", "http/json", "grpc"}
	return cmp.Or(e.choice("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocols...), e.choice("OTEL_EXPORTER_OTLP_PROTOCOL", protocols...))
}

// discardMalformedAttributes drops all of OTEL_RESOURCE_ATTRIBUTES if a part is
// bad, as the specification asks. It has to unset the variable, because each of
// the SDK's providers reads it again and keeps the parts that it can parse.
func (e otelEnv) discardMalformedAttributes() error {
	const name = "OTEL_RESOURCE_ATTRIBUTES"
	if setting(name) == "" {
		return nil
	}
	for pair := range strings.SplitSeq(setting(name), ",") {
		if !isAttribute(pair) {
			e.log.Warn("ignoring all of "+name+"; write it as key=value,key=value, in percent-encoded UTF-8", zap.String("malformed", pair))
			return os.Unsetenv(name)
		}
	}
	return nil
}

func isAttribute(pair string) bool {
	key, encoded, found := strings.Cut(pair, "=")
	value, err := url.PathUnescape(encoded)
	return found && err == nil && strings.TrimSpace(key) != "" && utf8.ValidString(key) && utf8.ValidString(value)
}

// choice returns which of the choices the variable holds, or "".
func (e otelEnv) choice(name string, choices ...string) string {
	return e.known(name, os.Getenv(name), choices...)
}

// known returns which of the choices a value of the variable is, or "".
func (e otelEnv) known(name, value string, choices ...string) string {
	value = strings.ToLower(strings.TrimSpace(value))
	if value != "" && !slices.Contains(choices, value) {
		e.log.Warn("ignoring an unknown value of "+name, zap.String("value", value), zap.Strings("known", choices))
		return ""
	}
	return value
}

func setting(name string) string { return strings.TrimSpace(os.Getenv(name)) }
