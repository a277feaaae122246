//go:build go1.25

// Tests for retry-toolbox/retry_ctx/retry_http.go. They open no socket, and run on
// testing/synctest's clock, where a wait takes no time.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"math"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/url"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

// When you tailor the snippet, change these lines to match.

const (
	// The time that is kept free before a deadline.
	wantRetryHTTPReadTime = 20 * time.Millisecond

	// The most that is read of an error body before a retry.
	wantRetryHTTPDrainBytes = 64 << 10

	// The longest time for that read.
	wantRetryHTTPDrainTime = 250 * time.Millisecond

	// The time that the read gets even if the wait is shorter.
	wantRetryHTTPMinDrainTime = 20 * time.Millisecond

	// The longest error body that is kept.
	wantRetryHTTPKeepBytes = 4 << 10

	// Whether a host that does not exist is retried.
	wantRetryHTTPUnknownHostRetried = false
)

// Unless a test sets others, these are the bodies.
const (
	retryHTTPRequestBody  = "pay 10"
	retryHTTPResponseBody = "an answer"
)

var errRetryHTTPDial = &net.OpError{Op: "dial", Err: errors.New("no route")}

// A retryHTTPTrace is what the fake Base reports to httptrace.
type retryHTTPTrace int

const (
	retryHTTPOneConn      retryHTTPTrace = iota // it asks for a connection, and gets it
	retryHTTPTwoConns                           // it does so twice, as when net/http sends a request again
	retryHTTPNoConn                             // it asks, and reports no connection
	retryHTTPNoConnTwice                        // it does so twice
	retryHTTPBadHandshake                       // it asks, and the handshake fails
	retryHTTPFirstByte                          // it gets a connection, and a response begins
	retryHTTPSilent                             // it reports nothing
)

// A retryHTTPAnswer is what the fake Base does with one attempt.
type retryHTTPAnswer struct {
	status       int
	retryAfter   string
	date         string
	body         string // "" means retryHTTPResponseBody
	bodyTakes    time.Duration
	bodyErr      error // what a read returns, after bodyTakes or a cancel
	err          error
	handshakeErr error // nil means err
	trace        retryHTTPTrace
	takes        time.Duration
	ignoresCtx   bool
}

func (a retryHTTPAnswer) reportTo(trace *httptrace.ClientTrace) {
	if a.trace == retryHTTPSilent {
		return
	}
	trace.GetConn("host:443")
	switch a.trace {
	case retryHTTPOneConn, retryHTTPFirstByte:
		trace.GotConn(httptrace.GotConnInfo{})
	case retryHTTPTwoConns:
		trace.GotConn(httptrace.GotConnInfo{})
		trace.GetConn("host:443")
		trace.GotConn(httptrace.GotConnInfo{})
	case retryHTTPNoConnTwice:
		trace.GetConn("host:443")
	case retryHTTPBadHandshake:
		trace.TLSHandshakeDone(tls.ConnectionState{}, cmp.Or(a.handshakeErr, a.err))
	}
	if a.status != 0 || a.trace == retryHTTPFirstByte {
		trace.GotFirstResponseByte()
	}
}

// A retryHTTPFakeBody is a request or response body that notes what is done with it.
type retryHTTPFakeBody struct {
	strings.Reader
	ctx    context.Context
	takes  time.Duration
	err    error
	closed time.Time
}

func (b *retryHTTPFakeBody) Read(p []byte) (int, error) {
	if !b.isOpen() {
		return 0, fs.ErrClosed
	}
	if err := cmp.Or(b.err, retryHTTPFakeWork(b.ctx, b.takes)); err != nil {
		return 0, err
	}
	b.takes = 0
	return b.Reader.Read(p)
}

func (b *retryHTTPFakeBody) Close() error {
	b.closed = time.Now()
	return nil
}
func (b *retryHTTPFakeBody) isOpen() bool { return b.closed.IsZero() }

// retryHTTPFakeWork takes some time, unless ctx ends first.
func retryHTTPFakeWork(ctx context.Context, takes time.Duration) error {
	if takes > 0 {
		select {
		case <-time.After(takes):
		case <-ctx.Done():
		}
	}
	return ctx.Err()
}

// A retryHTTPRun is one RoundTrip, and its fake Base: first the inputs, then what happened.
type retryHTTPRun struct {
	method   string
	header   http.Header
	answers  []retryHTTPAnswer // Base gives these in turn, and then repeats the last
	retrier  Retrier           // with no Delays, it makes three attempts
	deadline time.Duration     // 0 means a day
	prepare  func(*http.Request)

	req      *http.Request
	resp     *http.Response
	err      error
	start    time.Time
	took     time.Duration
	planned  []time.Duration // the waits that OnError was told
	reported []*RetryTransportError
	seen     []*http.Request
	uploads  []string             // the request bodies that Base read
	bodies   []*retryHTTPFakeBody // the response bodies that Base made
}

func (run *retryHTTPRun) RoundTrip(req *http.Request) (*http.Response, error) {
	run.seen = append(run.seen, req)
	answer := run.answers[min(len(run.seen), len(run.answers))-1]
	answer.reportTo(httptrace.ContextClientTrace(req.Context()))
	req.Header.Add("Signature", "by Base")
	if req.Body != nil && req.Body != http.NoBody {
		upload, _ := io.ReadAll(req.Body)
		run.uploads = append(run.uploads, string(upload))
	}
	if answer.ignoresCtx {
		time.Sleep(answer.takes)
	} else if err := retryHTTPFakeWork(req.Context(), answer.takes); err != nil {
		return nil, err
	}
	if answer.err != nil {
		return nil, answer.err
	}
	body := &retryHTTPFakeBody{ctx: req.Context(), takes: answer.bodyTakes, err: answer.bodyErr}
	body.Reset(cmp.Or(answer.body, retryHTTPResponseBody))
	run.bodies = append(run.bodies, body)
	header := http.Header{"Retry-After": {answer.retryAfter}, "Date": {answer.date}}
	return &http.Response{StatusCode: answer.status, Header: header, Body: body}, nil
}

