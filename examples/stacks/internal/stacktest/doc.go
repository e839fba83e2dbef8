// Package stacktest has the tests that all the examples share: one of the
// program, and a table of cases that each glue must pass on every store.
package stacktest
