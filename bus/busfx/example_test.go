package busfx_test

import (
	"context"
	"fmt"
	"log"

	"go.uber.org/fx"

	"github.com/plugbus/plugbus/bus"
	"github.com/plugbus/plugbus/bus/busfx"
)

type SignedUp struct{ Name string }

var SignedUpTopic = bus.NewTopic[SignedUp]("signed-up")

type Accounts struct{ signedUp *bus.Publisher[SignedUp] }

func NewAccounts(signedUp *bus.Publisher[SignedUp]) *Accounts { return &Accounts{signedUp} }

func (a *Accounts) SignUp(ctx context.Context, name string) error {
	return a.signedUp.Publish(ctx, SignedUp{name})
}

type Greeter struct{}

func (*Greeter) onSignedUp(_ context.Context, e bus.Event[SignedUp]) error {
	fmt.Println("welcome,", e.Payload.Name)
	return nil
}

func Example() {
	accountsModule := busfx.NewModule(bus.NewManifest("accounts", bus.Publishes(SignedUpTopic)), fx.Provide(NewAccounts))
	greeterModule := busfx.NewModule(bus.NewManifest("greeter", bus.Subscribes(SignedUpTopic, (*Greeter).onSignedUp)), fx.Supply(&Greeter{}))

	var accounts *Accounts
	app := fx.New(busfx.Register(accountsModule, greeterModule), fx.Populate(&accounts))
	ctx := context.Background()
	if err := app.Start(ctx); err != nil {
		log.Fatal(err)
	}
	if err := accounts.SignUp(ctx, "Ada"); err != nil {
		log.Fatal(err)
	}
	if err := app.Stop(ctx); err != nil {
		log.Fatal(err)
	}
	// Output: welcome, Ada
}
