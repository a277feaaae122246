package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// Retries multiply when they nest. Wrap the inner Do in NoRetry: once it has
// given up, so does the outer, which still retries the job's other steps.
func ExampleNoRetry_nested() {
	r := Retrier{Delays: make([]time.Duration, 12)} // 13 calls, as by default, with no waits
	ctx, calls := context.Background(), 0
	deadService := func(context.Context) error { calls++; return errors.New("503") }

	err := r.Do(ctx, func(ctx context.Context) error { return r.Do(ctx, deadService) })
	fmt.Println(calls, "calls:", err)

	calls = 0
	err = r.Do(ctx, func(ctx context.Context) error { return NoRetry(r.Do(ctx, deadService)) })
	fmt.Println(calls, "calls:", err)
	// Output:
	// 169 calls: retries exhausted on attempt 13: retries exhausted on attempt 13: 503
	// 13 calls: not retryable: retries exhausted on attempt 13: 503
}
