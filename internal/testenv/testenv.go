// Package testenv gives tests the real parts that they run against.
package testenv

import (
	"os"
	"testing"
)

// Missing skips the test for lack of a program, and says how to get it. With
// CI=true it fails instead.
func Missing(t testing.TB, program, howToGetIt string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("%s is missing: %s", program, howToGetIt)
	}
	t.Skipf("%s is missing: %s", program, howToGetIt)
}