// runRetryHTTP also checks the promises that hold for every request.
func runRetryHTTP(t *testing.T, run retryHTTPRun) *retryHTTPRun {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(run.deadline, 24*time.Hour))
		defer cancel()
		const secretURL = "http://me:SECRET@host/SECRET?key=SECRET" //nolint:gosec // It is not real.
		req, _ := http.NewRequestWithContext(ctx, run.method, secretURL, strings.NewReader(retryHTTPRequestBody))
		req.Method = run.method // NewRequest changes "" to GET
		maps.Copy(req.Header, run.header)
		if run.prepare != nil {
			run.prepare(req)
		}
		if run.retrier.Delays == nil {
			// Keep the 0 first. In Go 1.26, a wait of 0 after a synctest timer can crash the race detector.
			run.retrier.Delays = []time.Duration{0, time.Second}
		}
		run.retrier.OnError = func(attempt int, err error, wait time.Duration) { run.noteError(t, attempt, err, wait) }

		describe := func() string { return fmt.Sprint(req.Header, req.Close, req.Body == nil) }
		before := describe()
		run.req = req
		run.start = time.Now()
		run.resp, run.err = RetryTransport{Retrier: run.retrier, Base: &run}.RoundTrip(req) //nolint:bodyclose // checkResponse closes it.
		run.took = time.Since(run.start)

		if after := describe(); after != before {
			t.Fatalf("the caller's request changed from %s to %s", before, after)
		}
		if (run.resp == nil) == (run.err == nil) {
			t.Fatalf("got %v and %v, want either a response or an error", run.resp, run.err)
		}
		if run.resp != nil {
			run.checkResponse(t)
		}
		run.checkAttempts(t)
	})
	return &run
}

func (run *retryHTTPRun) noteError(t *testing.T, attempt int, err error, wait time.Duration) {
	failed, ok := err.(*RetryTransportError) //nolint:errorlint // It must not be wrapped.
	if !ok {
		t.Fatalf("OnError got a %T, want a *RetryTransportError", err)
	}
	if failed.Request != run.req {
		t.Fatal("OnError did not get the caller's request")
	}
	if want := len(run.reported) + 1; attempt != want {
		t.Fatalf("OnError got attempt %d, want %d", attempt, want)
	}
	if strings.Contains(err.Error(), "SECRET") {
		t.Fatalf("OnError got %q, which shows a secret from the URL", err)
	}
	run.reported = append(run.reported, failed)
	run.planned = append(run.planned, wait)
}

// checkResponse waits first, so that a timer that was left running would fire.
func (run *retryHTTPRun) checkResponse(t *testing.T) {
	left := cmp.Or(run.deadline, time.Hour) - run.took
	time.Sleep(min(time.Minute, left/2))
	if run.resp.Request != run.req {
		t.Fatal("the response is not for the caller's request")
	}
	want := cmp.Or(run.answers[min(len(run.seen), len(run.answers))-1].body, retryHTTPResponseBody)
	if body, err := io.ReadAll(run.resp.Body); string(body) != want || err != nil {
		t.Fatalf("read %q and %v from the response, want its whole body", body, err)
	}
	_ = run.resp.Body.Close()
}

func (run *retryHTTPRun) checkAttempts(t *testing.T) {
	if slices.ContainsFunc(run.bodies, (*retryHTTPFakeBody).isOpen) {
		t.Fatal("a response was left open")
	}
	for _, upload := range run.uploads {
		if upload != retryHTTPRequestBody {
			t.Fatalf("an attempt sent %q, want the whole request body", upload)
		}
	}
	for _, seen := range run.seen {
		if seen.Context().Err() == nil {
			t.Fatal("an attempt's context was not released")
		}
		if (seen.Body == nil) != (run.req.Body == nil) {
			t.Fatalf("an attempt has the body %v, and the caller's request has %v", seen.Body, run.req.Body)
		}
		if len(seen.Header["Signature"]) != 1 {
			t.Fatalf("an attempt has another attempt's header: %v", seen.Header)
		}
		if seen.Close != run.req.Close {
			t.Fatalf("Close is %v in an attempt, and %v in the caller's request", seen.Close, run.req.Close)
		}
	}
}

// wantAttempts checks the number of attempts, and that the caller got the last answer.
func (run *retryHTTPRun) wantAttempts(t *testing.T, want int) {
	t.Helper()
	last := run.answers[min(want, len(run.answers))-1]
	if len(run.seen) != want {
		t.Fatalf("made %d attempts, want %d, of which the last gets %+v", len(run.seen), want, last)
	}
	if !errors.Is(run.err, last.err) {
		t.Fatalf("got the error %v, want %v", run.err, last.err)
	}
	if last.err == nil && run.resp.StatusCode != last.status {
		t.Fatalf("got the status %d, want %d", run.resp.StatusCode, last.status)
	}
}

// wantError checks that the result matches each target.
func (run *retryHTTPRun) wantError(t *testing.T, targets ...error) {
	t.Helper()
	for _, target := range targets {
		if !errors.Is(run.err, target) {
			t.Fatalf("got %v, want it to match %q", run.err, target)
		}
	}
}

// wantTimeout checks each way in which a caller can ask whether the result is a timeout.
func (run *retryHTTPRun) wantTimeout(t *testing.T, want bool) {
	t.Helper()
	if os.IsTimeout(run.err) != want {
		t.Fatalf("os.IsTimeout(%q) is not %v", run.err, want)
	}
	var netErr net.Error
	if !errors.As(run.err, &netErr) {
		t.Fatalf("%q is not a net.Error", run.err)
	}
	if netErr.Timeout() != want || netErr.Temporary() != want { //nolint:staticcheck // Old callers still ask.
		t.Fatalf("Timeout and Temporary of %q are not both %v", run.err, want)
	}
}

// wantRetryHTTPText checks that err's text contains want.
func wantRetryHTTPText(t *testing.T, err error, want string) {
	t.Helper()
	if !strings.Contains(fmt.Sprint(err), want) {
		t.Fatalf("got %q, want it to say %q", err, want)
	}
}

func TestRetryTransportRetriesOnlyATemporaryStatus(t *testing.T) {
	for _, c := range []struct {
		name, retryAfter string
		statuses         []int
		want             int
	}{
		{name: "a bad moment", statuses: []int{408, 425, 429}, want: 3},
		{name: "the server's fault", statuses: []int{500, 502, 503, 504, 522}, want: 3},
		{name: "a rate limit", statuses: []int{403, 413}, retryAfter: "1", want: 3},
		{name: "an answer", statuses: []int{200, 302, 304, 400, 401, 403, 404, 409, 413, 422}, want: 1},
		{name: "a permanent fault", statuses: []int{501, 505, 507, 511}, retryAfter: "1", want: 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, status := range c.statuses {
				answers := []retryHTTPAnswer{{status: status, retryAfter: c.retryAfter}}
				runRetryHTTP(t, retryHTTPRun{answers: answers}).wantAttempts(t, c.want)
			}
		})
	}
}

