// Package shippingevents is what shipping tells the other modules, and all of it
// that they may import.
package shippingevents
