//go:build go1.25

// Tests for retry-toolbox/retry_generic. They run the real table on
// testing/synctest's clock, where a wait takes no time.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// When you tailor the snippet, change these lines to match.

var wantRetryValueWaits = []time.Duration{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

const (
	// The unit of wantRetryValueWaits.
	wantRetryValueUnit = time.Second

	// Whether RetryValue gives up at the end of the table.
	wantRetryValueLimit = true

	// Whether the log and the errors hide URLs and passwords.
	wantRetryValueSecretsHidden = true
)

// retryValueTestName looks like it holds a query, to show that a name is never changed.
const retryValueTestName = "retry-value-test?a=b"

var errRetryValue503 = errors.New("HTTP 503")

// A retryValueRun is one use of RetryValue: first its inputs, then what it did.
type retryValueRun struct {
	errs      []error       // f returns these in turn, and then repeats the last
	timeout   time.Duration // of the context; 0 means a day
	cancelIn  int           // the call during which the context is cancelled
	retryable func(error) bool

	value int // f's value is the number of the call, even when it fails
	err   error
	calls int
	waits []time.Duration // between calls, in units
	after time.Duration   // from the last call to the return
	log   []string

	callCtx context.Context // what f last got
	logCtx  context.Context // what the log's handler last got
}

// Under retryValueKey, the caller's context holds its *retryValueRun.
type retryValueKey struct{}

// A retryValueHandler notes each context that comes from a run.
type retryValueHandler struct{ slog.Handler }

func (h retryValueHandler) Handle(ctx context.Context, record slog.Record) error {
	if run, ok := ctx.Value(retryValueKey{}).(*retryValueRun); ok {
		run.logCtx = ctx
	}
	return h.Handler.Handle(ctx, record)
}

// Write keeps RetryValue's log lines, and drops those from the rest of the program.
func (run *retryValueRun) Write(line []byte) (int, error) {
	if strings.Contains(string(line), retryValueTestName) {
		run.log = append(run.log, string(line))
	}
	return len(line), nil
}

func runRetryValue(t *testing.T, run retryValueRun) *retryValueRun {
	defer log.SetFlags(log.Flags()) // slog.SetDefault changes the log package too
	defer log.SetOutput(log.Writer())
	defer slog.SetDefault(slog.Default())
	slog.SetDefault(slog.New(retryValueHandler{slog.NewTextHandler(&run, nil)}))

	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(run.timeout, 24*time.Hour))
		defer cancel()
		ctx = context.WithValue(ctx, retryValueKey{}, &run)
		last := time.Now()
		run.value, run.err = RetryValue(ctx, retryValueTestName, run.retryable, func(ctx context.Context) (int, error) {
			run.callCtx = ctx
			run.calls++
			if run.calls > 1 {
				run.waits = append(run.waits, time.Since(last)/wantRetryValueUnit)
				last = time.Now()
			}
			if run.calls == run.cancelIn {
				cancel()
			}
			return run.calls, run.errs[min(run.calls, len(run.errs))-1]
		})
		run.after = time.Since(last)
	})
	return &run
}

// wantFailure checks for the zero value, and for an error that has this text and matches each target.
func (run *retryValueRun) wantFailure(t *testing.T, calls int, text string, targets ...error) {
	t.Helper()
	text = retryValueTestName + ": " + text
	if run.calls != calls || run.value != 0 || fmt.Sprint(run.err) != text {
		t.Fatalf("got %d, %q after %d calls; want 0, %q after %d", run.value, run.err, run.calls, text, calls)
	}
	for _, target := range targets {
		if !errors.Is(run.err, target) {
			t.Fatalf("%q does not match %q", run.err, target)
		}
	}
}

// wantOutage checks a run in which every call failed with err, which must be shown as text.
func (run *retryValueRun) wantOutage(t *testing.T, err error, text string) {
	t.Helper()
	for i, units := range wantRetryValueWaits {
		want := fmt.Sprintf("WARN msg=retrying name=%q attempt=%d wait=%v error=%q\n",
			retryValueTestName, i+1, units*wantRetryValueUnit, text)
		if i >= len(run.waits) || i >= len(run.log) || run.waits[i] != units || !strings.HasSuffix(run.log[i], want) {
			t.Fatalf("waited %d and logged %q, want a wait of %d and the line %q", run.waits, run.log, units, want)
		}
	}
	if !wantRetryValueLimit {
		run.wantFailure(t, run.calls, text+"; context deadline exceeded", context.DeadlineExceeded, err)
		return
	}
	calls := len(wantRetryValueWaits) + 1
	run.wantFailure(t, calls, fmt.Sprintf("retry limit reached on attempt %d: %s", calls, text), ErrRetryLimit, err)
	if run.after != 0 || len(run.log) != calls-1 {
		t.Fatalf("waited %v or logged after the last call: %q", run.after, run.log)
	}
}

func TestRetryValueWaitsAndLogsByTheTable(t *testing.T) {
	for _, err := range []error{
		fmt.Errorf("load: %w", errRetryValue503),
		context.Canceled, // from some other context, so it is an ordinary failure
		errors.New("context canceled"),
	} {
		runRetryValue(t, retryValueRun{errs: []error{err}}).wantOutage(t, err, err.Error())
	}
}

