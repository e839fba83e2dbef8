// Package notification emails customers when their order is placed and when it
// ships. It shows a handler whose work no transaction can cover, and a module with
// a retry policy of its own.
package notification
