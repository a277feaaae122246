package main

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// The example in trytryagain's README: four attempts, each error printed.
func ExampleRetrier_fromTrytryagain() {
	const ms = time.Millisecond
	r := Retrier{
		MaxAttempts: 4,                                                            // WithMaxAttempts
		OnError:     func(_ int, err error, _ time.Duration) { fmt.Println(err) }, // WithOnError
		Delays:      []time.Duration{1 * ms, 2 * ms, 4 * ms},                      // WithBackoff, written out
	}
	failure := errors.New("it broke")
	err := r.Do(context.Background(), func(context.Context) error {
		return failure // was "return err, true"
	})
	// ErrNotSuccessful, and WithPassThroughErrorHandler, which is always on.
	fmt.Println(errors.Is(err, ErrRetriesExhausted), errors.Is(err, failure))
	// Output:
	// it broke
	// it broke
	// it broke
	// it broke
	// true true
}

// WithBackoff, for waits that are computed at run time: a table of one 0 leaves
// every wait to RetryAfter.
func ExampleRetryAfter_fromTrytryagain() {
	r := Retrier{Delays: []time.Duration{0}, MaxAttempts: 4}
	r.OnError = func(_ int, _ error, wait time.Duration) { fmt.Print(wait.Truncate(time.Millisecond), " ") }
	var backoff time.Duration
	_ = r.Do(context.Background(), func(context.Context) error {
		backoff += time.Millisecond
		return RetryAfter(errors.New("it broke"), backoff)
	})
	// Output: 1ms 2ms 3ms 0s
}

// Stopping early, and ignoring the context.
func ExampleNoRetry_fromTrytryagain() {
	reject := func(context.Context) error { return NoRetry(errors.New("400")) } // was "return err, false"
	ctx, cancel := context.WithCancel(context.Background())
	cancel()

	err := Retrier{}.Do(ctx, reject)
	fmt.Println(ctx.Err() != nil)                 // IsContextDone
	fmt.Println(errors.Is(err, context.Canceled)) // ErrContextCanceled, IsCanceledContextError

	err = Retrier{}.Do(context.WithoutCancel(ctx), reject) // WithIgnoreCtx
	fmt.Println(errors.Is(err, ErrNotRetryable))           // ErrRequestNotRetriable
	// Output:
	// true
	// true
	// true
}
