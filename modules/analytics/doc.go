// Package analytics counts each shop's placed and shipped orders. It only
// subscribes, and no other module knows of it. It shows handlers that take a batch.
package analytics