// runRetryHTTPFailure runs a 503 followed by err, and the same with err wrapped. A
// wrapper's words must not matter, so its URL has some that describe other failures.
func runRetryHTTPFailure(t *testing.T, trace retryHTTPTrace, err error, wantRetry bool) {
	const trickyURL = "https://authentication/GOAWAY/tls: certificate"
	for _, err := range []error{err, &url.Error{Op: "Get", URL: trickyURL, Err: fmt.Errorf("traced: %w", err)}} {
		run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}, {err: err, trace: trace}}})
		if wantRetry {
			run.wantAttempts(t, 3)
			run.wantError(t, ErrRetriesExhausted)
			run.wantTimeout(t, errors.Is(err, os.ErrDeadlineExceeded))
			continue
		}
		run.wantAttempts(t, 2)
		if run.err != err { //nolint:errorlint // It must not be wrapped.
			t.Fatalf("got %#v, want Base's error itself", run.err)
		}
	}
}

func TestRetryTransportRetriesAFailureOfTheNetwork(t *testing.T) {
	for _, c := range []struct {
		name  string
		trace retryHTTPTrace
		err   error
	}{
		{name: "a lost connection", err: errors.New("http2: client connection lost")},
		{name: "a damaged TLS record", err: errors.New("tls: bad record MAC")},
		{name: "a proxy that cannot connect", trace: retryHTTPNoConn, err: errors.New("Unable to connect")},
		{name: "a proxy's login is down", trace: retryHTTPNoConn, err: errors.New("Authentication Service Down")},
		{name: "a host's name in the text", trace: retryHTTPNoConn, err: errors.New("dial forbidden.example: down")},
		{name: "no answer from DNS", trace: retryHTTPNoConn, err: &net.OpError{Err: &net.DNSError{Err: "no answer"}}},
		{name: "a handshake that is cut short", trace: retryHTTPBadHandshake, err: io.EOF},
		{name: "half of a header", trace: retryHTTPFirstByte, err: io.ErrUnexpectedEOF},
		{name: "an OpError", trace: retryHTTPSilent, err: errRetryHTTPDial},
		{name: "an Errno", trace: retryHTTPSilent, err: syscall.ECONNRESET},
		{name: "an EOF", trace: retryHTTPSilent, err: io.EOF},
		{name: "a timeout", trace: retryHTTPSilent, err: os.ErrDeadlineExceeded},
	} {
		t.Run(c.name, func(t *testing.T) { runRetryHTTPFailure(t, c.trace, c.err, true) })
	}
}

func TestRetryTransportReturnsAPermanentErrorUnchanged(t *testing.T) {
	for _, c := range []struct {
		name  string
		trace retryHTTPTrace
		err   error
	}{
		{name: "a bad port", trace: retryHTTPNoConn, err: &net.OpError{Err: &net.AddrError{Err: "invalid port"}}},
		{name: "a bad certificate", trace: retryHTTPNoConn, err: &tls.CertificateVerificationError{Err: io.EOF}},
		{name: "no TLS version in common", trace: retryHTTPNoConn, err: &net.OpError{Err: tls.AlertError(70)}},
		{name: "a pinned certificate", trace: retryHTTPBadHandshake, err: errors.New("not the pinned key")},
		{name: "a proxy's login", trace: retryHTTPNoConn, err: errors.New("Proxy Authentication Required ( No. )")},
		{name: "a proxy that refuses the host", trace: retryHTTPNoConn, err: errors.New("Forbidden")},
		{name: "not HTTP", trace: retryHTTPFirstByte, err: errors.New("connection broken: malformed HTTP response")},
		{name: "a missing file", trace: retryHTTPSilent, err: &fs.PathError{Path: "token", Err: syscall.ENOENT}},
		{name: "Base's own error", trace: retryHTTPSilent, err: errors.New("no stub for connection refused")},
		{name: "Base's own cancel", trace: retryHTTPSilent, err: context.Canceled},
	} {
		t.Run(c.name, func(t *testing.T) { runRetryHTTPFailure(t, c.trace, c.err, false) })
	}
	t.Run("no such host", func(t *testing.T) {
		err := &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}
		runRetryHTTPFailure(t, retryHTTPNoConn, err, wantRetryHTTPUnknownHostRetried)
	})
}

// These failures show that the server did not apply the request.
var retryHTTPNotApplied = map[string]retryHTTPAnswer{
	"a failed dial":            {err: errRetryHTTPDial, trace: retryHTTPNoConn},
	"a failed dial of a proxy": {err: &net.OpError{Op: "proxyconnect", Err: io.EOF}, trace: retryHTTPNoConn},
	"a failed handshake":       {err: io.EOF, trace: retryHTTPBadHandshake},
	"429":                      {status: 429},
	"403 with Retry-After":     {status: 403, retryAfter: "1"},
}

// After these failures, the server may have applied the request.
var retryHTTPMaybeApplied = map[string]retryHTTPAnswer{
	"502":                                  {status: 502},
	"429 to a second request":              {status: 429, trace: retryHTTPTwoConns},
	"a lost reply":                         {err: io.EOF},
	"a lost reply and no trace":            {err: io.EOF, trace: retryHTTPSilent},
	"a lost reply and half of a trace":     {err: &net.OpError{Op: "read", Err: io.EOF}, trace: retryHTTPNoConn},
	"a lost reply and another's handshake": {err: io.EOF, handshakeErr: fs.ErrClosed, trace: retryHTTPBadHandshake},
	"a failed dial after a connection":     {err: errRetryHTTPDial},
	"a failed second dial":                 {err: errRetryHTTPDial, trace: retryHTTPNoConnTwice},
	"a failed dial and no trace":           {err: errRetryHTTPDial, trace: retryHTTPSilent},
}

