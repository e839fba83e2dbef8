package main

import (
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// alarm sleeps more exactly than time.Sleep. On Linux, Go's poller waits in whole
// milliseconds, so other connections' traffic can stretch a sleep of one to two.
// A timer that is a file wakes the poller on time.
type alarm struct {
	descriptor int
	file       *os.File
}

func newAlarm() (*alarm, error) {
	descriptor, err := unix.TimerfdCreate(unix.CLOCK_MONOTONIC, unix.TFD_NONBLOCK|unix.TFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return &alarm{descriptor, os.NewFile(uintptr(descriptor), "alarm")}, nil
}

func (a *alarm) sleep(span time.Duration) error {
	if span <= 0 {
		return nil
	}
	setting := unix.ItimerSpec{Value: unix.NsecToTimespec(span.Nanoseconds())}
	if err := unix.TimerfdSettime(a.descriptor, 0, &setting, nil); err != nil {
		return err
	}
	var expirations [8]byte
	_, err := a.file.Read(expirations[:])
	return err
}

func (a *alarm) close() { _ = a.file.Close() }
