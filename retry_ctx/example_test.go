//go:build go1.25

// Recipes for retry_ctx.go and retry_http.go in retry-toolbox/retry_ctx. Copy the one that you need.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"cmp"
	"context"
	"crypto/rand"
	"database/sql"
	"database/sql/driver"
	"errors"
	"expvar"
	"fmt"
	"io"
	"log/slog"
	"math"
	"net/http"
	"net/http/httptest"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// Do returns only an error. To get a value out, assign it inside f.
func ExampleRetrier_Do_value() {
	replies := []string{"<html>Bad Gateway", "42"}
	fetchCount := func(context.Context) (int, error) {
		reply := replies[0]
		replies = replies[1:]
		return strconv.Atoi(reply)
	}

	var r Retrier
	var count int
	err := r.Do(context.Background(), func(ctx context.Context) (err error) {
		count, err = fetchCount(ctx) // not :=, which would make a new count
		return err
	})
	if err != nil {
		fmt.Println(err) // do not use count: it holds the value from a failed call
		return
	}
	fmt.Println(count)
	// Output: 42
}

// bankGate is shared by all calls to the bank. Each service has its own.
var bankGate RetryGate

// A POST whose reply is lost may have been applied. It is safe to retry only if
// the server can recognise the retry, by a key that every attempt sends.
func postOnce(ctx context.Context, base http.RoundTripper, url, body string) error {
	client := &http.Client{
		// Without AttemptTimeout, a silent server would use up all the time.
		// Make it longer than the slowest healthy POST.
		Transport: RetryTransport{Retrier: Retrier{Gate: &bankGate, AttemptTimeout: 10 * time.Second}, Base: base},
		Timeout:   2 * time.Minute,
		// A client follows a 301 or 302 with a GET, whose 200 would look like a success.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, strings.NewReader(body))
	if err != nil {
		return err
	}
	req.Header.Set("Idempotency-Key", rand.Text()) // store it, if you may try again after a restart
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close() //nolint:errcheck // Only the status matters.
	if resp.StatusCode/100 != 2 {
		return fmt.Errorf("HTTP %d", resp.StatusCode)
	}
	return nil
}

func ExampleRetryTransport_postOnce() {
	var applied sync.Map
	bank := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if _, seen := applied.LoadOrStore(r.Header.Get("Idempotency-Key"), true); !seen {
			fmt.Printf("applied %q, and lost the reply\n", body)
			panic(http.ErrAbortHandler)
		}
		fmt.Printf("already applied %q\n", body)
	}))
	defer bank.Close()

	fmt.Println("error:", postOnce(context.Background(), bank.Client().Transport, bank.URL, "pay 10"))
	// Output:
	// applied "pay 10", and lost the reply
	// already applied "pay 10"
	// error: <nil>
}

// A scriptedBank answers each request with the next status. For 0 it stays silent.
type scriptedBank []int

func (b *scriptedBank) RoundTrip(req *http.Request) (*http.Response, error) {
	status := (*b)[0]
	*b = (*b)[1:]
	if status == 0 {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Location": {"/login"}}, Body: http.NoBody}, nil
}

func TestPostOnceSucceedsOnlyIfThePostDid(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		if err := postOnce(t.Context(), &scriptedBank{0, 409, 409, 201}, "http://bank/", "pay 10"); err != nil {
			t.Fatalf("silence, and then 409 while the first is running: got %v, want success", err)
		}
		err := postOnce(t.Context(), &scriptedBank{302, 200}, "http://bank/", "pay 10")
		if fmt.Sprint(err) != "HTTP 302" {
			t.Fatalf("a redirect: got %v, want HTTP 302", err)
		}
	})
}

// logRetries is an OnError that the transports of many services can share.
// It logs each attempt that was sent and failed, and counts it by host and status.
// An attempt that a gate skipped never reached the server, so it is counted apart.
func logRetries(logger *slog.Logger, attempts *expvar.Map) func(int, error, time.Duration) {
	return func(attempt int, err error, wait time.Duration) {
		var failed *RetryTransportError
		if !errors.As(err, &failed) {
			return
		}
		if errors.Is(err, ErrRetrySkipped) {
			attempts.Add(failed.Request.URL.Host+" skipped", 1)
			return
		}
		// With the request's context, a log handler can add the trace's ID.
		logger.WarnContext(failed.Request.Context(), "attempt failed", "attempt", attempt, "wait", wait, "error", err)
		status := 0 // no response
		if failed.Response != nil {
			status = failed.Response.StatusCode
		}
		attempts.Add(fmt.Sprint(failed.Request.URL.Host, " ", status), 1)
	}
}

