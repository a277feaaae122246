//go:build go1.25

// Tests for retry-toolbox/retry_generic. They run the real table on
// testing/synctest's clock, where a wait takes no time.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/url"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// If you tailor the table or its unit, change these to match.
var wantRetryValueWaits = []time.Duration{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

const wantRetryValueUnit = time.Second

var errRetryValue503 = errors.New("503")

// A retryValueCase is one use of RetryValue.
type retryValueCase struct {
	timeout   time.Duration // of the context; 0 means none
	retryable func(error) bool
	f         func(ctx context.Context, call int, cancel context.CancelCauseFunc) error
}

// A retryValueRun is all that one RetryValue did.
type retryValueRun struct {
	value int // f's value is the number of the call, on failure too
	err   error
	calls int
	waits []time.Duration // between calls, in units
	took  time.Duration
	log   []string
}

func (c retryValueCase) run(t *testing.T) (run retryValueRun) {
	t.Helper()

	// slog.SetDefault redirects the log package too, so restore both.
	defer log.SetFlags(log.Flags())
	defer log.SetOutput(log.Writer())
	defer slog.SetDefault(slog.Default())
	var logged strings.Builder
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))

	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancelCause(t.Context())
		defer cancel(nil)
		if c.timeout != 0 {
			var stop context.CancelFunc
			ctx, stop = context.WithTimeout(ctx, c.timeout)
			defer stop()
		}
		start, last := time.Now(), time.Now()
		run.value, run.err = RetryValue(ctx, "job?x", c.retryable, func(ctx context.Context) (int, error) {
			if run.calls++; run.calls > 1 {
				run.waits = append(run.waits, time.Since(last)/wantRetryValueUnit)
			}
			last = time.Now()
			return run.calls, c.f(ctx, run.calls, cancel)
		})
		run.took = time.Since(start)
	})
	run.log = slices.Collect(strings.Lines(logged.String()))
	return run
}

// wantFailure checks for the zero value, and an error with this text that matches each target.
func (run retryValueRun) wantFailure(t *testing.T, calls int, text string, targets ...error) {
	t.Helper()
	if run.calls != calls || run.value != 0 || fmt.Sprint(run.err) != text {
		t.Errorf("got %d, %q after %d calls; want 0, %q after %d", run.value, run.err, run.calls, text, calls)
	}
	for _, target := range targets {
		if !errors.Is(run.err, target) {
			t.Errorf("%q does not match %q", run.err, target)
		}
	}
}

// retryValueFailsWith returns an f that always fails.
func retryValueFailsWith(err error) func(context.Context, int, context.CancelCauseFunc) error {
	return func(context.Context, int, context.CancelCauseFunc) error { return err }
}

func TestRetryValueWaitsByTheTableAndNotAfterTheLastCall(t *testing.T) {
	run := retryValueCase{f: retryValueFailsWith(errRetryValue503)}.run(t)
	var total time.Duration
	for _, wait := range wantRetryValueWaits {
		total += wait * wantRetryValueUnit
	}
	if !slices.Equal(run.waits, wantRetryValueWaits) || run.took != total {
		t.Errorf("waits %d in %v, want %d in %v", run.waits, run.took, wantRetryValueWaits, total)
	}
}

func TestRetryValueReturnsTheFirstSuccess(t *testing.T) {
	for failures := range len(wantRetryValueWaits) + 1 {
		run := retryValueCase{
			retryable: func(error) bool { return true },
			f: func(_ context.Context, call int, _ context.CancelCauseFunc) error {
				if call <= failures {
					return errRetryValue503
				}
				return nil
			},
		}.run(t)
		if run.err != nil || run.value != failures+1 || run.calls != failures+1 || len(run.log) != failures {
			t.Errorf("after %d failures: got %+v", failures, run)
		}
	}
}

func TestRetryValueReturnsTheLastErrorWithItsWrapping(t *testing.T) {
	run := retryValueCase{f: func(_ context.Context, call int, _ context.CancelCauseFunc) error {
		return fmt.Errorf("call %d: %w", call, errRetryValue503)
	}}.run(t)
	calls := len(wantRetryValueWaits) + 1
	text := fmt.Sprintf("job?x: retry limit reached on attempt %d: call %[1]d: 503", calls)
	run.wantFailure(t, calls, text, ErrRetryLimit, errRetryValue503)
}

func TestRetryValueReturnsARejectedErrorUnchanged(t *testing.T) {
	notFound := errors.New("404")
	for _, calls := range []int{1, len(wantRetryValueWaits) + 1} {
		run := retryValueCase{
			retryable: func(err error) bool { return !errors.Is(err, notFound) },
			f: func(_ context.Context, call int, _ context.CancelCauseFunc) error {
				if call < calls {
					return errRetryValue503
				}
				return notFound
			},
		}.run(t)
		run.wantFailure(t, calls, "404")
		if run.err != notFound { //nolint:errorlint // Unchanged means not even wrapped.
			t.Errorf("got %#v, want the error itself", run.err)
		}
	}
}

func TestRetryValueRetriesAnotherContextsError(t *testing.T) {
	for _, err := range []error{context.Canceled, context.DeadlineExceeded, errors.New("context canceled")} {
		if run := (retryValueCase{f: retryValueFailsWith(err)}).run(t); !errors.Is(run.err, ErrRetryLimit) {
			t.Errorf("%v: stopped with %q after %d calls", err, run.err, run.calls)
		}
	}
}

