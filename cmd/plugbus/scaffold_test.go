package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

func TestTopicListsMayHaveSpacesAroundCommas(t *testing.T) {
	for typed, want := range map[string]string{
		"new x --subscribes a, b , c --publishes d": "new x --subscribes a,b,c --publishes d",
		"new --subscribes=a, b x":                   "new --subscribes=a,b x",
		"new x --subscribes a, --publishes d":       "new x --subscribes a, --publishes d",
		"tail a, b":                                 "tail a, b",
		"":                                          "",
	} {
		require.Equal(t, strings.Fields(want), rejoinTopics(strings.Fields(typed)))
	}
}