func TestRetryTransportRetriesOnlyWhatIsSafeAndSaysWhy(t *testing.T) {
	const (
		noKey     = "has no idempotency key"
		condition = "has a condition"
	)
	for _, c := range []struct {
		method string
		header http.Header
		unsafe string // the reason, if the request must not be applied twice
	}{
		{method: ""},
		{method: "GET", header: http.Header{"If-None-Match": {"*"}}},
		{method: "HEAD"},
		{method: "OPTIONS"},
		{method: "TRACE"},
		{method: "QUERY"},
		{method: "PUT"},
		{method: "DELETE"},
		{method: "POST", header: http.Header{"Idempotency-Key": {"1"}}},
		{method: "POST", header: http.Header{"Idempotency-Key": nil}},
		{method: "PATCH", header: http.Header{"X-Idempotency-Key": {"1"}}},
		{method: "PATCH", header: http.Header{"X-Idempotency-Key": nil}},
		{method: "POST", unsafe: noKey},
		{method: "POST", header: http.Header{"Idempotency-Key": {""}}, unsafe: noKey},
		{method: "PATCH", header: http.Header{"X-Idempotency-Key": {" "}}, unsafe: noKey},
		{method: "PUT", header: http.Header{"If-None-Match": {"*"}}, unsafe: condition},
		{method: "PUT", header: http.Header{"If-Unmodified-Since": {"then"}}, unsafe: condition},
		{method: "DELETE", header: http.Header{"If-Match": {"1"}}, unsafe: condition},
	} {
		t.Run(fmt.Sprint(c.method, " ", c.header), func(t *testing.T) {
			send := func(t *testing.T, answers ...retryHTTPAnswer) *retryHTTPRun {
				return runRetryHTTP(t, retryHTTPRun{method: c.method, header: c.header, answers: answers})
			}
			for name, answer := range retryHTTPNotApplied {
				t.Run(name, func(t *testing.T) { send(t, answer).wantAttempts(t, 3) })
			}
			for name, answer := range retryHTTPMaybeApplied {
				t.Run(name, func(t *testing.T) {
					run := send(t, answer)
					if c.unsafe == "" {
						run.wantAttempts(t, 3)
						return
					}
					run.wantAttempts(t, 1)
					wantRetryHTTPText(t, run.reported[0], c.unsafe)
					if !errors.Is(run.reported[0], ErrNotRetryable) {
						t.Fatalf("OnError got %q, want it to match ErrNotRetryable", run.reported[0])
					}
				})
			}
		})
	}
}

// Of the statuses that are retried, only a rate limit's says that the request was not applied.
// If your API promises that for another one, and you add it to wasNotApplied, leave it out here.
func TestRetryTransportSendsAPostOnceUnlessTheStatusIsARateLimit(t *testing.T) {
	statuses := []int{408, 413, 425}
	for status := 500; status <= 599; status++ {
		statuses = append(statuses, status)
	}
	for _, status := range statuses {
		for _, retryAfter := range []string{"", "1"} {
			answers := []retryHTTPAnswer{{status: status, retryAfter: retryAfter}}
			runRetryHTTP(t, retryHTTPRun{method: "POST", answers: answers}).wantAttempts(t, 1)
		}
	}
}

func TestRetryTransportJudgesEachAttemptOfAPostByItself(t *testing.T) {
	answers := []retryHTTPAnswer{{err: errRetryHTTPDial, trace: retryHTTPNoConn}, {err: io.EOF}}
	runRetryHTTP(t, retryHTTPRun{method: "POST", answers: answers}).wantAttempts(t, 2)
}

func TestRetryTransportRetriesA409OnlyIfTheFirstRequestMayStillRun(t *testing.T) {
	type answers = []retryHTTPAnswer
	var (
		key      = []string{"1"}
		lost     = retryHTTPAnswer{err: io.EOF}
		noConn   = retryHTTPAnswer{err: errRetryHTTPDial, trace: retryHTTPNoConn}
		limited  = retryHTTPAnswer{status: 429}
		conflict = retryHTTPAnswer{status: 409}
	)
	for _, c := range []struct {
		name    string
		key     []string
		answers answers
		want    int
	}{
		{name: "after a lost reply", key: key, answers: answers{lost, conflict}, want: 4},
		{name: "after a lost reply and a 429", key: key, answers: answers{lost, limited, conflict}, want: 4},
		{name: "to net/http's retry", key: key, answers: answers{{status: 409, trace: retryHTTPTwoConns}}, want: 4},
		{name: "after its 429", key: key, answers: answers{{status: 429, trace: retryHTTPTwoConns}, conflict}, want: 4},
		{name: "at once", key: key, answers: answers{conflict}, want: 1},
		{name: "after nothing was applied", key: key, answers: answers{limited, noConn, conflict}, want: 3},
		{name: "with a nil key", answers: answers{lost, conflict}, want: 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := Retrier{Delays: []time.Duration{time.Second}, MaxAttempts: 4}
			header := http.Header{"Idempotency-Key": c.key}
			run := runRetryHTTP(t, retryHTTPRun{method: "POST", header: header, retrier: r, answers: c.answers})
			run.wantAttempts(t, c.want)
		})
	}
}

func TestRetryTransportDoesNotTakeASkippedAttemptAsApplied(t *testing.T) {
	// The second 429 closes the gate, so attempts 3 and 4 are skipped.
	const ms = time.Millisecond
	r := Retrier{Gate: new(RetryGate), Delays: []time.Duration{ms, ms, ms, time.Minute, ms}}
	answers := []retryHTTPAnswer{{status: 429}, {status: 429}, {status: 409}}
	header := http.Header{"Idempotency-Key": {"1"}}
	run := runRetryHTTP(t, retryHTTPRun{method: "POST", header: header, retrier: r, answers: answers})
	run.wantAttempts(t, 3)
	if len(run.reported) != 4 {
		t.Fatalf("OnError got %v, want two 429s and two skips", run.reported)
	}
	if skip := run.reported[3]; !errors.Is(skip, ErrRetrySkipped) || skip.Response != nil {
		t.Fatalf("OnError got %q and %v, want a skip and no response", skip, skip.Response)
	}
}

// runRetryHTTPUntilASkip makes two attempts. The second closes the gate, so the last two are skipped.
func runRetryHTTPUntilASkip(t *testing.T, second retryHTTPAnswer) *retryHTTPRun {
	t.Helper()
	r := Retrier{Gate: new(RetryGate), Delays: []time.Duration{time.Millisecond}, MaxAttempts: 4}
	return runRetryHTTP(t, retryHTTPRun{retrier: r, answers: []retryHTTPAnswer{{status: 503}, second}})
}

func TestRetryTransportReturnsTheLastResponseAfterSkippedAttempts(t *testing.T) {
	limited := retryHTTPAnswer{status: 429, retryAfter: "0", body: strings.Repeat("x", wantRetryHTTPKeepBytes)}
	run := runRetryHTTPUntilASkip(t, limited)
	run.wantAttempts(t, 2)
	if got := run.resp.Header.Get("Retry-After"); got != limited.retryAfter {
		t.Fatalf("Retry-After is %q, want the last response's own", got)
	}
}

