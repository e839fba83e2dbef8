// Package drivertest tests the stores with database libraries that plugbus does
// not require. It is a module of its own, so that they stay out of users' builds.
package drivertest
