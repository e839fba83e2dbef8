package story

import (
	"context"
	"log"
	"os"
)

// Main runs an example on the database that DATABASE_URL names, and exits if that fails.
func Main(run func(ctx context.Context, url string) error) {
	url := os.Getenv("DATABASE_URL")
	if url == "" {
		log.Fatal("DATABASE_URL is not set; set it to a PostgreSQL database in which the example may make tables, such as postgres://localhost/scratch?sslmode=disable")
	}
	if err := run(context.Background(), url); err != nil {
		log.Fatal(err)
	}
}
