// Package paymentsevents is all that shows where the module "billing" lives.
package paymentsevents

// Paid is a payload.
type Paid struct{}
