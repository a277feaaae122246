package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"
)

// A retryBudget, shared by all callers of one service, holds retries to a tenth
// of the requests. A retry runs up a debt of 10, and each request pays off 1.
// The zero value is ready to use, with credit for 10 retries.
type retryBudget struct {
	mu   sync.Mutex
	debt int
}

// add changes the debt, unless that would take it over the limit.
func (b *retryBudget) add(n int) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.debt+n > 100 {
		return false
	}
	b.debt = max(b.debt+n, 0) // a quiet week does not save up for a storm
	return true
}

func (b *retryBudget) do(ctx context.Context, r Retrier, f func(context.Context) error) error {
	b.add(-1)
	return r.Do(ctx, func(ctx context.Context) error {
		err := f(ctx)
		if err == nil || ctx.Err() != nil || errors.Is(err, ErrNotRetryable) || b.add(10) {
			return err
		}
		return NoRetry(fmt.Errorf("retry budget spent: %w", err))
	})
}

// Without a budget, a service that is down gets 13 times its usual load, just
// when it can least bear it.
func ExampleNoRetry_budget() {
	r := Retrier{Delays: make([]time.Duration, 12)} // 13 calls, as by default, with no waits
	var budget retryBudget
	calls := 0
	for range 1000 {
		_ = budget.do(context.Background(), r, func(context.Context) error { calls++; return errors.New("503") })
	}
	fmt.Printf("%.1f calls for each request\n", float64(calls)/1000)
	// Output: 1.1 calls for each request
}
