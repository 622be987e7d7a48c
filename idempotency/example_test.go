package idempotency_test

import (
	"fmt"
	"log"
	"net/http"
	"net/http/httptest"

	"github.com/dibs/dibs"
	"github.com/dibs/dibs/backend/memlock"
	"github.com/dibs/dibs/idempotency"
)

func Example() {
	locks := dibs.New(memlock.New())
	defer locks.Close()

	account := func(r *http.Request) string {
		user, _, _ := r.BasicAuth() // which your authentication, further out, has checked
		return user
	}
	once, err := idempotency.New(locks, account, idempotency.WithKeyRequired())
	if err != nil {
		log.Print(err)
		return
	}
	charges := 0
	handler := once(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		charges++
		w.WriteHeader(http.StatusCreated)
		fmt.Fprintf(w, "charge %d", charges)
	}))

	for range 2 {
		request := httptest.NewRequest(http.MethodPost, "/charges", nil)
		request.SetBasicAuth("shop-1", "")
		request.Header.Set("Idempotency-Key", "order-42")
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		fmt.Printf("%d %s, replayed: %q\n", response.Code, response.Body, response.Header().Get("Idempotent-Replayed"))
	}
	// Output:
	// 201 charge 1, replayed: ""
	// 201 charge 1, replayed: "true"
}