func TestRetryValueReturnsTheFirstSuccessEvenAfterACancel(t *testing.T) {
	for failures := range len(wantRetryValueWaits) + 1 {
		errs := append(slices.Repeat([]error{context.DeadlineExceeded}, failures), nil)
		run := runRetryValue(t, retryValueRun{errs: errs, cancelIn: len(errs)})
		if run.err != nil || run.value != len(errs) || run.calls != len(errs) || len(run.log) != failures {
			t.Fatalf("after %d failures: got %+v", failures, run)
		}
	}
}

func TestRetryValueReturnsARejectedErrorUnchanged(t *testing.T) {
	notFound := errors.New("HTTP 404")
	for _, failures := range []int{0, len(wantRetryValueWaits)} {
		run := runRetryValue(t, retryValueRun{
			errs:      append(slices.Repeat([]error{errRetryValue503}, failures), notFound),
			retryable: func(err error) bool { return !errors.Is(err, notFound) },
		})
		if run.err != notFound || run.value != 0 || run.calls != failures+1 { //nolint:errorlint // It must not be wrapped.
			t.Fatalf("got %+v, want the error itself", run)
		}
	}
}

func TestRetryValueMakesNoCallOnAnEndedContext(t *testing.T) {
	run := runRetryValue(t, retryValueRun{errs: []error{nil}, timeout: -1})
	run.wantFailure(t, 0, "context deadline exceeded", context.DeadlineExceeded)
}

func TestRetryValueEndsAWaitWithTheContext(t *testing.T) {
	dnsErr := &net.DNSError{Name: "host", Err: "no answer"}
	run := runRetryValue(t, retryValueRun{errs: []error{dnsErr}, timeout: time.Nanosecond})
	run.wantFailure(t, 1, "lookup host: no answer; context deadline exceeded", context.DeadlineExceeded, dnsErr)
	var found net.Error // DeadlineExceeded is a net.Error too, and must not be found first
	if run.after != run.timeout || !errors.As(run.err, &found) || !errors.Is(found, dnsErr) {
		t.Fatalf("errors.As found %v after %v, want f's error at the deadline", found, run.after)
	}
}

func TestRetryValueEndsACallWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		_, _ = RetryValue(ctx, retryValueTestName, nil, func(callCtx context.Context) (int, error) {
			cancel()
			if callCtx.Err() == nil {
				t.Error("the caller cancelled, and the call's context did not end")
			}
			return 0, nil
		})
	})
}

func TestRetryValueGivesTheContextsValuesToTheCallAndTheLog(t *testing.T) {
	run := runRetryValue(t, retryValueRun{errs: []error{errRetryValue503, nil}})
	if run.callCtx.Value(retryValueKey{}) == nil {
		t.Fatal("the call did not get the context's values")
	}
	if run.logCtx == nil {
		t.Fatal("the log's handler did not get the context's values, such as a trace's ID")
	}
	if run.logCtx.Done() == nil {
		t.Fatal("the caller cannot cancel the context that the log's handler got")
	}
}

func TestRetryValueKeepsTheFailureBeforeAnInterruptedCall(t *testing.T) {
	interrupted := fmt.Errorf("outcome unknown: %w", context.Canceled)
	run := runRetryValue(t, retryValueRun{errs: []error{errRetryValue503, interrupted}, cancelIn: 2})
	run.wantFailure(t, 2, "outcome unknown: context canceled; before that: HTTP 503", interrupted, errRetryValue503)
}

func TestRetryValueReportsACancelWhateverTheCallReturned(t *testing.T) {
	for _, retryable := range []func(error) bool{nil, func(error) bool { return false }} {
		run := runRetryValue(t, retryValueRun{errs: []error{errRetryValue503}, cancelIn: 1, retryable: retryable})
		run.wantFailure(t, 1, "HTTP 503; context canceled", context.Canceled, errRetryValue503)
		if len(run.log) != 0 {
			t.Fatalf("logged %q, but no retry followed", run.log)
		}
	}
}

func TestRetryValueTakesANilPointerAsAFailure(t *testing.T) {
	run := runRetryValue(t, retryValueRun{errs: []error{(*net.ParseError)(nil), nil}})
	if run.err != nil || run.calls != 2 {
		t.Fatalf("got %+v, want success on call 2", run)
	}
}

func TestRetryValueHidesSecretsAndKeepsTheReason(t *testing.T) {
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
			errs := []error{errors.New(c.text)}
			run := runRetryValue(t, retryValueRun{errs: errs})
			cancelled := runRetryValue(t, retryValueRun{errs: errs, cancelIn: 1})
			if c.reason == "" || !wantRetryValueSecretsHidden {
				run.wantOutage(t, errs[0], c.text)
				cancelled.wantFailure(t, 1, c.text+"; context canceled", errs[0])
				return
			}
			_, quoted, _ := strings.Cut(strings.TrimSpace(run.log[0]), " error=")
			logged, _ := strconv.Unquote(quoted)
			for _, text := range []string{logged, run.err.Error(), cancelled.err.Error()} {
				if strings.Contains(text, "SECRET") || !strings.Contains(text, c.reason) {
					t.Fatalf("got %q, want %q and no secret", text, c.reason)
				}
			}
		})
	}
}

func TestRetryValueLetsAPanicThrough(t *testing.T) {
	defer func() {
		if got := recover(); got != "boom" {
			t.Fatalf("recovered %v, want boom", got)
		}
	}()
	_, _ = RetryValue(t.Context(), retryValueTestName, nil, func(context.Context) (int, error) { panic("boom") })
}