func ExampleRetryTransportError_logAndCount() {
	dropTimes := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "time" || a.Key == "wait" { // these differ in each run
			return slog.Attr{}
		}
		return a
	}
	logger := slog.New(slog.NewTextHandler(os.Stdout, &slog.HandlerOptions{ReplaceAttr: dropTimes}))
	attempts := new(expvar.Map) // yours: expvar.NewMap("http_attempts"), or any counter with labels
	r := Retrier{Gate: new(RetryGate), OnError: logRetries(logger, attempts)}
	client := &http.Client{Transport: RetryTransport{Retrier: r, Base: &scriptedBank{429, 201}}}

	if resp, err := client.Post("http://bank/pay?key=SECRET", "text/plain", strings.NewReader("10")); err == nil {
		_ = resp.Body.Close()
	}
	fmt.Println(attempts)
	// Output:
	// level=WARN msg="attempt failed" attempt=1 error="POST bank: HTTP 429 Too Many Requests"
	// {"bank 429": 1}
}

func TestLogRetriesCountsSkippedAttemptsApart(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// The first retry fails, so the gate is closed when the next two are due.
		attempts := new(expvar.Map)
		r := Retrier{Gate: new(RetryGate), Delays: []time.Duration{time.Millisecond}, MaxAttempts: 4}
		r.OnError = logRetries(slog.New(slog.DiscardHandler), attempts)
		client := &http.Client{Transport: RetryTransport{Retrier: r, Base: &scriptedBank{503, 503}}}
		_, err := client.Get("http://bank/") //nolint:bodyclose // It has no body.
		if want := `{"bank 503": 2, "bank skipped": 2}`; attempts.String() != want {
			t.Fatalf("got %v and the counts %s, want %s", err, attempts, want)
		}
	})
}

// withResetTime adds Retry-After to a 429 or a 403 whose rate limit is used up, so that the
// request is retried when that limit resets. It is written for the primary limit of GitHub's
// REST API. (With go-github, use that SDK's own way to wait, since it stops such calls itself.)
//
// Wrap Base, and not the RetryTransport. Download's client needs it too.
// A nil base means http.DefaultTransport.
//
//	transport := RetryTransport{Base: withResetTime(base), Retrier: r}
//	downloads := &http.Client{Transport: withResetTime(base)}
//
// Most of GitHub's limits last an hour. If the reset is past the deadline or maxRetryAfter, the call
// ends at once. To wait for it, set both of those, and any Client.Timeout, to two hours.
// The "Tailor it" in retry_ctx.go shows how to change maxRetryAfter.
//
// Use it for another API only if that API sends both headers, and allows no request before the
// reset time. Change the headers' names if they differ, in the test too. If the API sends the
// seconds that are left, and not a Unix time, replace the lines marked - with the lines marked +:
//
//	In RoundTrip:
//	- if unix, err := strconv.ParseInt(reset, 10, 64); err == nil {
//	- resp.Header.Set("Retry-After", time.Unix(unix, 0).UTC().Format(http.TimeFormat))
//	+ if _, err := strconv.ParseFloat(reset, 64); err == nil {
//	+ resp.Header.Set("Retry-After", reset)
//
//	In the test:
//	- return fmt.Sprint(serverNow.Add(left).Unix())
//	+ return fmt.Sprint(left.Seconds())
func withResetTime(base http.RoundTripper) http.RoundTripper {
	return resetTimeTransport{base}
}

type resetTimeTransport struct{ base http.RoundTripper }