func TestRetryValueMakesNoCallOnAnEndedContext(t *testing.T) {
	run := retryValueCase{timeout: -1, f: retryValueFailsWith(nil)}.run(t)
	run.wantFailure(t, 0, "job?x: context deadline exceeded", context.DeadlineExceeded)
}

func TestRetryValueEndsAWaitWithTheContext(t *testing.T) {
	dnsErr := &net.DNSError{Name: "host", Err: "no answer"}
	timeout := wantRetryValueWaits[0]*wantRetryValueUnit + 1
	run := retryValueCase{timeout: timeout, f: retryValueFailsWith(dnsErr)}.run(t)
	run.wantFailure(t, 2, "job?x: lookup host: no answer; context deadline exceeded", context.DeadlineExceeded, dnsErr)
	if run.took != timeout {
		t.Errorf("took %v, want %v", run.took, timeout)
	}
	// DeadlineExceeded is a net.Error too, and must not be found first.
	var found net.Error
	if !errors.As(run.err, &found) || !errors.Is(found, dnsErr) {
		t.Errorf("errors.As found %v, want f's error", found)
	}
}

func TestRetryValueKeepsTheFailureBeforeACallCutShort(t *testing.T) {
	run := retryValueCase{timeout: time.Hour, f: func(ctx context.Context, call int, _ context.CancelCauseFunc) error {
		if call == 1 {
			return errRetryValue503
		}
		<-ctx.Done()
		return fmt.Errorf("sent, outcome unknown: %w", ctx.Err())
	}}.run(t)
	text := "job?x: sent, outcome unknown: context deadline exceeded; before that: 503"
	run.wantFailure(t, 2, text, context.DeadlineExceeded, errRetryValue503)
}

// A retryValueListError panics if it is compared with ==.
type retryValueListError []string

func (e retryValueListError) Error() string { return e[0] }

func TestRetryValueReportsACancelWhateverTheCallReturned(t *testing.T) {
	for _, retryable := range []bool{true, false} {
		run := retryValueCase{
			retryable: func(error) bool { return retryable },
			f: func(ctx context.Context, _ int, cancel context.CancelCauseFunc) error {
				cancel(retryValueListError{"shutting down"})
				return context.Cause(ctx) // as net/http does
			},
		}.run(t)
		run.wantFailure(t, 1, "job?x: shutting down; context canceled", context.Canceled)
		if !errors.As(run.err, new(retryValueListError)) || run.took != 0 || len(run.log) != 0 {
			t.Errorf("got %+v, want f's error at once and no log", run)
		}
	}
}

func TestRetryValueKeepsASuccessAfterACancel(t *testing.T) {
	run := retryValueCase{f: func(_ context.Context, _ int, cancel context.CancelCauseFunc) error {
		cancel(nil)
		return nil
	}}.run(t)
	if run.value != 1 || run.err != nil {
		t.Errorf("got %d, %v; want 1, nil", run.value, run.err)
	}
}

func TestRetryValueLogsOnceBeforeEachWait(t *testing.T) {
	run := retryValueCase{f: retryValueFailsWith(errRetryValue503)}.run(t)
	if len(run.log) != len(wantRetryValueWaits) {
		t.Fatalf("logged %q, want a line for each wait", run.log)
	}
	for i, line := range run.log {
		want := fmt.Sprintf("level=WARN msg=retrying name=job?x attempt=%d wait=%v error=503\n", i+1, wantRetryValueWaits[i]*wantRetryValueUnit)
		if !strings.HasSuffix(line, want) {
			t.Errorf("logged %q, want it to end in %q", line, want)
		}
	}
}

func TestRetryValueHidesQueryStringsInTheLogOnly(t *testing.T) {
	refused := func(rawURL string) error { return &url.Error{Op: "Get", URL: rawURL, Err: errors.New("refused")} }
	for _, c := range []struct {
		err  error
		want string
	}{
		{refused("https://host/stats?key=SECRET"), `Get "https://host/stats?REDACTED": refused`},
		{refused(`https://host/a b?q=a "b" c&key=SECRET`), `Get "https://host/a b?REDACTED": refused`},
		{fmt.Errorf("%w, %w", refused("a?SECRET"), refused("b?SECRET")), `Get "a?REDACTED": refused, Get "b?REDACTED": refused`},
		{errors.New("GET https://host/?key=SECRET failed"), "GET https://host/?REDACTED failed"},
		{errors.New(`why? near "?": VALUES (?,?)`), `why? near "?": VALUES (?,?)`},
	} {
		run := retryValueCase{f: retryValueFailsWith(c.err)}.run(t)
		if !strings.HasSuffix(run.log[0], fmt.Sprintf("error=%q\n", c.want)) {
			t.Errorf("logged %q, want the error as %q", run.log[0], c.want)
		}
		if !strings.HasSuffix(run.err.Error(), c.err.Error()) {
			t.Errorf("returned %q, want the error as it was", run.err)
		}
	}
}

func TestRetryValueLetsAPanicThrough(t *testing.T) {
	defer func() {
		if got := recover(); got != "boom" {
			t.Errorf("recovered %v, want boom", got)
		}
	}()
	_, _ = RetryValue(t.Context(), "job", nil, func(context.Context) (int, error) { panic("boom") })
}

func TestRetryValueAllocatesNothingOnSuccess(t *testing.T) {
	allocs := testing.AllocsPerRun(100, func() {
		calls := 0 // on the heap, if f escapes
		_, _ = RetryValue(t.Context(), "job", nil, func(context.Context) (int, error) { calls++; return calls, nil })
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want none", allocs)
	}
}
