// Package payments holds a module of another name.
package payments