func (t resetTimeTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := cmp.Or(t.base, http.DefaultTransport).RoundTrip(req)
	if err != nil {
		return nil, err
	}

	// The reset time comes with every response. If requests remain, then
	// something else refused this one, and that time says nothing about it.
	isRefused := resp.StatusCode == http.StatusTooManyRequests || resp.StatusCode == http.StatusForbidden
	remaining, err := strconv.ParseFloat(resp.Header.Get("X-RateLimit-Remaining"), 64) // some APIs send 0.0
	isUsedUp := err == nil && remaining == 0
	if !isRefused || !isUsedUp || resp.Header.Get("Retry-After") != "" {
		return resp, nil
	}

	// Give a date, because that is compared with the response's Date. So it works even if our clock is wrong.
	reset := resp.Header.Get("X-RateLimit-Reset")
	if unix, err := strconv.ParseInt(reset, 10, 64); err == nil {
		resp.Header.Set("Retry-After", time.Unix(unix, 0).UTC().Format(http.TimeFormat))
	}
	return resp, nil
}

// CloseIdleConnections passes the call on to base. Without it, Download would stay on a dead connection.
func (t resetTimeTransport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

// A limitedAPI fails its first request, with err or with status and header. It answers the others with 200.
type limitedAPI struct {
	status int
	header http.Header
	err    error

	requests int
	closes   int
}

func (a *limitedAPI) RoundTrip(*http.Request) (*http.Response, error) {
	a.requests++
	switch {
	case a.requests > 1:
		return &http.Response{StatusCode: 200, Body: http.NoBody}, nil
	case a.err != nil:
		return nil, a.err
	}
	return &http.Response{StatusCode: a.status, Header: a.header, Body: http.NoBody}, nil
}

func (a *limitedAPI) CloseIdleConnections() { a.closes++ }

func TestWithResetTimeWaitsOnlyForALimitThatIsUsedUp(t *testing.T) {
	const (
		entry = time.Second
		left  = time.Minute
	)
	serverNow := time.Date(2020, 1, 1, 0, 0, 0, 0, time.UTC) // synctest's clock is 20 years behind
	resetIn := func(left time.Duration) string {
		return fmt.Sprint(serverNow.Add(left).Unix())
	}
	for _, c := range []struct {
		name                         string
		status                       int
		remaining, reset, retryAfter string
		err                          error
		want                         time.Duration // the wait before jitter; 0 means no retry
	}{
		{name: "a 429", status: 429, remaining: "0", reset: resetIn(left), want: left},
		{name: "a 403", status: 403, remaining: "0", reset: resetIn(left), want: left},
		{name: "a count with a fraction", status: 429, remaining: "0.0", reset: resetIn(left), want: left},
		{name: "a 403 at the reset", status: 403, remaining: "0", reset: resetIn(0), want: entry},
		{name: "a reset that is too far away", status: 403, remaining: "0", reset: resetIn(48 * time.Hour)},
		{name: "its own wait", status: 429, remaining: "0", reset: resetIn(left), retryAfter: "3", want: 3 * entry},
		{name: "a 429 from another limit", status: 429, remaining: "595", reset: resetIn(left), want: entry},
		{name: "a 429 with no count", status: 429, reset: resetIn(left), want: entry},
		{name: "a 403 that is no limit", status: 403, remaining: "595", reset: resetIn(left)},
		{name: "a 403 with no time", status: 403, remaining: "0", reset: "soon"},
		{name: "a 502", status: 502, remaining: "0", reset: resetIn(left), want: entry},
		{name: "a lost connection", err: io.EOF, want: entry},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				api := &limitedAPI{status: c.status, err: c.err, header: http.Header{}}
				api.header.Set("Date", serverNow.Format(http.TimeFormat))
				api.header.Set("X-RateLimit-Remaining", c.remaining)
				api.header.Set("X-RateLimit-Reset", c.reset)
				api.header.Set("Retry-After", c.retryAfter)
				r := Retrier{Delays: []time.Duration{entry}}
				client := &http.Client{Transport: RetryTransport{Base: withResetTime(api), Retrier: r}}

				start := time.Now()
				if _, err := client.Get("http://api/"); err != nil { //nolint:bodyclose // It has no body.
					t.Fatalf("got %v, want a response", err)
				}
				if took := time.Since(start); took < c.want || took > 2*c.want {
					t.Fatalf("waited %v, want %v or up to twice that", took, c.want)
				}
			})
		})
	}
}

func TestWithResetTimePassesCloseIdleConnectionsOn(t *testing.T) {
	api := new(limitedAPI)
	client := &http.Client{Transport: withResetTime(api)}
	client.CloseIdleConnections()
	if api.closes != 1 {
		t.Fatalf("base got %d calls, want 1", api.closes)
	}
}