func TestRetryTransportNamesTheLastFailureIfItKeptNoResponse(t *testing.T) {
	const status = "HTTP 429"
	for _, c := range []struct {
		name, text string
		second     retryHTTPAnswer
	}{
		{name: "a long body", text: status,
			second: retryHTTPAnswer{status: 429, body: strings.Repeat("x", wantRetryHTTPKeepBytes+1)}},
		{name: "a slow body", text: status, second: retryHTTPAnswer{status: 429, bodyTakes: time.Hour}},
		{name: "a slow body that then ends cleanly", text: status,
			second: retryHTTPAnswer{status: 429, bodyTakes: time.Hour, bodyErr: io.EOF}},
		{name: "a body that fails", text: status, second: retryHTTPAnswer{status: 429, bodyErr: io.ErrUnexpectedEOF}},
		{name: "a network failure after a response", text: "EOF", second: retryHTTPAnswer{err: io.EOF}},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := runRetryHTTPUntilASkip(t, c.second)
			run.wantError(t, ErrRetriesExhausted, ErrRetrySkipped)
			wantRetryHTTPText(t, run.err, c.text)
		})
	}
}

func TestRetryTransportLeavesRoomForASlowAttemptAfterASkip(t *testing.T) {
	// The second attempt closes the gate. There is room for a third only until it opens again.
	const takes = time.Second
	deadline := 3*takes + wantRetryHTTPReadTime + 50*time.Millisecond
	r := Retrier{Gate: new(RetryGate), Delays: []time.Duration{time.Millisecond}, MaxAttempts: math.MaxInt}
	answers := []retryHTTPAnswer{{status: 503, takes: takes}}
	runRetryHTTP(t, retryHTTPRun{retrier: r, deadline: deadline, answers: answers}).wantAttempts(t, 2)

	answers[0].body = strings.Repeat("x", wantRetryHTTPKeepBytes+1)
	r.Gate = new(RetryGate)
	runRetryHTTP(t, retryHTTPRun{retrier: r, deadline: deadline, answers: answers}).wantError(t, ErrRetriesExhausted)
}

func TestRetryTransportDoesNotCloseTheGateOnACallersCancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Retrier{Gate: new(RetryGate), Delays: []time.Duration{time.Millisecond}}
		get := func(second retryHTTPAnswer) (attempts int) {
			base := &retryHTTPRun{answers: []retryHTTPAnswer{{err: io.EOF}, second}}
			req, _ := http.NewRequestWithContext(t.Context(), "GET", "http://host/", nil)
			cancelRetryHTTPAfter(time.Second)(req)
			_, _ = RetryTransport{Retrier: r, Base: base}.RoundTrip(req) //nolint:bodyclose // There is none.
			return len(base.seen)
		}
		get(retryHTTPAnswer{takes: time.Hour})
		if get(retryHTTPAnswer{err: io.EOF}) != 2 {
			t.Fatal("the next caller's retry was skipped")
		}
	})
}

func TestRetryTransportTellsOnErrorTheRequestAndTheResponse(t *testing.T) {
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{err: io.EOF}, {status: 503}}})
	const want = "[GET host: EOF GET host: HTTP 503 Service Unavailable GET host: HTTP 503 Service Unavailable]"
	if fmt.Sprint(run.reported) != want {
		t.Fatalf("OnError got %v, want %s", run.reported, want)
	}
	if first := run.reported[0]; !errors.Is(first, io.EOF) || first.Response != nil {
		t.Fatalf("OnError got %q and %v, want Base's error and no response", first, first.Response)
	}
	if run.reported[2].Response != run.resp {
		t.Fatal("OnError did not get the response that the caller got")
	}
}

func TestRetryTransportReadsAShortErrorBodyAndStillRetriesOnTime(t *testing.T) {
	const (
		minTime    = wantRetryHTTPMinDrainTime
		drainTime  = wantRetryHTTPDrainTime
		drainBytes = wantRetryHTTPDrainBytes
	)
	for _, c := range []struct {
		name             string
		entry, bodyTakes time.Duration
		size, unread     int
	}{
		{name: "short", entry: time.Second, bodyTakes: drainTime - 1, size: drainBytes},
		{name: "short, with almost no wait", entry: 1, bodyTakes: minTime - 1, size: 1},
		{name: "long", entry: time.Second, size: drainBytes + 1, unread: 1},
		{name: "slow", entry: time.Hour, bodyTakes: drainTime + 1, size: 1, unread: 1},
		{name: "slower than the wait", entry: minTime, bodyTakes: time.Hour, size: 1, unread: 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			failure := retryHTTPAnswer{status: 503, body: strings.Repeat("x", c.size), bodyTakes: c.bodyTakes}
			r := Retrier{Delays: []time.Duration{c.entry}}
			run := runRetryHTTP(t, retryHTTPRun{retrier: r, answers: []retryHTTPAnswer{failure, {status: 200}}})
			run.wantAttempts(t, 2)
			if unread := run.bodies[0].Len(); unread != c.unread {
				t.Fatalf("%d bytes were not read, want %d", unread, c.unread)
			}
			if run.took > max(run.planned[0], minTime) {
				t.Fatalf("a wait of %v took %v", run.planned[0], run.took)
			}
			if held := run.bodies[0].closed.Sub(run.start); held > drainTime {
				t.Fatalf("the error body held its connection for %v", held)
			}
		})
	}
}

func TestRetryTransportSharesTheCallersTrailer(t *testing.T) {
	trailer := http.Header{"Checksum": nil}
	prepare := func(req *http.Request) { req.Trailer = trailer }
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}}, prepare: prepare})
	trailer.Set("Checksum", "1")
	if run.seen[2].Trailer.Get("Checksum") != "1" {
		t.Fatal("an attempt does not see what the caller fills in later")
	}
}

func TestRetryTransportNeedsGetBodyToSendABodyAgain(t *testing.T) {
	stream := io.NopCloser(strings.NewReader(retryHTTPRequestBody))
	for _, c := range []struct {
		name, text string
		body       io.ReadCloser
		want       int
	}{
		{name: "a nil body", want: 3, text: "host: HTTP 503"},
		{name: "NoBody", body: http.NoBody, want: 3, text: "host: HTTP 503"},
		{name: "a stream", body: stream, want: 1, text: "no GetBody"},
	} {
		t.Run(c.name, func(t *testing.T) {
			prepare := func(req *http.Request) { req.Body, req.GetBody = c.body, nil }
			run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}}, prepare: prepare})
			run.wantAttempts(t, c.want)
			wantRetryHTTPText(t, run.reported[0], c.text)
		})
	}
}

