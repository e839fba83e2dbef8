package app_test

import (
	"context"
	"log"
	"os"

	"github.com/plugbus/plugbus/app"
)

func ExampleDemo() {
	// Up to 20 orders, it also tells what each module did with each.
	err := app.Demo(context.Background(), app.Config{Modules: app.Modules}, app.DemoOptions{Orders: 21, Out: os.Stdout})
	if err != nil {
		log.Fatal(err)
	}
	// Output:
	// analytics has counted 21 placed and 21 shipped for mugshop in all
	// placed 21, shipped 21, emails 42
}
