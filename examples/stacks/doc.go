// Package stacks has a runnable example for each of several libraries, in a
// module of their own so that plugbus does not depend on those. To run one:
//
//	DATABASE_URL='postgres://localhost/scratch?sslmode=disable' go run ./gorm
//
// docs/howto/libraries.md explains them.
package stacks
