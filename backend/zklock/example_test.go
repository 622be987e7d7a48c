package zklock_test

import (
	"context"
	"log"
	"os"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/zklock"
)

func ExampleNew() {
	locks := dibs.New(zklock.New([]string{"zk1", "zk2", "zk3"}, "/locks",
		zklock.WithDigestAuth("billing", os.Getenv("ZK_PASSWORD")),
		zklock.WithTLS(nil),
	))
	defer locks.Close()

	// This also excludes Curator's InterProcessMutex on /locks/invoices.
	err := locks.Do(context.Background(), "invoices", func(ctx context.Context) error {
		log.Print("billing with token ", dibs.FromContext(ctx, "invoices").Token())
		return nil
	})
	if err != nil {
		log.Print(err)
	}
}
