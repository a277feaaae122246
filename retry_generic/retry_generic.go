// Retry for a call that returns a value, with a context to cancel it.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_generic, revision 1
//
// The waits are seconds: 13 calls, with 328 s of waiting in all.
//
//	user, err := RetryValue(ctx, "load user", nil, func(ctx context.Context) (User, error) {
//		return api.LoadUser(ctx, id)
//	})
//
// "Generic" means typed, not configurable. This copy is yours: see "Tailor it"
// at the end.
//
// The waits are exact, so callers that fail together come back together. For a
// service with many callers, short deadlines or Retry-After to honour, take
// retry-toolbox/retry_ctx. For a lock, take retry-toolbox/retry_sqlite_delays.
//
// Do not retry work that is unsafe to do twice, such as a payment: a call that
// timed out may have gone through. Do not wrap code that already retries: the
// calls multiply.

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"
)

// retryValueDelays is the wait after each failed call, in units of
// retryValueUnit. It starts short, for a blip, and ends long, for an outage. The
// numbers are from SQLite's busy handler; using them in a retry is Bill Mill's idea.
var retryValueDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

// Running total:            1  3  8  18  33  53  78 103 128 178 228  328

const retryValueUnit = time.Second

// ErrRetryLimit is in the error that [RetryValue] returns when the table runs out.
var ErrRetryLimit = errors.New("retry limit reached")

// RetryValue calls f until it succeeds, and returns its value. It stops sooner when
//   - ctx ends: the error matches ctx.Err();
//   - retryable rejects an error: that error comes back unchanged;
//   - the table runs out: the error matches [ErrRetryLimit].
//
// A nil retryable accepts every error. Whatever the reason for stopping, the
// value is T's zero value, and [errors.Is] and [errors.As] find f's last error.
// A panic in f is not recovered.
//
// Before each wait, RetryValue logs a warning to the default [slog.Logger]. The
// name is logged as given, so keep secrets out of it. URLs' query strings are
// hidden in the log, but not in the error that is returned.
//
// Each call of f must start from scratch. Open files and build requests inside
// f: a reader made outside it is used up by the first call.
func RetryValue[T any](ctx context.Context, name string, retryable func(error) bool,
	f func(context.Context) (T, error)) (T, error) {
	var zero T // a failed call's value may be half made, so it is never passed on
	var previous error

	// The context is asked before every call, not only in the select below:
	// when the timer and the context are both ready, select picks at random.
	for attempt := 1; ctx.Err() == nil; attempt++ {
		value, err := f(ctx)
		switch {
		case err == nil:
			// Even if ctx has just ended: the work is done, and a caller
			// told otherwise would do it again.
			return value, nil
		case ctx.Err() != nil:
			// Ask ctx, not err. A call that was cut short can return anything,
			// and a DeadlineExceeded may come from some shorter timeout in f.
			return zero, retryValueEnded(ctx, name, err, previous)
		case retryable != nil && !retryable(err):
			return zero, err
		case attempt > len(retryValueDelays):
			return zero, fmt.Errorf("%s: %w on attempt %d: %w", name, ErrRetryLimit, attempt, err)
		}
		previous = err

		wait := time.Duration(retryValueDelays[attempt-1]) * retryValueUnit
		text := retryValueURLQuery.ReplaceAllString(err.Error(), "$1?REDACTED")
		slog.WarnContext(ctx, "retrying", "name", name, "attempt", attempt, "wait", wait, "error", text)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return zero, retryValueEnded(ctx, name, previous, nil)
}

// retryValueEnded is the error for a context that has ended. Returning ctx.Err()
// alone is tempting, but "deadline exceeded" does not say what was failing. A
// call that was cut short says no more than that, so the failure before it is
// kept too. The last error goes first, where errors.As looks first.
func retryValueEnded(ctx context.Context, name string, last, before error) error {
	if last == nil {
		last = ctx.Err()
	} else if !errors.Is(last, ctx.Err()) {
		last = fmt.Errorf("%w; %w", last, ctx.Err())
	}
	if before != nil {
		return fmt.Errorf("%s: %w; before that: %w", name, last, before)
	}
	return fmt.Errorf("%s: %w", name, last)
}

// retryValueURLQuery matches a query string, to keep it out of the log: API keys
// travel there, and net/http puts the whole URL in its errors. In a quoted URL,
// which may hold spaces, it runs to the closing quote. Elsewhere it runs to the
// next space, and spares the placeholders in SQL's (?,?).
var retryValueURLQuery = regexp.MustCompile(`("[^\s"?]*|" *\w+://[^"?]*)\?(?:\\.|[^"\\])+|\?[^\s",)]\S*`)

// Tailor it: swap the lines marked - for the lines marked +.
//
// Wait in tenths of a second, 33 s in all:
//
//	- const retryValueUnit = time.Second
//	+ const retryValueUnit = 100 * time.Millisecond
//
// Keep going until the context ends, repeating the last wait:
//
//	- case attempt > len(retryValueDelays):
//	- return zero, fmt.Errorf("%s: %w on attempt %d: %w", name, ErrRetryLimit, attempt, err)
//
//	- wait := time.Duration(retryValueDelays[attempt-1]) * retryValueUnit
//	+ wait := time.Duration(retryValueDelays[min(attempt, len(retryValueDelays))-1]) * retryValueUnit
//
// Give each call 30 s, so that one that hangs is retried:
//
//	- value, err := f(ctx)
//	+ callCtx, cancel := context.WithTimeout(ctx, 30*time.Second)
//	+ value, err := f(callCtx)
//	+ cancel() // value must not need callCtx: read a response's body inside f
