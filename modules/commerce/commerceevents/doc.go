// Package commerceevents is what commerce tells the other modules, and all of it
// that they may import.
package commerceevents
