package topologytest_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/google/jsonschema-go/jsonschema"
	"github.com/stretchr/testify/require"
	otlp "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/encoding/prototext"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protodesc"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/descriptorpb"
	"google.golang.org/protobuf/types/dynamicpb"
	_ "google.golang.org/protobuf/types/known/durationpb"
	_ "google.golang.org/protobuf/types/known/structpb"
	_ "google.golang.org/protobuf/types/known/timestamppb"
	_ "google.golang.org/protobuf/types/known/wrapperspb"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/topology"
)

// paymentProto is a .proto file as protoc reads it, so that a test can edit it without running protoc.
const paymentProto = `name: "payment.proto" syntax: "proto3"
dependency: ["google/protobuf/timestamp.proto", "google/protobuf/duration.proto", "google/protobuf/struct.proto", "google/protobuf/wrappers.proto"]
message_type { name: "Payment"
	field { number: 1 name: "order_id" type: TYPE_STRING }
	field { number: 2 name: "cents" type: TYPE_INT64 }
	field { number: 3 name: "card" type_name: "Card" oneof_index: 0 }
	field { number: 4 name: "voucher" type: TYPE_BYTES oneof_index: 0 }
	field { number: 5 name: "tries" type: TYPE_UINT32 }
	field { number: 6 name: "at" type_name: ".google.protobuf.Timestamp" }
	field { number: 7 name: "took" type_name: ".google.protobuf.Duration" }
	field { number: 8 name: "tip" type_name: ".google.protobuf.UInt64Value" }
	field { number: 9 name: "extra" type_name: ".google.protobuf.Struct" }
	field { number: 10 name: "refunds" type_name: "Payment" label: LABEL_REPEATED }
	field { number: 11 name: "rates" type_name: "RatesEntry" label: LABEL_REPEATED }
	oneof_decl { name: "method" }
	nested_type { name: "RatesEntry" options { map_entry: true }
		field { number: 1 name: "key" type: TYPE_INT32 }
		field { number: 2 name: "value" type: TYPE_DOUBLE }
	}
}
message_type { name: "Card" field { number: 1 name: "brand" type_name: "Brand" } }
enum_type { name: "Brand" value { number: 0 name: "OTHER" } value { number: 1 name: "VISA" } }`

// payment returns an empty Payment, from the file with texts replaced.
func payment(t *testing.T, oldAndNew ...string) proto.Message {
	var description descriptorpb.FileDescriptorProto
	require.NoError(t, prototext.Unmarshal([]byte(strings.NewReplacer(oldAndNew...).Replace(paymentProto)), &description))
	file, err := protodesc.NewFile(&description, protoregistry.GlobalFiles)
	require.NoError(t, err)
	return dynamicpb.NewMessage(file.Messages().ByName("Payment"))
}

func protoShop[M proto.Message](like M, options protojson.MarshalOptions) []*bus.Manifest {
	return shopOn(bus.NewTopic[M]("paid").EncodedWith(
		func(m M) ([]byte, error) { return options.Marshal(m) },
		func(data []byte) (M, error) {
			m := like.ProtoReflect().New().Interface().(M)
			return m, protojson.Unmarshal(data, m)
		}))
}

func catalogue(t *testing.T, modules []*bus.Manifest) string {
	var out strings.Builder
	require.NoError(t, topology.Write(&out, "markdown", modules))
	return strings.ReplaceAll(out.String(), "`", "")
}

func TestTheCatalogueShowsProtojsonsFields(t *testing.T) {
	require.Contains(t, catalogue(t, protoShop(payment(t), protojson.MarshalOptions{})), `
| orderId | string |
| cents | quoted integer |
| card | object, in oneof method |
| card.brand | string enum (OTHER, VISA) |
| voucher | base64, in oneof method |
| tries | integer |
| at | date-time |
| took | protobuf-duration |
| tip | quoted integer |
| extra | map of any |
| refunds | array of recursive |
| rates | integer-keyed map of number |
`)
	generated := catalogue(t, protoShop(&otlp.Span{}, protojson.MarshalOptions{}))
	require.Contains(t, generated, "| attributes[].value.intValue | quoted integer, in oneof value |")
}