func TestRetryTransportStopsIfGetBodyFails(t *testing.T) {
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}}, prepare: func(req *http.Request) {
		req.GetBody = func() (io.ReadCloser, error) { return nil, fs.ErrNotExist }
	}})
	run.wantError(t, fs.ErrNotExist)
	if len(run.seen) != 1 {
		t.Fatalf("made %d attempts, want 1", len(run.seen))
	}
}

func TestRetryTransportWaitsAsRetryAfterAsks(t *testing.T) {
	const (
		entry     = time.Second
		serverNow = "Sun, 06 Nov 1994 08:49:37 GMT"
	)
	for _, c := range []struct {
		name, retryAfter, date string
		want                   time.Duration
	}{
		{name: "seconds", retryAfter: "60", want: time.Minute},
		{name: "a fraction", retryAfter: "120.500", want: 120500 * time.Millisecond},
		{name: "a list", retryAfter: "30 , 120", want: 30 * time.Second},
		{name: "the server's clock", retryAfter: "Sun, 06 Nov 1994 08:50:37 GMT", date: serverNow, want: time.Minute},
		{name: "synctest's clock", retryAfter: "Saturday, 01-Jan-00 00:01:00 GMT", want: time.Minute},
		{name: "UTC", retryAfter: "Sat, 01 Jan 2000 00:01:00 UTC", want: time.Minute},
		{name: "an offset", retryAfter: "Fri, 31 Dec 1999 19:01:00 -0500", want: time.Minute},
		{name: "RFC 3339", retryAfter: "2000-01-01T01:01:00.000+01:00", want: time.Minute},
		{name: "a day of one digit", retryAfter: "Sat, 1 Jan 2000 00:01:00 GMT", want: time.Minute},
		{name: "the server's clock in UTC", retryAfter: "Sat, 01 Jan 2000 01:01:00 UTC",
			date: "Sat, 01 Jan 2000 01:00:00 UTC", want: time.Minute},
		{name: "the server's clock in RFC 3339", retryAfter: "Sat, 01 Jan 2000 01:01:00 GMT",
			date: "2000-01-01T01:00:00Z", want: time.Minute},
		{name: "a zone's name", retryAfter: "Sat, 01 Jan 2000 01:01:00 CET", want: entry},
		{name: "a past date", retryAfter: serverNow, want: entry},
		{name: "zero", retryAfter: "0", want: entry},
		{name: "negative", retryAfter: "-5", want: entry},
		{name: "a unit", retryAfter: "5m", want: entry},
		{name: "not a number", retryAfter: "Inf", want: entry},
	} {
		t.Run(c.name, func(t *testing.T) {
			answers := []retryHTTPAnswer{{status: 429, retryAfter: c.retryAfter, date: c.date}, {status: 200}}
			run := runRetryHTTP(t, retryHTTPRun{retrier: Retrier{Delays: []time.Duration{entry}}, answers: answers})
			run.wantAttempts(t, 2)
			if longest := max(c.want*5/4, 2*entry); run.took < c.want || run.took > longest {
				t.Fatalf("waited %v, want %v to %v", run.took, c.want, longest)
			}
		})
	}
}

func TestRetryTransportReturnsTheResponseIfRetryAfterIsTooLong(t *testing.T) {
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 429, retryAfter: "604800"}}})
	run.wantAttempts(t, 1)
	if run.took != 0 {
		t.Fatalf("returned after %v, want no wait", run.took)
	}
}

// runRetryHTTPUntilTheDeadline checks that RoundTrip gives up shortly before it.
func runRetryHTTPUntilTheDeadline(t *testing.T, delay time.Duration, answer retryHTTPAnswer) *retryHTTPRun {
	t.Helper()
	r := Retrier{Delays: []time.Duration{delay}, MaxAttempts: math.MaxInt}
	run := runRetryHTTP(t, retryHTTPRun{retrier: r, deadline: 5 * time.Second, answers: []retryHTTPAnswer{answer}})
	left := run.deadline - run.took
	most := 4*(answer.takes+wantRetryHTTPReadTime) + delay/5
	if left < wantRetryHTTPReadTime || left > most {
		t.Fatalf("gave up %v before the deadline, want %v to %v", left, wantRetryHTTPReadTime, most)
	}
	if last := run.planned[len(run.planned)-1]; last != 0 {
		t.Fatalf("OnError was told of a last wait of %v, want 0", last)
	}
	return run
}

func TestRetryTransportReturnsTheLastResponseBeforeTheDeadline(t *testing.T) {
	for _, delay := range []time.Duration{50 * time.Millisecond, time.Second} {
		for takes := time.Millisecond; takes < time.Second; takes *= 2 {
			run := runRetryHTTPUntilTheDeadline(t, delay, retryHTTPAnswer{status: 503, takes: takes})
			if run.err != nil {
				t.Fatalf("attempts of %v: got %q, want the 503", takes, run.err)
			}
		}
	}
}

func TestRetryTransportReturnsTheLastErrorBeforeTheDeadline(t *testing.T) {
	for _, delay := range []time.Duration{50 * time.Millisecond, time.Hour} {
		run := runRetryHTTPUntilTheDeadline(t, delay, retryHTTPAnswer{err: errRetryHTTPDial})
		run.wantError(t, ErrRetriesExhausted, errRetryHTTPDial)
		run.wantTimeout(t, false)
	}
}

func TestRetryTransportKeepsTheLastThirdFreeOnlyForAnUnsafeRequest(t *testing.T) {
	const (
		deadline = 9 * time.Second
		delay    = 50 * time.Millisecond
	)
	for _, c := range []struct {
		name, method string
		header       http.Header
		givesUpAt    time.Duration
	}{
		{name: "a POST", method: "POST", givesUpAt: deadline * 2 / 3},
		{name: "a conditional PUT", method: "PUT", header: http.Header{"If-Match": {"1"}}, givesUpAt: deadline * 2 / 3},
		{name: "a POST with a key", method: "POST", header: http.Header{"Idempotency-Key": {"1"}}, givesUpAt: deadline},
		{name: "a GET", method: "GET", givesUpAt: deadline},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, refusal := range []retryHTTPAnswer{{status: 429}, {err: errRetryHTTPDial, trace: retryHTTPNoConn}} {
				r := Retrier{Delays: []time.Duration{delay}, MaxAttempts: math.MaxInt}
				run := runRetryHTTP(t, retryHTTPRun{
					method: c.method, header: c.header, answers: []retryHTTPAnswer{refusal},
					retrier: r, deadline: deadline,
				})
				if early := c.givesUpAt - run.took; early < 0 || early > 4*(delay+wantRetryHTTPReadTime) {
					t.Fatalf("%+v: gave up after %v, want just before %v", refusal, run.took, c.givesUpAt)
				}
			}
		})
	}
}

