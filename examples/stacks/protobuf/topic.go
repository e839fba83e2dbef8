package main

import (
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/examples/stacks/protobuf/internal/paymentpb"
)

var paymentTaken = protoTopic[*paymentpb.PaymentTaken]("payment-taken").
	KeyedBy((*paymentpb.PaymentTaken).GetOrderId)

// protoTopic returns a topic whose messages travel through protojson.
func protoTopic[M proto.Message](name string) bus.Topic[M] {
	marshal := func(m M) ([]byte, error) { return protojson.Marshal(m) }
	unmarshal := func(data []byte) (m M, err error) {
		m = m.ProtoReflect().New().Interface().(M)
		// In a rolling deploy, newer replicas send fields that this one does not know.
		err = protojson.UnmarshalOptions{DiscardUnknown: true}.Unmarshal(data, m)
		return m, err
	}
	return bus.NewTopic[M](name).EncodedWith(marshal, unmarshal)
}
