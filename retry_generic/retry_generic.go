// Retry for a call that returns a value, with a context to cancel it.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_generic, revision 4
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
// The waits are exact, so callers that fail together also retry together. For a
// service with many callers or short deadlines, take retry-toolbox/retry_ctx.
// For a lock, take retry-toolbox/retry_sqlite_delays.
//
// Do not retry work that is unsafe to do twice, such as a payment: a call that
// timed out may still have succeeded. Do not wrap code that already retries:
// 13 calls inside 13 calls are 169.

package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"
)

// retryValueDelays is the wait after each failed call, in units of retryValueUnit.
// The first waits are short, because most failures are short. The numbers are from
// SQLite's busy handler, and using them in a retry is Bill Mill's idea.
var retryValueDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

// Running total:            1  3  8  18  33  53  78 103 128 178 228  328

const retryValueUnit = time.Second

// ErrRetryLimit is in the error that [RetryValue] returns when every call failed.
var ErrRetryLimit = errors.New("retry limit reached")

// RetryValue calls f until it succeeds, and returns its value. It stops sooner when
//   - ctx ends: the error matches ctx.Err();
//   - retryable returns false for an error: that error is returned unchanged;
//   - no entry of the table is left: the error matches [ErrRetryLimit].
//
// A nil retryable accepts every error. After any failure the value is T's zero
// value, and [errors.Is] and [errors.As] find f's last error. A panic in f is
// not recovered.
//
// Before each wait, RetryValue logs a warning to the default [slog.Logger]. The
// log and the errors that RetryValue makes hide URLs, and some text that looks like
// one (see retryValueSecret). So the name must say what failed. Nothing is
// hidden in the name, or in an error that is returned unchanged.
//
// Each call of f must start from the beginning. Open files and build requests
// inside f. A reader that was made outside f is empty after the first call, and
// a file or a buffer that was opened outside f keeps the output of a failed call.
func RetryValue[T any](ctx context.Context, name string, retryable func(error) bool,
	f func(context.Context) (T, error)) (T, error) {
	var zero T // the value from a failed call may be incomplete, so it is never returned
	var previous error

	// Check ctx before every call. The select below is not enough: when the
	// timer and ctx are both ready, select picks one at random.
	for attempt := 1; ctx.Err() == nil; attempt++ {
		value, err := f(ctx)
		switch {
		case err == nil:
			// This is a success even if ctx has just ended. The work is done,
			// and a caller that got an error would do it again.
			return value, nil
		case ctx.Err() != nil:
			// Check ctx.Err(), because an interrupted call can return any error.
			// Also, a DeadlineExceeded in err may come from a shorter timeout in f.
			return zero, retryValueEnded(ctx, name, err, previous)
		case retryable != nil && !retryable(err):
			return zero, err
		case attempt > len(retryValueDelays):
			return zero, &retryValueError{name, fmt.Errorf("%w on attempt %d: %w", ErrRetryLimit, attempt, err)}
		}

		wait := time.Duration(retryValueDelays[attempt-1]) * retryValueUnit
		previous = err

		// err.Error() can panic if err is a nil pointer. fmt.Sprint prints <nil>.
		text := retryValueSecret.ReplaceAllString(fmt.Sprint(err), "REDACTED")
		slog.WarnContext(ctx, "retrying", "name", name, "attempt", attempt, "wait", wait, "error", text)
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return zero, retryValueEnded(ctx, name, previous, nil) // ctx ended while no call was running
}

// retryValueEnded makes the error for a context that has ended. ctx.Err() alone
// would be simpler, but "deadline exceeded" does not say what was failing. An
// interrupted call often returns only ctx.Err(), so the failure before it is kept too.
// The last error comes first, so that errors.As finds it first.
func retryValueEnded(ctx context.Context, name string, last, before error) error {
	if last == nil {
		last = ctx.Err()
	} else if !errors.Is(last, ctx.Err()) {
		last = fmt.Errorf("%w; %w", last, ctx.Err())
	}
	if before != nil {
		last = fmt.Errorf("%w; before that: %w", last, before)
	}
	return &retryValueError{name, last}
}

// A retryValueError hides the same secrets as the log, because its text is
// usually logged too. errors.Is and errors.As still find the original errors.
type retryValueError struct {
	name string
	err  error
}

func (e *retryValueError) Error() string {
	return e.name + ": " + retryValueSecret.ReplaceAllString(e.err.Error(), "REDACTED")
}

func (e *retryValueError) Unwrap() error { return e.err }

// retryValueSecret matches a URL, a DSN (a database's address) or password=PASS.
// Any part of a URL can hold a key, so where the pattern is not sure, it hides:
// quoted text with a slash goes too, such as "text/html". It does not find a secret
// in other text, such as token=KEY, {Password:PASS}, or a path with no scheme and no
// quotes. If a secret is not quoted, it can miss what follows a space or a quote.
var retryValueSecret = regexp.MustCompile(`` +
	// Quoted text with a slash before its first space:  Get "/my files/KEY"
	`"[^\s"<>]*/(\\.|[^"\\\n])*"?` +
	// Part of a password, which Go took for a port:     invalid port ":PASS"
	`|port ":(\\.|[^"\\])*"` +
	// The word after password=, which may be quoted:    password = 'MY PASS'
	`|(?i:password) *= *('(\\.|[^'\\\n])*|"[^"\n]*|\{[^}\n]*)?(\\.|\S)*` +
	// A word with ://, ?name=, &name= or :password@:    me:PASS@tcp(host)/db
	`|[^\s"<>]*(:\\?/\\?/|[?&][\w.%$;\[\]-]+="?|:[^\s"]+@)[^\s"]*`)

// Tailor it: replace the lines marked - with the lines marked +.
//
// Wait in tenths of a second, 33 s in all:
//
//	- const retryValueUnit = time.Second
//	+ const retryValueUnit = 100 * time.Millisecond
//
//	In the test:
//	- wantRetryValueUnit = time.Second
//	+ wantRetryValueUnit = 100 * time.Millisecond
//
// Keep going until the context ends, repeating the last wait:
//
//	- case attempt > len(retryValueDelays):
//	- return zero, &retryValueError{name, fmt.Errorf("%w on attempt %d: %w", ErrRetryLimit, attempt, err)}
//
//	- wait := time.Duration(retryValueDelays[attempt-1]) * retryValueUnit
//	+ wait := time.Duration(retryValueDelays[min(attempt, len(retryValueDelays))-1]) * retryValueUnit
//
//	In the test:
//	- wantRetryValueLimit = true
//	+ wantRetryValueLimit = false
//
// Give each call 30 s, so that a call that hangs is retried:
//
//	- value, err := f(ctx)
//	+ callCtx, cancel := context.WithTimeout(ctx, 30*time.Second)
//	+ value, err := f(callCtx)
//	+ cancel() // value must not need callCtx: read a response's body inside f
//
// Obey a wait that the error asks for, however long it is:
//
//	- previous = err
//	+ var asked interface{ RetryAfter() time.Duration } // give your error type this method
//	+ if errors.As(err, &asked) {
//	+ 	wait = max(wait, asked.RetryAfter())
//	+ }
//	+ previous = err
//
// Show URLs whole, if yours hold no secret (you can then delete retryValueSecret):
//
//	- text := retryValueSecret.ReplaceAllString(fmt.Sprint(err), "REDACTED")
//	+ text := fmt.Sprint(err)
//
//	- return e.name + ": " + retryValueSecret.ReplaceAllString(e.err.Error(), "REDACTED")
//	+ return e.name + ": " + e.err.Error()
//
//	In the test:
//	- wantRetryValueSecretsHidden = true
//	+ wantRetryValueSecretsHidden = false
