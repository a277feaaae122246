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
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// When you tailor the snippet, change these lines to match.

var wantRetryWaits = []time.Duration{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

const (
	// The unit of wantRetryWaits.
	wantRetryUnit = time.Second

	// Whether the log and the error hide URLs and passwords.
	wantRetrySecretsHidden = true
)

// retryTestName looks like it holds a query, to show that a name is never changed.
const retryTestName = "retry-test?a=b"

// A retryRun records what one Retry did.
type retryRun struct {
	err   error
	calls int
	waits []time.Duration // in units, including any wait after the last call
	log   []string
}

// Write keeps Retry's log lines, and drops those from the rest of the program.
func (run *retryRun) Write(line []byte) (int, error) {
	if strings.Contains(string(line), retryTestName) {
		run.log = append(run.log, string(line))
	}
	return len(line), nil
}

// runRetry retries a function that returns each of errs in turn, and then repeats the last.
func runRetry(t *testing.T, errs ...error) *retryRun {
	run := new(retryRun)
	defer log.SetFlags(log.Flags()) // slog.SetDefault changes the log package too
	defer log.SetOutput(log.Writer())
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(slog.NewTextHandler(run, nil)))

	synctest.Test(t, func(*testing.T) {
		last := time.Now()
		noteWait := func() {
			if wait := time.Since(last); wait > 0 {
				run.waits = append(run.waits, wait/wantRetryUnit)
				last = time.Now()
			}
		}
		run.err = Retry(retryTestName, func() error {
			noteWait()
			run.calls++
			return errs[min(run.calls, len(errs))-1]
		})
		noteWait()
	})
	return run
}

// wantTexts checks how the last error appears in each log line and in the result.
func (run *retryRun) wantTexts(t *testing.T, logged, returned string) {
	t.Helper()
	if len(run.log) != len(wantRetryWaits) {
		t.Fatalf("logged %q, want one line for each wait", run.log)
	}
	for i, line := range run.log {
		want := fmt.Sprintf("WARN msg=retrying name=%q attempt=%d wait=%v error=%q\n",
			retryTestName, i+1, wantRetryWaits[i]*wantRetryUnit, logged)
		if !strings.HasSuffix(line, want) {
			t.Fatalf("logged %q, want it to end in %q", line, want)
		}
	}
	want := fmt.Sprintf("%s: gave up after attempt %d: %s", retryTestName, run.calls, returned)
	if run.err.Error() != want {
		t.Fatalf("returned %q, want %q", run.err, want)
	}
}

func TestRetryWaitsByTheTableAndNotAfterTheLastCall(t *testing.T) {
	for _, err := range []error{errors.New("down"), context.Canceled, context.DeadlineExceeded} {
		if run := runRetry(t, err); run.calls != len(wantRetryWaits)+1 || !slices.Equal(run.waits, wantRetryWaits) {
			t.Fatalf("%v: %d calls with waits %d, want waits %d", err, run.calls, run.waits, wantRetryWaits)
		}
	}
}

func TestRetryStopsAtTheFirstSuccess(t *testing.T) {
	for failures := range len(wantRetryWaits) + 1 {
		run := runRetry(t, append(slices.Repeat([]error{fs.ErrClosed}, failures), nil)...)
		if run.err != nil || run.calls != failures+1 || !slices.Equal(run.waits, wantRetryWaits[:failures]) {
			t.Fatalf("after %d failures: got %+v", failures, run)
		}
	}
}

func TestRetryReturnsTheLastErrorUntouched(t *testing.T) {
	last := fmt.Errorf("GET https://host/SECRET: %w", fs.ErrClosed)
	run := runRetry(t, errors.New("first"), last)
	var limit *RetryLimitError
	want := RetryLimitError{Name: retryTestName, Attempts: run.calls, Err: last}
	if !errors.As(run.err, &limit) || *limit != want || !errors.Is(run.err, last) {
		t.Fatalf("got %#v, want %#v", run.err, want)
	}
}

// A retryStackError prints more under %+v, as errors with a stack trace do.
type retryStackError struct{ timeout bool }

func (e *retryStackError) Error() string { return fmt.Sprint("timeout ", e.timeout) }
func (e *retryStackError) Timeout() bool { return e.timeout }

func (e *retryStackError) Format(s fmt.State, _ rune) {
	_, _ = fmt.Fprint(s, e.Error())
	if s.Flag('+') {
		_, _ = fmt.Fprint(s, " at job.go:7")
	}
}

