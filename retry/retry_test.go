//go:build go1.25

// Tests for retry-toolbox/retry. They run the real table on testing/synctest's
// clock, where a wait takes no time.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// If you tailor the table or its unit, change these to match.
var wantRetryWaits = []time.Duration{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

const wantRetryUnit = time.Second

// A retryRun is all that one Retry did.
type retryRun struct {
	err   error
	calls int
	waits []time.Duration // in units, with any wait after the last call
	log   []string
}

// runRetry retries f, which is told the number of each call.
func runRetry(t *testing.T, name string, f func(call int) error) (run retryRun) {
	t.Helper()

	// slog.SetDefault redirects the log package too, so restore both.
	defer log.SetFlags(log.Flags())
	defer log.SetOutput(log.Writer())
	defer slog.SetDefault(slog.Default())
	var logged strings.Builder
	slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))

	synctest.Test(t, func(*testing.T) {
		last := time.Now()
		noteWait := func() {
			if wait := time.Since(last); wait > 0 {
				run.waits = append(run.waits, wait/wantRetryUnit)
			}
			last = time.Now()
		}
		run.err = Retry(name, func() error {
			noteWait()
			run.calls++
			return f(run.calls)
		})
		noteWait()
	})
	run.log = slices.Collect(strings.Lines(logged.String()))
	return run
}

// retryLogLine returns what Retry logs for a single failure.
func retryLogLine(t *testing.T, name string, err error) string {
	t.Helper()
	run := runRetry(t, name, func(call int) error {
		if call == 1 {
			return err
		}
		return nil
	})
	if run.err != nil || run.calls != 2 || len(run.log) != 1 {
		t.Fatalf("one failure, then success: got %+v, want two calls and one log line", run)
	}
	return run.log[0]
}

func TestRetryWaitsByTheTableAndNotAfterTheLastCall(t *testing.T) {
	run := runRetry(t, "job", func(int) error { return errors.New("down") })
	if run.calls != len(wantRetryWaits)+1 || !slices.Equal(run.waits, wantRetryWaits) {
		t.Errorf("%d calls with waits %d, want waits %d", run.calls, run.waits, wantRetryWaits)
	}
}

func TestRetryStopsAtTheFirstSuccess(t *testing.T) {
	for failures := range len(wantRetryWaits) + 1 {
		run := runRetry(t, "job", func(call int) error {
			if call <= failures {
				return errors.New("down")
			}
			return nil
		})
		if run.err != nil || run.calls != failures+1 || !slices.Equal(run.waits, wantRetryWaits[:failures]) {
			t.Errorf("after %d failures: got %+v", failures, run)
		}
	}
}

func TestRetryReturnsTheLastErrorWithItsWrapping(t *testing.T) {
	run := runRetry(t, "job", func(call int) error {
		return fmt.Errorf("call %d: %w", call, fs.ErrClosed)
	})
	calls := len(wantRetryWaits) + 1
	var limit *RetryLimitError
	if !errors.As(run.err, &limit) || limit.Name != "job" || limit.Attempts != calls || !errors.Is(run.err, fs.ErrClosed) {
		t.Fatalf("got %#v", run.err)
	}
	if want := fmt.Sprintf("job: gave up after attempt %d: call %[1]d: file already closed", calls); run.err.Error() != want {
		t.Errorf("got %q, want %q", run.err, want)
	}
}

func TestRetryTreatsEveryErrorAsAnOrdinaryFailure(t *testing.T) {
	for _, err := range []error{context.Canceled, context.DeadlineExceeded, errors.New("context canceled"), retryStackError{"a"}} {
		if run := runRetry(t, "job", func(int) error { return err }); run.calls != len(wantRetryWaits)+1 {
			t.Errorf("%v: only %d calls", err, run.calls)
		}
	}
}

