// Package commerce takes orders. It saves each one and publishes order-placed in
// one transaction, so neither happens without the other.
package commerce
