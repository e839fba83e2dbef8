//go:build !linux

package main

import "time"

// alarm is time.Sleep here. The measured round trip shows how exact that is.
type alarm struct{}

func newAlarm() (*alarm, error) { return &alarm{}, nil }

func (*alarm) sleep(span time.Duration) error {
	time.Sleep(span)
	return nil
}

func (*alarm) close() {}