func TestRetryLogsOnceBeforeEachWait(t *testing.T) {
	run := runRetry(t, "job", func(call int) error { return fmt.Errorf("down-%d", call) })
	if len(run.log) != len(wantRetryWaits) {
		t.Fatalf("logged %q, want a line for each wait", run.log)
	}
	for i, line := range run.log {
		want := fmt.Sprintf("level=WARN msg=retrying name=job attempt=%d wait=%v error=down-%[1]d ", i+1, wantRetryWaits[i]*wantRetryUnit)
		if !strings.Contains(line, want) {
			t.Errorf("logged %q, want %q in it", line, want)
		}
	}
}

// A retryStackError prints more under %+v, as errors that carry a stack do.
// Being a slice, it also panics if it is compared with ==.
type retryStackError []string

func (e retryStackError) Error() string { return e[0] }

func (e retryStackError) Format(s fmt.State, _ rune) {
	if !s.Flag('+') {
		e = e[:1]
	}
	_, _ = fmt.Fprint(s, strings.Join(e, " at "))
}

func TestRetryLogsDetailExceptForTimeouts(t *testing.T) {
	for _, c := range []struct {
		err  error
		want string // how the line ends
	}{
		{fmt.Errorf("read: %w", os.ErrDeadlineExceeded), `name=job attempt=1 wait=` + (wantRetryWaits[0] * wantRetryUnit).String() + ` error="read: i/o timeout"`},
		{retryStackError{"boom", "job.go:7"}, `.retryStackError detail="boom at job.go:7"`},
		// This one has a Timeout method, which says no.
		{&fs.PathError{Op: "open", Path: "a", Err: fs.ErrClosed}, `type=*fs.PathError detail="open a: file already closed"`},
	} {
		if line := retryLogLine(t, "job", c.err); !strings.HasSuffix(line, c.want+"\n") {
			t.Errorf("logged %q, want it to end in %q", line, c.want)
		}
	}
}

func TestRetryKeepsQueryStringsOutOfTheLog(t *testing.T) {
	refused := func(rawURL string) error { return &url.Error{Op: "Get", URL: rawURL, Err: errors.New("refused")} }
	for _, err := range []error{
		refused("https://host/stats?key=SECRET"),
		refused(`https://host/stats?q=a "b" c&key=SECRET`),
		refused("host/stats?SECRET"),
		refused(" https://a b/host/stats?q=a b&key=SECRET"),
		fmt.Errorf("%w: %w", os.ErrDeadlineExceeded, refused("https://host/stats?key=SECRET")),
		fmt.Errorf("load: %w", refused("https://host/stats?key=SECRET")),
		errors.Join(refused("https://a/?key=SECRET"), refused("https://host/stats?key=SECRET")),
		errors.New("GET https://host/stats?key=SECRET: refused"),
		retryStackError{"refused", "https://host/stats?key=SECRET"},
	} {
		line := retryLogLine(t, "job", err)
		if strings.Contains(line, "SECRET") || !strings.Contains(line, "host/stats?REDACTED") || !strings.Contains(line, "refused") {
			t.Errorf("logged %q, want all but the query", line)
		}
	}
}

func TestRetryHidesNothingElse(t *testing.T) {
	const text = `why? near "?": VALUES (?,?)`
	line := retryLogLine(t, "/a?b", errors.New(text))
	if !strings.Contains(line, "name=/a?b ") || !strings.Contains(line, fmt.Sprintf("error=%q", text)) {
		t.Errorf("logged %q, want the name and the text as given", line)
	}
	run := runRetry(t, "job", func(int) error { return errors.New("https://host/?key=SECRET") })
	if !strings.HasSuffix(run.err.Error(), "?key=SECRET") {
		t.Errorf("returned %q, want the error as it was", run.err)
	}
}

func TestRetryLetsAPanicThrough(t *testing.T) {
	defer func() {
		if got := recover(); got != "boom" {
			t.Errorf("recovered %v, want boom", got)
		}
	}()
	_ = Retry("job", func() error { panic("boom") })
}

func TestRetryAllocatesNothingOnSuccess(t *testing.T) {
	allocs := testing.AllocsPerRun(100, func() {
		calls := 0 // on the heap, if f escapes
		_ = Retry("job", func() error { calls++; return nil })
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want none", allocs)
	}
}
