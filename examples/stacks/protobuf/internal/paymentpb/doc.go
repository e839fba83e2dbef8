// Package paymentpb has the messages of payment.proto.
//
// To generate them again, install protoc, and run:
//
//	go install google.golang.org/protobuf/cmd/protoc-gen-go
//	go generate
package paymentpb

//go:generate protoc --go_out=. --go_opt=paths=source_relative payment.proto