func TestRetryTransportKeepsMoreThanAThirdFreeAfterASlowRefusal(t *testing.T) {
	answers := []retryHTTPAnswer{{status: 429, takes: 3 * time.Second}}
	runRetryHTTP(t, retryHTTPRun{method: "POST", deadline: 5 * time.Second, answers: answers}).wantAttempts(t, 1)
}

func TestRetryTransportUsesTheTimeLeftIfItHasNoResponseToKeep(t *testing.T) {
	answers := []retryHTTPAnswer{{err: io.EOF, takes: 4 * time.Second}, {status: 200}}
	runRetryHTTP(t, retryHTTPRun{deadline: 5 * time.Second, answers: answers}).wantAttempts(t, 2)
}

func TestRetryTransportReportsADeadlineAsATimeoutAndACancelAsNone(t *testing.T) {
	dialTimeout := &net.OpError{Op: "dial", Err: os.ErrDeadlineExceeded}
	for text, answers := range map[string][]retryHTTPAnswer{
		"HTTP 429 Too Many Requests": {{status: 429}, {takes: time.Hour}},
		"i/o timeout":                {{err: dialTimeout, trace: retryHTTPNoConn}, {takes: time.Hour}},
		"no route":                   {{status: 429}, {err: errRetryHTTPDial, takes: time.Hour, ignoresCtx: true}},
	} {
		for _, c := range []struct {
			prepare           func(*http.Request)
			reason, notReason error
			isTimeout         bool
		}{
			{reason: context.DeadlineExceeded, notReason: context.Canceled, isTimeout: true},
			{prepare: cancelRetryHTTPAfter(30 * time.Second), reason: context.Canceled, notReason: ErrRetriesExhausted},
		} {
			t.Run(fmt.Sprint(text, ", ", c.reason), func(t *testing.T) {
				r := Retrier{Delays: []time.Duration{time.Second}, MaxAttempts: math.MaxInt}
				run := runRetryHTTP(t, retryHTTPRun{
					method: "POST", retrier: r, deadline: time.Minute, answers: answers, prepare: c.prepare,
				})
				run.wantError(t, c.reason)
				run.wantTimeout(t, c.isTimeout)
				wantRetryHTTPText(t, run.err, text)
				if errors.Is(run.err, c.notReason) || errors.Is(run.err, ErrNotRetryable) {
					t.Fatalf("got %q, which matches a second reason to stop", run.err)
				}
			})
		}
	}
}

func TestRetryTransportReturnsAnInterruptedFirstAttemptsErrorUnchanged(t *testing.T) {
	run := runRetryHTTP(t, retryHTTPRun{deadline: time.Second, answers: []retryHTTPAnswer{{takes: time.Hour}}})
	if run.err != context.DeadlineExceeded { //nolint:errorlint // It must not be wrapped.
		t.Fatalf("got %#v, want Base's error itself", run.err)
	}
}

func TestRetryTransportNeedsNoDeadline(t *testing.T) {
	prepare := func(req *http.Request) { *req = *req.WithContext(context.Background()) }
	runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}}, prepare: prepare}).wantAttempts(t, 3)
}

func TestRetryTransportKeepsTheCallersClose(t *testing.T) {
	prepare := func(req *http.Request) { req.Close = true }
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}}, prepare: prepare})
	if !run.seen[2].Close {
		t.Fatal("a retry does not have Close set")
	}
}

// cancelRetryHTTPAfter returns a prepare function that cancels the request's context.
func cancelRetryHTTPAfter(delay time.Duration) func(*http.Request) {
	return func(req *http.Request) {
		ctx, cancel := context.WithCancel(req.Context())
		time.AfterFunc(delay, cancel)
		*req = *req.WithContext(ctx)
	}
}

func TestRetryTransportEndsAWaitOnACancel(t *testing.T) {
	r := Retrier{Delays: []time.Duration{time.Hour}}
	prepare := cancelRetryHTTPAfter(time.Second)
	run := runRetryHTTP(t, retryHTTPRun{retrier: r, answers: []retryHTTPAnswer{{status: 503}}, prepare: prepare})
	run.wantError(t, context.Canceled)
	if run.took != time.Second {
		t.Fatalf("returned after %v, want a return at the cancel", run.took)
	}
}

func TestRetryTransportStopsAtOnceOnTheDeprecatedCancel(t *testing.T) {
	prepare := func(req *http.Request) {
		cancel := make(chan struct{})
		req.Cancel = cancel //nolint:staticcheck // Old callers still set it.
		time.AfterFunc(time.Second, func() { close(cancel) })
	}
	r := Retrier{Delays: []time.Duration{time.Hour}}
	run := runRetryHTTP(t, retryHTTPRun{retrier: r, answers: []retryHTTPAnswer{{status: 503}}, prepare: prepare})
	run.wantError(t, context.Canceled)
	if len(run.seen) != 1 || run.took != time.Second {
		t.Fatalf("made %d attempts in %v, want one, and a return at the cancel", len(run.seen), run.took)
	}
	if run.seen[0].Cancel == nil { //nolint:staticcheck // As above.
		t.Fatal("Base did not get Cancel")
	}
}

// http.Client ends a request in both ways at its Timeout.
func TestRetryTransportReportsADeadlineAlsoIfTheDeprecatedCancelIsClosed(t *testing.T) {
	prepare := func(req *http.Request) {
		cancel := make(chan struct{})
		req.Cancel = cancel //nolint:staticcheck // http.Client still sets it.
		close(cancel)
	}
	run := runRetryHTTP(t, retryHTTPRun{deadline: -1, prepare: prepare})
	run.wantError(t, context.DeadlineExceeded)
	run.wantTimeout(t, true)
}

