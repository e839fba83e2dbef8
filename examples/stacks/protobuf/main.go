// Protobuf sends a message with a oneof through PostgreSQL, as protojson. It
// shows a commit, a rollback, and a retry whose work Once does not repeat.
//
//	DATABASE_URL=postgres://… go run .
package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"log"
	"os"

	_ "github.com/jackc/pgx/v5/stdlib"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/sqlstore"
	"github.com/plugbus/plugbus/examples/stacks/protobuf/internal/paymentpb"
)

const tables = `
CREATE TABLE IF NOT EXISTS protobuf_payments (order_id text NOT NULL, cents bigint NOT NULL);
CREATE TABLE IF NOT EXISTS protobuf_receipts (order_id text NOT NULL, line text NOT NULL)`

var errDeclined = errors.New("the bank declined")

func main() {
	url := os.Getenv("DATABASE_URL")
	if url == "" {
		log.Fatal("set DATABASE_URL to the URL of a PostgreSQL database")
	}
	if err := run(context.Background(), url, os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, url string, stdout io.Writer) (err error) {
	db, err := sql.Open("pgx", url)
	if err != nil {
		return err
	}
	defer db.Close()
	if _, err := db.ExecContext(ctx, tables); err != nil {
		return err
	}
	store, err := sqlstore.Open(ctx, db, sqlstore.Options{})
	if err != nil {
		return err
	}
	b, err := bus.New(bus.Options{Store: store})
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, b.Stop(ctx)) }()

	s := &shop{db: db, out: log.New(stdout, "", 0)}
	if err := s.connect(ctx, b); err != nil {
		return err
	}
	card := &paymentpb.PaymentTaken_Card{Card: &paymentpb.Card{LastDigits: "4242"}}
	voucher := &paymentpb.PaymentTaken_VoucherCode{VoucherCode: "SPRING"}
	for _, payment := range []*paymentpb.PaymentTaken{
		{OrderId: "93", Cents: 1250, Method: card},
		{OrderId: "94", Cents: 999_900, Method: card},
		{OrderId: "95", Cents: 500, Method: voucher},
	} {
		switch err := s.take(ctx, payment); {
		case errors.Is(err, errDeclined):
			s.out.Printf("order %s: rolled back, as %v", payment.GetOrderId(), err)
		case err != nil:
			return err
		default:
			s.out.Printf("order %s: committed", payment.GetOrderId())
		}
	}

	// Delivery begins only now, so that the lines come in one order.
	if err := b.Start(ctx); err != nil {
		return err
	}
	return b.Flush(ctx)
}

type shop struct {
	db    *sql.DB
	out   *log.Logger
	taken *bus.Publisher[*paymentpb.PaymentTaken]
}

func (s *shop) connect(ctx context.Context, b *bus.Bus) error {
	payments, err := b.NewClient("payments", bus.ClientOptions{})
	if err != nil {
		return err
	}
	s.taken, err = bus.NewPublisher(payments, paymentTaken)
	if err != nil {
		return err
	}
	receipts, err := b.NewClient("receipts", bus.ClientOptions{})
	if err != nil {
		return err
	}
	_, err = bus.Subscribe(ctx, receipts, paymentTaken, s.onPaymentTaken)
	return err
}

// take commits the row and the event together, or neither.
func (s *shop) take(ctx context.Context, payment *paymentpb.PaymentTaken) error {
	return bus.Transact(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		_, err := tx.ExecContext(ctx, "INSERT INTO protobuf_payments VALUES ($1, $2)", payment.GetOrderId(), payment.GetCents())
		if err != nil {
			return err
		}
		if err := s.taken.Publish(ctx, payment); err != nil {
			return err
		}
		if payment.GetCents() > 100_000 {
			return errDeclined
		}
		return nil
	})
}

// onPaymentTaken fails after its work for a voucher, and so gets that event twice.
func (s *shop) onPaymentTaken(ctx context.Context, e bus.Event[*paymentpb.PaymentTaken]) error {
	order, outcome := e.Payload.GetOrderId(), "Once skipped the receipt"
	err := bus.Once(ctx, s.db, func(ctx context.Context, tx *sql.Tx) error {
		line := receiptLine(e.Payload)
		outcome = "receipt for " + line
		_, err := tx.ExecContext(ctx, "INSERT INTO protobuf_receipts VALUES ($1, $2)", order, line)
		return err
	})
	if err != nil {
		return err
	}
	s.out.Printf("order %s, attempt %d: %s", order, e.Attempt, outcome)
	if e.Payload.GetVoucherCode() != "" && e.Attempt == 1 {
		return errors.New("failing on purpose, to show a retry")
	}
	return nil
}

func receiptLine(payment *paymentpb.PaymentTaken) string {
	switch method := payment.GetMethod().(type) {
	case *paymentpb.PaymentTaken_Card:
		return fmt.Sprintf("%d cents by card %s", payment.GetCents(), method.Card.GetLastDigits())
	case *paymentpb.PaymentTaken_VoucherCode:
		return fmt.Sprintf("%d cents by voucher %s", payment.GetCents(), method.VoucherCode)
	default: // a method that only a newer version knows
		return fmt.Sprintf("%d cents", payment.GetCents())
	}
}
