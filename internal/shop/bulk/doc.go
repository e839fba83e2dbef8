// Package bulk lets many writes share a statement or a commit, and so one wait
// for the disk. [Inserter] and [Transactor] are for work that the bus cannot
// group: handlers that call another system between their writes, and requests.
//
// They have no timer and no goroutine. One caller at a time leads: it gets a
// connection, and writes for itself and for all who are waiting by then. A lone
// caller is not delayed, and no call succeeds before its write is committed.
package bulk