func TestRetryTransportGivesTheContextsValuesToEachAttempt(t *testing.T) {
	type key struct{}
	prepare := func(req *http.Request) { *req = *req.WithContext(context.WithValue(req.Context(), key{}, true)) }
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}}, prepare: prepare})
	run.wantAttempts(t, 3)
	for i, seen := range run.seen {
		if seen.Context().Value(key{}) == nil {
			t.Fatalf("attempt %d did not get the context's values", i+1)
		}
	}
}

func TestRetryTransportClosesTheBodyIfItMakesNoAttempt(t *testing.T) {
	for text, input := range map[string]retryHTTPRun{
		"deadline exceeded": {deadline: -1},
		"MaxAttempts is -1": {retrier: Retrier{MaxAttempts: -1}},
	} {
		body := new(retryHTTPFakeBody)
		input.prepare = func(req *http.Request) { req.Body = body }
		run := runRetryHTTP(t, input)
		wantRetryHTTPText(t, run.err, text)
		run.wantTimeout(t, input.deadline < 0)
		if len(run.seen) != 0 {
			t.Fatalf("%s: made %d attempts, want none", text, len(run.seen))
		}
		if body.isOpen() {
			t.Fatalf("%s: the request's body was left open", text)
		}
	}
}

func TestRetryTransportRetriesAnAttemptThatTimesOut(t *testing.T) {
	r := Retrier{Delays: []time.Duration{time.Millisecond}, AttemptTimeout: time.Second}
	for _, timeout := range []retryHTTPAnswer{{takes: time.Hour}, {status: 200, takes: time.Minute, ignoresCtx: true}} {
		runRetryHTTP(t, retryHTTPRun{retrier: r, answers: []retryHTTPAnswer{timeout, {status: 201}}}).wantAttempts(t, 2)
	}
}

func TestRetryTransportEndsAPostAtAttemptTimeout(t *testing.T) {
	r := Retrier{AttemptTimeout: time.Second}
	run := runRetryHTTP(t, retryHTTPRun{method: "POST", retrier: r, answers: []retryHTTPAnswer{{takes: time.Hour}}})
	run.wantError(t, context.DeadlineExceeded)
	run.wantTimeout(t, true)
	if run.took != r.AttemptTimeout {
		t.Fatalf("returned after %v, want one attempt of %v", run.took, r.AttemptTimeout)
	}
}

// A retryHTTPStub gives one response as it is, and notes what it is asked.
type retryHTTPStub struct {
	resp   *http.Response
	ctx    context.Context // of the last attempt
	closes int
}

func (s *retryHTTPStub) RoundTrip(req *http.Request) (*http.Response, error) {
	s.ctx = req.Context()
	return s.resp, nil
}

func (s *retryHTTPStub) CloseIdleConnections() { s.closes++ }

func (s *retryHTTPStub) get(t *testing.T) (*http.Request, *http.Response, error) {
	req, _ := http.NewRequestWithContext(t.Context(), "GET", "http://host/", nil)
	r := Retrier{Delays: []time.Duration{0}, AttemptTimeout: time.Hour}
	resp, err := RetryTransport{Retrier: r, Base: s}.RoundTrip(req)
	return req, resp, err
}

func TestRetryTransportDoesNotWrapAnUpgradeOrAMissingBody(t *testing.T) {
	conn, _ := net.Pipe()
	for status, body := range map[int]io.ReadCloser{101: conn, 204: http.NoBody, 503: nil} {
		base := &retryHTTPStub{resp: &http.Response{StatusCode: status, Body: body}}
		req, resp, err := base.get(t) //nolint:bodyclose // It holds nothing.
		if resp != base.resp || err != nil {
			t.Fatalf("%d: got %v and %v, want Base's response", status, resp, err)
		}
		if resp.Body != body {
			t.Fatalf("%d: got the body %#v, want Base's own", status, resp.Body)
		}
		if resp.Request != req {
			t.Fatalf("%d: the response is not for the caller's request", status)
		}
	}
}

func TestRetryTransportKeepsAResponseWithAMissingBodyAfterASkip(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		base := &retryHTTPStub{resp: &http.Response{StatusCode: 503}}
		r := Retrier{Gate: new(RetryGate), Delays: []time.Duration{time.Millisecond}, MaxAttempts: 3}
		req, _ := http.NewRequestWithContext(t.Context(), "GET", "http://host/", nil)
		resp, err := RetryTransport{Retrier: r, Base: base}.RoundTrip(req) //nolint:bodyclose // There is none.
		if resp != base.resp {
			t.Fatalf("got %v and %v, want Base's response", resp, err)
		}
	})
}

func TestRetryTransportReportsABaseThatReturnsNothing(t *testing.T) {
	_, resp, err := new(retryHTTPStub).get(t) //nolint:bodyclose // There is none.
	if resp != nil || err == nil {
		t.Fatalf("got %v and %v, want only an error", resp, err)
	}
}

func TestRetryTransportReleasesAnAttemptWhenItsBodyEndsOrIsClosed(t *testing.T) {
	for name, finish := range map[string]func(io.ReadCloser){
		"read to its end": func(body io.ReadCloser) { _, _ = io.ReadAll(body) },
		"closed":          func(body io.ReadCloser) { _ = body.Close() },
	} {
		body := io.NopCloser(strings.NewReader(retryHTTPResponseBody))
		base := &retryHTTPStub{resp: &http.Response{StatusCode: 200, Body: body}}
		_, resp, _ := base.get(t) //nolint:bodyclose // That is what is tested.
		_, _ = resp.Body.Read(make([]byte, 1))
		if base.ctx.Err() != nil {
			t.Fatal("the attempt's context ended before its body did")
		}
		finish(resp.Body)
		if base.ctx.Err() == nil {
			t.Fatalf("the body was %s, and the attempt's context was not released", name)
		}
	}
}

func TestRetryTransportReturnsABodyThatCanBeCompared(t *testing.T) {
	base := &retryHTTPStub{resp: &http.Response{StatusCode: 200, Body: new(retryHTTPFakeBody)}}
	_, resp, _ := base.get(t)                     //nolint:bodyclose // It holds nothing.
	if before := resp.Body; before != resp.Body { // a proxy does this to see whether a hook replaced the body
		t.Fatal("a body is not equal to itself")
	}
}

func TestRetryTransportPassesCloseIdleConnectionsOn(t *testing.T) {
	base := new(retryHTTPStub)
	client := &http.Client{Transport: RetryTransport{Base: base}}
	client.CloseIdleConnections()
	if base.closes != 1 {
		t.Fatalf("Base got %d calls, want 1", base.closes)
	}
}
