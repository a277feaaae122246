// Retry for a script: call a function until it works, and log why it did not.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry, revision 1
//
// The waits are seconds: 13 calls, with 328 s of waiting in all.
//
//	err := Retry("upload the report", func() error {
//		return upload("report.csv")
//	})
//
// There are no settings. This copy is yours: see "Tailor it" at the end.
//
// Retry retries every error and cannot be cancelled. To cancel, to stop on some
// errors or to return a value, take retry-toolbox/retry_generic. In a service,
// where many callers fail at once, take retry-toolbox/retry_ctx.
//
// Do not retry work that is unsafe to do twice, such as a payment: a call that
// timed out may have gone through. Do not wrap code that already retries: the
// calls multiply.

package main

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"
)

// retryDelays is the wait after each failed call, in units of retryUnit. It
// starts short, for a blip, and ends long, for an outage. The numbers are from
// SQLite's busy handler; using them in a retry is Bill Mill's idea.
var retryDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

// Running total:       1  3  8  18  33  53  78 103 128 178 228  328

const retryUnit = time.Second

// Retry calls f until it returns nil, waiting after each failure for the next
// entry of the table. When the table runs out, it returns a *[RetryLimitError]
// that wraps f's last error. A panic in f is not recovered.
//
// Before each wait, Retry logs a warning to the default [slog.Logger]. The name
// tells the reader of that log what failed. It is logged as given, so keep
// secrets out of it. URLs' query strings in the error are hidden in the log.
//
// Each call of f must start from scratch. Open files and build requests inside
// f: a reader made outside it is used up by the first call.
func Retry(name string, f func() error) error {
	// Ranging over the table is the tempting loop, and it is off by one: it
	// ends on its longest wait and never makes the call that it waited for.
	// Twelve waits go between thirteen calls.
	for attempt := 1; ; attempt++ {
		err := f()
		if err == nil {
			return nil
		}
		// The last failure is returned and not logged, or a caller who logs
		// it would report it twice.
		if attempt > len(retryDelays) {
			return &RetryLimitError{Name: name, Attempts: attempt, Err: err}
		}

		wait := time.Duration(retryDelays[attempt-1]) * retryUnit
		logRetry(name, attempt, wait, err)
		time.Sleep(wait)
	}
}

// A RetryLimitError reports that every call failed.
type RetryLimitError struct {
	Name     string // the name given to Retry
	Attempts int    // calls made, the first one included
	Err      error  // what the last call returned, untouched
}

// Error says what gave up and why. Unlike the log, it hides nothing of Err.
func (e *RetryLimitError) Error() string {
	return fmt.Sprintf("%s: gave up after attempt %d: %v", e.Name, e.Attempts, e.Err)
}

// Unwrap lets [errors.Is] and [errors.As] find the last call's error.
func (e *RetryLimitError) Unwrap() error { return e.Err }

// logRetry reports one failure, in as much detail as it deserves.
func logRetry(name string, attempt int, wait time.Duration, err error) {
	text := hideRetryQueries(err.Error())

	// A timeout is routine, and its text says it all.
	var timeout interface{ Timeout() bool }
	if errors.As(err, &timeout) && timeout.Timeout() {
		slog.Warn("retrying", "name", name, "attempt", attempt, "wait", wait, "error", text)
		return
	}

	// Anything else may be a bug that no retry will cure, so it also gets its
	// type and its %+v form, which holds the stack for errors that carry one.
	slog.Warn("retrying", "name", name, "attempt", attempt, "wait", wait, "error", text,
		"type", fmt.Sprintf("%T", err), "detail", hideRetryQueries(fmt.Sprintf("%+v", err)))
}

// retryURLQuery matches a query string. In a quoted URL, which may hold spaces,
// it runs to the closing quote. Elsewhere it runs to the next space, and spares
// the placeholders in SQL's (?,?).
var retryURLQuery = regexp.MustCompile(`("[^\s"?]*|" *\w+://[^"?]*)\?(?:\\.|[^"\\])+|\?[^\s",)]\S*`)

// hideRetryQueries keeps API keys out of the log. They travel in query strings,
// and net/http puts the whole URL in its errors. It works on the text, as
// fmt.Errorf has already copied the URL there by the time an error arrives.
func hideRetryQueries(text string) string {
	return retryURLQuery.ReplaceAllString(text, "$1?REDACTED")
}

// Tailor it: swap the lines marked - for the lines marked +.
//
// Wait in tenths of a second, 33 s in all:
//
//	- const retryUnit = time.Second
//	+ const retryUnit = 100 * time.Millisecond
//
// Give up after 5 calls and 18 s:
//
//	- var retryDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}
//	+ var retryDelays = []int{1, 2, 5, 10}
//
// Give up at once on an error that will not mend, here a missing file:
//
//	- if attempt > len(retryDelays) {
//	+ if attempt > len(retryDelays) || errors.Is(err, os.ErrNotExist) {
//
//	- "regexp"
//	+ "os"
//	+ "regexp"
