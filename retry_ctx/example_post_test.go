//go:build go1.24

package main

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
)

// A POST whose reply is lost may have been applied. It is safe to retry only if
// the server can recognise the repeat, by a key that every attempt sends.
func ExampleRetrier_Do_idempotentPost() {
	server := httptest.NewServer(bankThatLosesItsFirstReply())
	defer server.Close()

	key := rand.Text() // outside f: one key for all attempts
	err := Retrier{}.Do(context.Background(), func(ctx context.Context) error {
		body := strings.NewReader("pay 10") // inside f: a used reader would send nothing
		req, err := http.NewRequestWithContext(ctx, http.MethodPost, server.URL, body)
		if err != nil {
			return NoRetry(err)
		}
		req.Header.Set("Idempotency-Key", key)
		resp, err := server.Client().Do(req)
		if err != nil {
			return err
		}
		defer resp.Body.Close() //nolint:errcheck // The status is all that matters.

		// From download.go: it sorts the statuses, and reads Retry-After.
		return downloadStatusError(resp)
	})
	fmt.Println("error:", err)
	// Output:
	// applied "pay 10", and lost the reply
	// already applied "pay 10"
	// error: <nil>
}

func bankThatLosesItsFirstReply() http.HandlerFunc {
	var applied sync.Map
	return func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if _, seen := applied.LoadOrStore(r.Header.Get("Idempotency-Key"), true); !seen {
			fmt.Printf("applied %q, and lost the reply\n", body)
			panic(http.ErrAbortHandler)
		}
		fmt.Printf("already applied %q\n", body)
	}
}
