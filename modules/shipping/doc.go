// Package shipping makes a parcel for each order-placed, and publishes
// order-shipped. It is the smallest module that does both, and the one to read first.
package shipping