func TestWithResetTimeTakesANilBaseAsTheDefaultTransport(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	defer server.Close()
	client := &http.Client{Transport: withResetTime(nil)}
	defer client.CloseIdleConnections()

	resp, err := client.Get(server.URL)
	if err != nil {
		t.Fatalf("got %v, want a response", err)
	}
	defer resp.Body.Close() //nolint:errcheck // Only the status matters.
	if resp.StatusCode != http.StatusNotFound {
		t.Fatalf("got the status %d, want the server's 404", resp.StatusCode)
	}
}

// A shutdown should end the retries, and let the running call finish. So Do gets
// the context that the shutdown ends, and the call gets one that it does not end.
func ExampleRetrier_Do_shutdown() {
	stopping, shutDown := context.WithCancel(context.Background()) // yours: signal.NotifyContext
	defer shutDown()
	flush := func(ctx context.Context) error {
		shutDown() // the signal arrives during the call
		fmt.Println("the call was interrupted:", ctx.Err() != nil)
		return errors.New("503")
	}

	err := Retrier{}.Do(stopping, func(ctx context.Context) error {
		// WithoutCancel also removes AttemptTimeout, so set the call's limit here.
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
		defer cancel()
		return flush(ctx)
	})
	fmt.Println(err)
	// Output:
	// the call was interrupted: false
	// 503; context canceled
}

// A service often starts before its database. Let the context say how long to
// wait. A deadline shows the total time, and a number of attempts does not.
func ExampleRetrier_Do_waitForDatabase() {
	db := sql.OpenDB(&databaseThatStartsLate{refusals: 1}) // yours: sql.Open(...)
	defer db.Close()                                       //nolint:errcheck // Nothing was written.

	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	r := Retrier{
		MaxAttempts:    math.MaxInt,     // until ctx ends
		AttemptTimeout: 5 * time.Second, // otherwise one ping that hangs uses both minutes
		OnError: func(attempt int, err error, _ time.Duration) {
			fmt.Printf("attempt %d: %v\n", attempt, err)
		},
	}
	fmt.Println("error:", r.Do(ctx, db.PingContext))
	// Output:
	// attempt 1: connection refused
	// error: <nil>
}

// A databaseThatStartsLate is a fake driver and its connection.
type databaseThatStartsLate struct {
	driver.Conn
	refusals int
}

func (d *databaseThatStartsLate) Connect(context.Context) (driver.Conn, error) {
	if d.refusals > 0 {
		d.refusals--
		return nil, errors.New("connection refused")
	}
	return d, nil
}
func (d *databaseThatStartsLate) Driver() driver.Driver { return nil }
func (d *databaseThatStartsLate) Close() error          { return nil }

// stayConnected dials and serves until ctx ends, or dial or serve returns NoRetry.
// r.AttemptTimeout limits each dial, and is 10 s if it is not set. Give r no Gate:
// an attempt would count as running for as long as serve runs.
//
// With one long Do, every drop after the first few would get the longest wait.
// Starting the table again after every connect is worse: a server that accepts
// and then closes would be called very often. So the table starts again only
// after a connection that lasted for the time given by healthy.
func stayConnected[Conn any](ctx context.Context, r Retrier, healthy time.Duration,
	dial func(context.Context) (Conn, error), serve func(context.Context, Conn) error) error {
	dialTimeout := cmp.Or(r.AttemptTimeout, 10*time.Second)
	r.MaxAttempts = math.MaxInt
	r.AttemptTimeout = 0 // Do's timeout would end serve too
	var dropped error
	for {
		err := r.Do(ctx, func(ctx context.Context) error {
			// The drop is the new Do's first failure, so a wait with jitter follows
			// it. Otherwise all clients of a restarted server would return at once.
			if err := dropped; err != nil {
				dropped = nil
				return err
			}
			dialCtx, cancel := context.WithTimeout(ctx, dialTimeout)
			defer cancel()
			conn, err := dial(dialCtx) // conn must not need dialCtx later
			if err != nil {
				return err
			}
			start := time.Now()
			err = cmp.Or(serve(ctx, conn), errors.New("closed by the server")) // a clean close is a drop too
			if time.Since(start) < healthy || ctx.Err() != nil {
				return err
			}
			dropped = err
			return nil // end this Do, so that the next one starts the table again
		})
		if err != nil {
			return err
		}
	}
}

