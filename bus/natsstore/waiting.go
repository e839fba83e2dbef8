package natsstore

import (
	"context"
	"errors"

	"github.com/plugbus/plugbus/bus/internal/driver"
)

func (s *store) Waiting(context.Context, string, int64, int) ([]driver.WaitingEvent, error) {
	return nil, errors.ErrUnsupported
}

func (s *store) RetryNow(context.Context, string, []driver.ID) (int, error) {
	return 0, errors.ErrUnsupported
}

func (s *store) GiveUp(context.Context, string, []driver.ID) (int, error) {
	return 0, errors.ErrUnsupported
}
