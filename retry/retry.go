// Retry for a script: call a function until it works, and log each retry.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry, revision 4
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
// timed out may still have succeeded. Do not wrap code that already retries:
// 13 calls inside 13 calls are 169.

package main

import (
	"errors"
	"fmt"
	"log/slog"
	"regexp"
	"time"
)

// retryDelays is the wait after each failed call, in units of retryUnit. The
// first waits are short, because most failures are short. The numbers are from
// SQLite's busy handler, and using them in a retry is Bill Mill's idea.
var retryDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

// Running total:       1  3  8  18  33  53  78 103 128 178 228  328

const retryUnit = time.Second

// Retry calls f until it returns nil. After each failure it waits for the next
// entry of the table. When no entry is left, it returns a *[RetryLimitError]
// that wraps f's last error. A panic in f is not recovered.
//
// Before each wait, Retry logs a warning to the default [slog.Logger]. The log
// and the text of the returned error hide URLs, and some text that looks like one
// (see retrySecret). So the name must say what failed. The name is shown as given:
// keep secrets out of it.
//
// Each call of f must start from the beginning. Open files and build requests
// inside f. A reader that was made outside f is empty after the first call, and
// a file or a buffer that was opened outside f keeps the output of a failed call.
func Retry(name string, f func() error) error {
	for attempt := 1; ; attempt++ {
		err := f()
		if err == nil {
			return nil
		}
		// The last failure is returned and not logged. Otherwise a caller
		// that logs it would report it twice.
		if attempt > len(retryDelays) {
			return &RetryLimitError{Name: name, Attempts: attempt, Err: err}
		}

		wait := time.Duration(retryDelays[attempt-1]) * retryUnit
		text := retrySecret.ReplaceAllString(retryLogText(err), "REDACTED")
		slog.Warn("retrying", "name", name, "attempt", attempt, "wait", wait, "error", text)
		time.Sleep(wait)
	}
}

// A RetryLimitError reports that every call failed.
type RetryLimitError struct {
	Name     string // the name given to Retry
	Attempts int    // the number of calls, including the first
	Err      error  // the last call's error, with nothing hidden
}

// Error hides the same secrets as the log, because a script often ends with log.Fatal(err).
func (e *RetryLimitError) Error() string {
	reason := retrySecret.ReplaceAllString(fmt.Sprint(e.Err), "REDACTED")
	return fmt.Sprintf("%s: gave up after attempt %d: %s", e.Name, e.Attempts, reason)
}

// Unwrap lets [errors.Is] and [errors.As] find the last call's error.
func (e *RetryLimitError) Unwrap() error { return e.Err }

// retryLogText gives the plain text of a timeout, which is a normal event. Any
// other error may be a bug, so it gets its %+v form. That form includes the
// stack trace, if the error has one.
func retryLogText(err error) string {
	var timeout interface{ Timeout() bool }
	if errors.As(err, &timeout) && timeout.Timeout() {
		return err.Error()
	}
	return fmt.Sprintf("%+v", err)
}

// retrySecret matches a URL, a DSN (a database's address) or password=PASS.
// Any part of a URL can hold a key, so where the pattern is not sure, it hides:
// quoted text with a slash goes too, such as "text/html". It does not find a secret
// in other text, such as token=KEY, {Password:PASS}, or a path with no scheme and no
// quotes. If a secret is not quoted, it can miss what follows a space or a quote.
var retrySecret = regexp.MustCompile(`` +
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
//	- const retryUnit = time.Second
//	+ const retryUnit = 100 * time.Millisecond
//
//	In the test:
//	- wantRetryUnit = time.Second
//	+ wantRetryUnit = 100 * time.Millisecond
//
// Give up after 5 calls and 18 s:
//
//	- var retryDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}
//	+ var retryDelays = []int{1, 2, 5, 10}
//
//	In the test:
//	- var wantRetryWaits = []time.Duration{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}
//	+ var wantRetryWaits = []time.Duration{1, 2, 5, 10}
//
// Give up at once on a permanent error, here a missing file:
//
//	- "regexp"
//	+ "os"
//	+ "regexp"
//
//	- if attempt > len(retryDelays) {
//	+ if attempt > len(retryDelays) || errors.Is(err, os.ErrNotExist) {
//
// Show URLs whole, if yours hold no secret (you can then delete retrySecret):
//
//	- text := retrySecret.ReplaceAllString(retryLogText(err), "REDACTED")
//	+ text := retryLogText(err)
//
//	- reason := retrySecret.ReplaceAllString(fmt.Sprint(e.Err), "REDACTED")
//	+ reason := fmt.Sprint(e.Err)
//
//	In the test:
//	- wantRetrySecretsHidden = true
//	+ wantRetrySecretsHidden = false