func TestRetryLogsAStackTraceExceptForTimeouts(t *testing.T) {
	runRetry(t, &retryStackError{timeout: false}).wantTexts(t, "timeout false at job.go:7", "timeout false")
	runRetry(t, &retryStackError{timeout: true}).wantTexts(t, "timeout true", "timeout true")
}

func TestRetryTakesANilPointerAsAFailure(t *testing.T) {
	var failure *time.ParseError // its Error method reads a field
	run := runRetry(t, failure)
	if !strings.HasSuffix(run.err.Error(), "<nil>") || !strings.Contains(run.log[0], "<nil>") {
		t.Fatalf("got %q and logged %q, want both to name the nil", run.err, run.log)
	}
}

func TestRetryHidesSecretsAndKeepsTheReason(t *testing.T) {
	for _, c := range []struct{ name, text, reason string }{ // with no reason, the text stays whole
		{name: "query", text: `Get "https://host/stats?key=SECRET": refused`, reason: "refused"},
		{name: "path", text: `Post "https://host/a \"b\"/bot77:SECRET/send": refused`, reason: "refused"},
		{name: "host", text: "GET https://SECRET.example failed", reason: "failed"},
		{name: "password", text: "dial amqp://worker:SECRET@host/: refused", reason: "refused"}, //nolint:gosec // It is not real.
		{name: "DSN", text: "open me:SECRET</>SECRET@tcp(host)/db: refused", reason: "refused"},
		{name: "space", text: "GET https://host/w?q=New York&appid=SECRET: refused", reason: "refused"},
		{name: "no host", text: `GET /SECRET?key="SECRET" failed`, reason: "failed"},
		{name: "relative URL", text: `Get "/loop/SECRET": stopped after 10 redirects`,
			reason: "stopped after 10 redirects"},
		{name: "bad Location", text: `failed to parse Location header "/dl/SECRET/100%.zip"`,
			reason: "failed to parse Location"},
		{name: "bad URL", text: `parse "pg://me:SECRET/x@host": invalid port ":SECRET" after host`,
			reason: "after host"},
		{name: "quote in a port", text: `invalid port ":a\"SECRET" after host`, reason: "after host"},
		{name: "password=", text: "connect host=db password=SECRET: refused", reason: "refused"},
		{name: "password =", text: "cannot parse `password = SECRET port=x`: bad port", reason: "bad port"},
		{name: "quoted password", text: `password='a\' SECRET' password=a\ SECRET refused`, reason: "refused"},
		{name: "ODBC", text: `Server=db;Password=SECRET; PASSWORD={a SECRET}; Password="a SECRET" denied`,
			reason: "denied"},
		{name: "wrong password", text: `password authentication failed for user "me"`},
		{name: "HTML", text: "<p>denied</p><p>/w?q=a b&amp;key=SECRET</p>", reason: "denied"},
		{name: "JSON", text: `{"url":"https://host/SECRET","help":"see https:\/\/host\/SECRET","code":"quota"}`,
			reason: `"code":"quota"`},
		{name: "quoted name", text: `exec: "rsync": executable file not found in $PATH`},
		{name: "address", text: "dial tcp 192.0.2.1:443: i/o timeout"},
		{name: "stack", text: "failed\n\t/go/pkg/mod/module@v1.2.0/file.go:7"},
		{name: "XML", text: `503: <?xml version="1.0" encoding="UTF-8"?><Error><Code>SlowDown</Code></Error>`},
		{name: "SQL", text: `UPDATE "jobs" SET "taken"=? WHERE id=?1: database is locked`},
		{name: "question", text: `did you mean "--force"? exit status 2`},
		{name: "Windows path", text: `open \\?\C:\data\report.csv: denied`},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, err := range []error{errors.New(c.text), fmt.Errorf("%w: %s", os.ErrDeadlineExceeded, c.text)} {
				run := runRetry(t, err)
				if c.reason == "" || !wantRetrySecretsHidden {
					run.wantTexts(t, err.Error(), err.Error())
					continue
				}
				_, quoted, _ := strings.Cut(strings.TrimSpace(run.log[0]), " error=")
				logged, _ := strconv.Unquote(quoted)
				for _, text := range []string{logged, run.err.Error()} {
					if strings.Contains(text, "SECRET") || !strings.Contains(text, c.reason) {
						t.Fatalf("got %q, want %q and no secret", text, c.reason)
					}
				}
			}
		})
	}
}

func TestRetryLetsAPanicThrough(t *testing.T) {
	defer func() {
		if got := recover(); got != "boom" {
			t.Fatalf("recovered %v, want boom", got)
		}
	}()
	_ = Retry(retryTestName, func() error { panic("boom") })
}
