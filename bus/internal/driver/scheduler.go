package driver

import (
	"context"
	"time"
)

// OwnScheduler is the worker of a store that does not use a dispatcher.
type OwnScheduler interface {
	Next(context.Context) *Delivery
	Done(ctx context.Context, held []*Event) error
	Retry(ctx context.Context, failure Failure, wait time.Duration) error
	Bury(context.Context, Failure) error
}

// Scheduled is the Worker for an OwnScheduler.
type Scheduled struct{ OwnScheduler }

// IsOutage implements Worker. Such a store applies the rule in Retry and Bury.
func (Scheduled) IsOutage(context.Context, error) bool { return false }

// Settle implements Worker.
func (s Scheduled) Settle(ctx context.Context, o Outcome) error {
	switch o.Action {
	case Ack:
		return s.Done(ctx, o.Events)
	case Retry, Postpone:
		return s.Retry(ctx, o.Failure, o.Wait)
	case GiveUp:
		return s.Bury(ctx, o.Failure)
	}
	return nil
}