func ExampleRetrier_Do_reconnect() {
	const healthy = 10 * time.Millisecond // yours: about a minute
	refused := errors.New("refused")
	revoked := NoRetry(errors.New("key revoked"))
	dials := []error{refused, refused, nil, refused, revoked}
	dial := func(context.Context) (conn string, err error) {
		err = dials[0]
		dials = dials[1:]
		return "feed", err
	}
	serve := func(context.Context, string) error {
		time.Sleep(healthy)
		return nil
	}

	r := Retrier{Delays: []time.Duration{time.Millisecond}} // yours: the default table
	r.OnError = func(attempt int, err error, _ time.Duration) { fmt.Print(attempt, " ", err, ", ") }
	fmt.Println("stopped:", errors.Is(stayConnected(context.Background(), r, healthy, dial, serve), revoked))
	// Output: 1 refused, 2 refused, 1 closed by the server, 2 refused, 3 not retryable: key revoked, stopped: true
}

// To test your own retrying code, you need not change it. Inside synctest.Test the
// clock jumps ahead whenever every goroutine is waiting, so hours take no time.
// Use fakes there: a goroutine that reads a real socket stops the clock.
//
// This is a Test and not an Example, because synctest needs a *testing.T.
func TestOnlyAHealthyConnectionStartsTheTableAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each connection lasts this long. After the last one, a dial hangs.
		lives := []time.Duration{0, 0, 0, time.Hour, 0}
		var waits []time.Duration
		lastFailure := time.Now()

		dial := func(ctx context.Context) (int, error) {
			waits = append(waits, time.Since(lastFailure))
			switch n := len(waits) - 1; {
			case n < len(lives):
				return n, nil
			case n == len(lives):
				<-ctx.Done()
				lastFailure = time.Now()
				return 0, ctx.Err()
			}
			return 0, NoRetry(errors.New("the test is over"))
		}
		serve := func(ctx context.Context, n int) error {
			time.Sleep(lives[n])
			lastFailure = time.Now()
			return NoRetry(ctx.Err()) // nil, unless the dial's timeout has reached serve
		}
		const s = time.Second
		err := stayConnected(t.Context(), Retrier{Delays: []time.Duration{s, 3 * s, 9 * s}}, time.Minute, dial, serve)

		// Jitter may double a wait.
		want := []time.Duration{0, s, 3 * s, 9 * s, s, 3 * s, 9 * s}
		near := func(got, want time.Duration) bool { return want <= got && got <= 2*want }
		if !errors.Is(err, ErrNotRetryable) || !slices.EqualFunc(waits, want, near) {
			t.Fatalf("got %v after waits of %v, want %v or up to twice that", err, waits, want)
		}
	})
}

// Retries multiply when they nest. Wrap the inner Do in NoRetry. When it gives
// up, the outer Do gives up too. The outer Do still retries the job's other steps.
func ExampleNoRetry_nested() {
	r := Retrier{Delays: make([]time.Duration, 12)} // 13 calls, as by default, with no waits
	ctx := context.Background()
	calls := 0
	deadService := func(context.Context) error {
		calls++
		return errors.New("503")
	}

	err := r.Do(ctx, func(ctx context.Context) error { return r.Do(ctx, deadService) })
	fmt.Println(calls, "calls:", err)

	calls = 0
	err = r.Do(ctx, func(ctx context.Context) error { return NoRetry(r.Do(ctx, deadService)) })
	fmt.Println(calls, "calls:", err)
	// Output:
	// 169 calls: retries exhausted on attempt 13: retries exhausted on attempt 13: 503
	// 13 calls: not retryable: retries exhausted on attempt 13: 503
}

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
// every wait to RetryAfter. Use no Gate here, because a skipped attempt gets only the table's wait.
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

	var r Retrier
	err := r.Do(ctx, reject)
	fmt.Println(ctx.Err() != nil)                 // IsContextDone
	fmt.Println(errors.Is(err, context.Canceled)) // ErrContextCanceled, IsCanceledContextError

	err = r.Do(context.WithoutCancel(ctx), reject) // WithIgnoreCtx
	fmt.Println(errors.Is(err, ErrNotRetryable))   // ErrRequestNotRetriable
	// Output:
	// true
	// true
	// true
}