func TestAContractDescribesWhatProtojsonWritesWithItsOptions(t *testing.T) {
	message := payment(t)
	require.NoError(t, protojson.Unmarshal([]byte(`{
		"orderId": "93", "cents": "1250", "card": {"brand": "VISA"}, "tries": 2, "at": "2026-01-02T03:04:05Z", "took": "1.5s",
		"tip": "5", "extra": {"a": [1]}, "refunds": [{"voucher": "AQ=="}], "rates": {"-1": 0.5}}`), message))
	for _, options := range []protojson.MarshalOptions{{}, {UseProtoNames: true}, {UseEnumNumbers: true}} {
		dir, modules := t.TempDir(), protoShop(message, options)
		require.Empty(t, record(t, dir, modules).errors)
		require.Equal(t, &report{}, check(dir, modules))

		var contract jsonschema.Schema
		require.NoError(t, json.Unmarshal([]byte(filesIn(t, dir)["paid.schema.json"]), &contract))
		resolved, err := contract.Resolve(nil)
		require.NoError(t, err)
		var written map[string]any
		require.NoError(t, json.Unmarshal([]byte(options.Format(message)), &written))
		require.NoError(t, resolved.Validate(written))
		for name := range written {
			require.Contains(t, contract.Properties, name)
		}
	}
}

func TestAChangeThatProtojsonCannotReadBreaksTheContract(t *testing.T) {
	dir := t.TempDir()
	edited := func(oldAndNew ...string) []*bus.Manifest {
		return protoShop(payment(t, oldAndNew...), protojson.MarshalOptions{})
	}
	require.Empty(t, record(t, dir, edited()).errors)
	for want, edit := range map[string][]string{
		`field "voucher" was removed or renamed`:                 {`"voucher"`, `"coupon"`},
		`field "card.brand" was removed or renamed`:              {`"brand"`, `"make"`},
		`field "card.brand" no longer has the value VISA`:        {"VISA", "AMEX"},
		`field "cents" changed from quoted integer to number`:    {"TYPE_INT64", "TYPE_DOUBLE"},
		`field "tries" changed to a number type that cannot`:     {"TYPE_UINT32", "TYPE_INT32"},
		`field "at" changed from date-time to protobuf-duration`: {"protobuf.Timestamp", "protobuf.Duration"},
		`from integer-keyed map of number to boolean-keyed map`:  {"TYPE_INT32", "TYPE_BOOL"},
		`fields "card" and "tries" are now in one oneof`:         {"TYPE_UINT32", "TYPE_UINT32 oneof_index: 0"},
		`field "orderId" is now required`:                        {"proto3", "proto2", "TYPE_STRING", "TYPE_STRING label: LABEL_REQUIRED"},
	} {
		check(dir, edited(edit...)).requireOneError(t, want)
	}
	for _, harmless := range [][]string{
		{`"VISA" }`, `"VISA" } value { number: 2 name: "AMEX" }`},
		{`field { number: 5`, `field { number: 12 name: "wallet" type: TYPE_STRING oneof_index: 0 } field { number: 5`},
		{`"order_id"`, `"order" json_name: "orderId"`},
		{`"method"`, `"means"`},
	} {
		require.Empty(t, check(dir, edited(harmless...)).errors, harmless)
	}
}

func TestAnotherEncodingIsKnownByWhatItWritesForAnEmptyPayload(t *testing.T) {
	enveloped := func(field string) []*bus.Manifest {
		return shopOn(bus.NewTopic[*otlp.Span]("spans").EncodedWith(
			func(m *otlp.Span) ([]byte, error) { return json.Marshal(map[string]string{field: m.Name}) },
			func([]byte) (*otlp.Span, error) { return new(otlp.Span), nil }))
	}
	dir := t.TempDir()
	require.Empty(t, record(t, dir, enveloped("title")).errors)
	require.Equal(t, &report{}, check(dir, enveloped("title")))
	check(dir, enveloped("label")).requireOneError(t, `field "title" was removed or renamed`)
	check(dir, shop[*otlp.Span]("spans")).requireOneError(t, "give the topic protojson with EncodedWith")
}
