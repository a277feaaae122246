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

const wantRetryHTTPReadTime = 20 * time.Millisecond
const wantRetryHTTPPageBytes, wantRetryHTTPPageTime = 64 << 10, 250 * time.Millisecond
const wantRetryHTTPUnknownHostRetried = false

var errRetryHTTPNetwork = &net.OpError{Op: "read", Err: errors.New("no route")}

// A retryHTTPAnswer is what the fake Base does with one attempt.
type retryHTTPAnswer struct {
	status     int
	retryAfter string
	date       string
	err        error
	takes      time.Duration
	trace      string        // what it reports to httptrace: "" is one connection; see RoundTrip for the others
	late       bool          // it ignores its context
	page       string        // "" means "page"
	pageTakes  time.Duration // how long the page takes to arrive
}

// A retryHTTPFakeBody is a request or response body that notes what is done with it.
type retryHTTPFakeBody struct {
	strings.Reader
	ctx    context.Context
	takes  time.Duration
	closed time.Time
}

func (b *retryHTTPFakeBody) Read(p []byte) (int, error) {
	if err := retryHTTPFakeWork(b.ctx, b.takes); err != nil {
		return 0, err
	}
	b.takes = 0
	return b.Reader.Read(p)
}

func (b *retryHTTPFakeBody) Close() error { b.closed = time.Now(); return nil }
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

	resp     *http.Response
	err      error
	start    time.Time
	took     time.Duration
	planned  []time.Duration // the waits that OnError was told
	reported []*RetryTransportError
	seen     []*http.Request
	sent     []string // the request bodies
	pages    []*retryHTTPFakeBody
}

func (run *retryHTTPRun) RoundTrip(req *http.Request) (*http.Response, error) {
	run.seen = append(run.seen, req)
	answer := run.answers[min(len(run.seen), len(run.answers))-1]
	if trace := httptrace.ContextClientTrace(req.Context()); answer.trace != "silent" {
		trace.GetConn("host:80")
		for range map[string]int{"": 1, "answered": 1, "103": 1, "two": 2}[answer.trace] {
			trace.GotConn(httptrace.GotConnInfo{})
		}
		if answer.status != 0 || answer.trace == "answered" || answer.trace == "103" {
			trace.GotFirstResponseByte()
		}
		switch answer.trace {
		case "103":
			_ = trace.Got1xxResponse(103, nil)
		case "handshake":
			trace.TLSHandshakeDone(tls.ConnectionState{}, answer.err)
		}
	}
	req.Header.Add("Signature", "by Base")
	if req.Body != nil {
		body, _ := io.ReadAll(req.Body)
		run.sent = append(run.sent, string(body))
	}
	if answer.late {
		time.Sleep(answer.takes)
	} else if err := retryHTTPFakeWork(req.Context(), answer.takes); err != nil {
		return nil, err
	}
	if answer.err != nil {
		return nil, answer.err
	}
	page := &retryHTTPFakeBody{Reader: *strings.NewReader(cmp.Or(answer.page, "page")), ctx: req.Context(), takes: answer.pageTakes}
	run.pages = append(run.pages, page)
	header := http.Header{"Retry-After": {answer.retryAfter}, "Date": {answer.date}}
	return &http.Response{StatusCode: answer.status, Header: header, Body: page}, nil
}

// runRetryHTTP also checks what must hold for every request.
func runRetryHTTP(t *testing.T, run retryHTTPRun) *retryHTTPRun {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), cmp.Or(run.deadline, 24*time.Hour))
		defer cancel()
		req, _ := http.NewRequestWithContext(ctx, run.method, "http://me:SECRET@host/SECRET?key=SECRET", strings.NewReader("body"))
		req.Method = run.method
		maps.Copy(req.Header, run.header)
		if run.prepare != nil {
			run.prepare(req)
		}
		if run.retrier.Delays == nil {
			// Keep the 0 first. In Go 1.26, a wait of 0 after a synctest timer can crash the race detector.
			run.retrier.Delays = []time.Duration{0, time.Second}
		}
		run.retrier.OnError = func(attempt int, err error, wait time.Duration) {
			failed, _ := err.(*RetryTransportError) //nolint:errorlint // It must not be wrapped.
			if failed == nil || failed.Request != req || attempt != len(run.reported)+1 || strings.Contains(err.Error(), "SECRET") {
				t.Fatalf("OnError got %d and %#v", attempt, err)
			}
			run.reported, run.planned = append(run.reported, failed), append(run.planned, wait)
		}
		before, start := fmt.Sprint(req.Header, req.Close, req.Body == nil), time.Now()
		run.resp, run.err = RetryTransport{Retrier: run.retrier, Base: &run}.RoundTrip(req) //nolint:bodyclose // It is closed below.
		run.start, run.took = start, time.Since(start)

		if (run.resp == nil) == (run.err == nil) || before != fmt.Sprint(req.Header, req.Close, req.Body == nil) {
			t.Fatalf("got %v and %v, and the request is now %+v", run.resp, run.err, req)
		}
		if run.resp != nil {
			time.Sleep(min(time.Minute, time.Until(start.Add(cmp.Or(run.deadline, time.Hour)))/2))
			page, _ := io.ReadAll(run.resp.Body)
			ended := run.seen[len(run.seen)-1].Context().Err()
			if string(page) != "page" || ended != nil || !run.pages[len(run.pages)-1].isOpen() || run.resp.Request != req {
				t.Fatalf("the response has the page %q and the context error %v, or is closed, or is for another request", page, ended)
			}
			_ = run.resp.Body.Close()
		}
		if slices.ContainsFunc(run.pages, (*retryHTTPFakeBody).isOpen) || slices.Contains(run.sent, "") != (req.Body == http.NoBody) {
			t.Fatalf("a response was left open, or an empty body was sent: %q", run.sent)
		}
		for _, seen := range run.seen {
			if seen.Context().Err() == nil || len(seen.Header["Signature"]) != 1 || seen.Close != req.Close {
				t.Fatalf("an attempt's context was not released, or it had another attempt's header, or Close was changed: %+v", seen)
			}
		}
	})
	return &run
}

// wantAttempts checks the number of attempts, and that the caller got the last answer.
func (run *retryHTTPRun) wantAttempts(t *testing.T, want int) {
	t.Helper()
	last := run.answers[min(want, len(run.answers))-1]
	if len(run.seen) != want || !errors.Is(run.err, last.err) || (last.err == nil && run.resp.StatusCode != last.status) {
		t.Fatalf("%s %s, %+v: got %v, %v after %d attempts, want %d", run.method, run.header, last, run.resp, run.err, len(run.seen), want)
	}
}

func TestRetryTransportRepeatsOnlyAStatusThatMayPass(t *testing.T) {
	for status := 200; status < 700; status++ {
		for _, retryAfter := range []string{"", "1"} {
			want := 1
			if slices.Contains([]int{408, 425, 429, 500, 502, 503, 504, 506, 508, 509, 510}, status) ||
				(status > 511 && status < 600) || (retryAfter != "" && (status == 403 || status == 413)) {
				want = 3
			}
			runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: status, retryAfter: retryAfter}}}).wantAttempts(t, want)
		}
	}
}

func TestRetryTransportRepeatsOnlyAFailureOfTheNetwork(t *testing.T) {
	dial := func(err error) error { return &net.OpError{Op: "dial", Err: err} }
	wrap := func(err error) error {
		return &url.Error{Op: "Get", URL: "https://authentication/GOAWAY/tls: certificate", Err: fmt.Errorf("traced: %w", err)}
	}
	for _, c := range []struct {
		name, trace string
		err         error
		retried     bool
	}{
		{name: "a lost connection", err: errors.New("http2: client connection lost"), retried: true},
		{name: "a proxy that cannot connect", trace: "none", err: errors.New("Unable to connect"), retried: true},
		{name: "a proxy whose login service is down", trace: "none", err: errors.New("Authentication Service Unavailable"), retried: true},
		{name: "a reset after an early hint", trace: "103", err: errors.New("stream error"), retried: true},
		{name: "a handshake that is cut short", trace: "handshake", err: io.EOF, retried: true},
		{name: "a damaged TLS record", err: errors.New("tls: bad record MAC"), retried: true},
		{name: "a host's name in the text", trace: "none", err: errors.New("dial forbidden.example: down"), retried: true},
		{name: "an OpError", trace: "silent", err: errRetryHTTPNetwork, retried: true},
		{name: "an Errno", trace: "silent", err: syscall.ECONNRESET, retried: true},
		{name: "an EOF", trace: "silent", err: io.EOF, retried: true},
		{name: "half of a header", trace: "answered", err: io.ErrUnexpectedEOF, retried: true},
		{name: "a timeout", trace: "silent", err: os.ErrDeadlineExceeded, retried: true},
		{name: "no answer from DNS", trace: "none", err: dial(&net.DNSError{IsTemporary: true}), retried: true},
		{name: "no such host", trace: "none", err: dial(&net.DNSError{IsNotFound: true}), retried: wantRetryHTTPUnknownHostRetried},
		{name: "a bad port", trace: "none", err: dial(&net.AddrError{Err: "invalid port"})},
		{name: "a bad certificate", trace: "none", err: &tls.CertificateVerificationError{Err: io.EOF}},
		{name: "no TLS version in common", trace: "none", err: &net.OpError{Op: "remote error", Err: tls.AlertError(70)}},
		{name: "the caller's own check of a certificate", trace: "handshake", err: errors.New("not the pinned key")},
		{name: "a proxy that refuses the login", trace: "none", err: errors.New("Proxy Authentication Required ( Access is denied. )")},
		{name: "a proxy that refuses the host", trace: "none", err: errors.New("Forbidden")},
		{name: "an answer that is not HTTP", trace: "answered", err: errors.New("transport connection broken: malformed HTTP response")},
		{name: "a missing file", trace: "silent", err: &fs.PathError{Path: "token", Err: syscall.ENOENT}},
		{name: "Base's own error", trace: "silent", err: errors.New("no stub for connection refused")},
		{name: "Base's own cancel", trace: "silent", err: context.Canceled},
	} {
		t.Run(c.name, func(t *testing.T) {
			for _, err := range []error{c.err, wrap(c.err)} {
				run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}, {err: err, trace: c.trace}}})
				run.wantAttempts(t, map[bool]int{true: 3, false: 2}[c.retried])
				if unchanged := run.err == err; unchanged == c.retried || (os.IsTimeout(err) != os.IsTimeout(run.err) && !os.IsTimeout(c.err)) { //nolint:errorlint // It must not be wrapped.
					t.Fatalf("%q came back as %q", err, run.err)
				}
			}
		})
	}
}

func TestRetryTransportKeepsATimeoutATimeout(t *testing.T) {
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{err: os.ErrDeadlineExceeded}}})
	if run.wantAttempts(t, 3); !os.IsTimeout(run.err) {
		t.Fatalf("got %q, want a timeout", run.err)
	}
}

func TestRetryTransportRepeatsOnlyWhatIsSafeAndSaysWhy(t *testing.T) {
	const noKey, condition = "has no idempotency key", "has a condition"
	lost, refused := retryHTTPAnswer{err: io.EOF}, retryHTTPAnswer{err: errRetryHTTPNetwork, trace: "none"}
	for _, c := range []struct {
		method string
		header http.Header
		unsafe string // the reason, if a repeat is not always safe
	}{
		{method: ""},
		{method: "GET", header: http.Header{"If-None-Match": {"*"}}},
		{method: "HEAD"},
		{method: "OPTIONS"},
		{method: "TRACE"},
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
		for answer, notApplied := range map[retryHTTPAnswer]bool{
			refused:                           true,
			{status: 429}:                     true,
			{status: 403, retryAfter: "1"}:    true,
			{err: io.EOF, trace: "handshake"}: true,
			{status: 429, trace: "two"}:       false,
			{status: 502}:                     false,
			lost:                              false,
			{err: io.EOF, trace: "silent"}:    false,
		} {
			run := runRetryHTTP(t, retryHTTPRun{method: c.method, header: c.header, answers: []retryHTTPAnswer{answer}})
			if c.unsafe == "" || notApplied {
				run.wantAttempts(t, 3)
			} else if run.wantAttempts(t, 1); !strings.Contains(run.reported[0].Error(), c.unsafe) || !errors.Is(run.reported[0], ErrNotRetryable) {
				t.Fatalf("OnError got %q, want it to say %q", run.reported[0], c.unsafe)
			}
		}
	}
	runRetryHTTP(t, retryHTTPRun{method: "POST", answers: []retryHTTPAnswer{refused, lost}}).wantAttempts(t, 2)
}

func TestRetryTransportRepeatsA409OnlyIfTheFirstRequestMayStillRun(t *testing.T) {
	lost, conflict, limited := retryHTTPAnswer{err: io.EOF}, retryHTTPAnswer{status: 409}, retryHTTPAnswer{status: 429}
	for _, c := range []struct {
		name    string
		key     []string
		answers []retryHTTPAnswer
		want    int
	}{
		{name: "after a lost reply", key: []string{"1"}, answers: []retryHTTPAnswer{lost, conflict}, want: 4},
		{name: "after a lost reply and a 429", key: []string{"1"}, answers: []retryHTTPAnswer{lost, limited, conflict}, want: 4},
		{name: "to net/http's own repeat", key: []string{"1"}, answers: []retryHTTPAnswer{{status: 409, trace: "two"}}, want: 4},
		{name: "after a 429 to net/http's own repeat", key: []string{"1"}, answers: []retryHTTPAnswer{{status: 429, trace: "two"}, conflict}, want: 4},
		{name: "at once", key: []string{"1"}, answers: []retryHTTPAnswer{conflict}, want: 1},
		{name: "after only refusals", key: []string{"1"}, answers: []retryHTTPAnswer{limited, {err: io.EOF, trace: "none"}, conflict}, want: 3},
		{name: "with a nil key", answers: []retryHTTPAnswer{lost, conflict}, want: 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			r := Retrier{Delays: []time.Duration{time.Second}, MaxAttempts: 4}
			runRetryHTTP(t, retryHTTPRun{method: "POST", header: http.Header{"Idempotency-Key": c.key}, retrier: r, answers: c.answers}).wantAttempts(t, c.want)
		})
	}
}

func TestRetryTransportTellsOnErrorTheRequestAndTheResponse(t *testing.T) {
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{err: io.EOF}, {status: 503}}})
	const want = "[GET host: EOF GET host: HTTP 503 Service Unavailable GET host: HTTP 503 Service Unavailable]"
	if fmt.Sprint(run.reported) != want || run.reported[0].Response != nil || !errors.Is(run.reported[0], io.EOF) || run.reported[2].Response != run.resp {
		t.Fatalf("OnError got %v, want %s", run.reported, want)
	}
}

func TestRetryTransportReadsAShortPageAndStillRepeatsOnTime(t *testing.T) {
	for _, c := range []struct {
		name             string
		entry, pageTakes time.Duration
		size, unread     int
	}{
		{name: "a short page", entry: time.Second, pageTakes: wantRetryHTTPPageTime - 1, size: wantRetryHTTPPageBytes},
		{name: "a short page and almost no wait", entry: 1, pageTakes: wantRetryHTTPReadTime - 1, size: 1},
		{name: "a long page", entry: time.Second, size: wantRetryHTTPPageBytes + 1, unread: 1},
		{name: "a slow page", entry: time.Hour, pageTakes: wantRetryHTTPPageTime + 1, size: 1, unread: 1},
		{name: "a page that is slower than the wait", entry: wantRetryHTTPReadTime, pageTakes: time.Hour, size: 1, unread: 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			answers := []retryHTTPAnswer{{status: 503, page: strings.Repeat("x", c.size), pageTakes: c.pageTakes}, {status: 200}}
			run := runRetryHTTP(t, retryHTTPRun{retrier: Retrier{Delays: []time.Duration{c.entry}}, answers: answers})
			if run.wantAttempts(t, 2); run.pages[0].Len() != c.unread || run.took > max(run.planned[0], wantRetryHTTPReadTime) {
				t.Fatalf("%d bytes were not read, and a wait of %v took %v", run.pages[0].Len(), run.planned[0], run.took)
			}
			if held := run.pages[0].closed.Sub(run.start); held > wantRetryHTTPPageTime {
				t.Fatalf("the page held its connection for %v", held)
			}
		})
	}
}

func TestRetryTransportSharesTheCallersTrailer(t *testing.T) {
	trailer := http.Header{"Checksum": nil}
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}}, prepare: func(req *http.Request) { req.Trailer = trailer }})
	if trailer.Set("Checksum", "1"); run.seen[2].Trailer.Get("Checksum") != "1" {
		t.Fatal("an attempt does not see what the caller fills in later")
	}
}

func TestRetryTransportNeedsGetBodyToSendABodyAgain(t *testing.T) {
	answers := []retryHTTPAnswer{{status: 503}}
	for body, want := range map[io.ReadCloser]int{nil: 3, http.NoBody: 3, io.NopCloser(strings.NewReader("stream")): 1} {
		run := runRetryHTTP(t, retryHTTPRun{answers: answers, prepare: func(req *http.Request) { req.Body, req.GetBody = body, nil }})
		if run.wantAttempts(t, want); strings.Contains(run.reported[0].Error(), "no GetBody") != (want == 1) {
			t.Fatalf("OnError got %q", run.reported[0])
		}
	}
	run := runRetryHTTP(t, retryHTTPRun{answers: answers, prepare: func(req *http.Request) {
		req.GetBody = func() (io.ReadCloser, error) { return nil, fs.ErrNotExist }
	}})
	if !errors.Is(run.err, fs.ErrNotExist) || len(run.seen) != 1 {
		t.Fatalf("got %v after %d attempts, want GetBody's error after one", run.err, len(run.seen))
	}
}

func TestRetryTransportWaitsAsRetryAfterAsks(t *testing.T) {
	const entry, serverNow = time.Second, "Sun, 06 Nov 1994 08:49:37 GMT"
	for _, c := range []struct {
		name, retryAfter, date string
		want                   time.Duration // 0 means that it gives up
	}{
		{name: "seconds", retryAfter: "60", want: time.Minute},
		{name: "a fraction", retryAfter: "120.500", want: 120500 * time.Millisecond},
		{name: "a list", retryAfter: "30 , 120", want: 30 * time.Second},
		{name: "a date on the server's clock", retryAfter: "Sun, 06 Nov 1994 08:50:37 GMT", date: serverNow, want: time.Minute},
		{name: "a date on synctest's clock", retryAfter: "Saturday, 01-Jan-00 00:01:00 GMT", want: time.Minute},
		{name: "a past date", retryAfter: serverNow, want: entry},
		{name: "zero", retryAfter: "0", want: entry},
		{name: "negative", retryAfter: "-5", want: entry},
		{name: "a unit", retryAfter: "5m", want: entry},
		{name: "not a number", retryAfter: "Inf", want: entry},
		{name: "a week", retryAfter: "604800"},
		{name: "an overflow to 0.29 s", retryAfter: "18446744074"},
		{name: "400 digits", retryAfter: strings.Repeat("9", 400)},
	} {
		t.Run(c.name, func(t *testing.T) {
			answers := []retryHTTPAnswer{{status: 429, retryAfter: c.retryAfter, date: c.date}, {status: 200}}
			run := runRetryHTTP(t, retryHTTPRun{retrier: Retrier{Delays: []time.Duration{entry}}, answers: answers})
			if run.took < c.want || run.took > max(c.want*5/4, 2*entry) || (run.resp.StatusCode == 429) != (c.want == 0) {
				t.Fatalf("got %d after %v, want a wait of %v", run.resp.StatusCode, run.took, c.want)
			}
		})
	}
}

func TestRetryTransportReturnsTheLastResponseBeforeTheDeadline(t *testing.T) {
	for _, delay := range []time.Duration{50 * time.Millisecond, time.Second} {
		for takes := time.Millisecond; takes < time.Second; takes *= 2 {
			r := Retrier{Delays: []time.Duration{delay}, MaxAttempts: math.MaxInt}
			run := runRetryHTTP(t, retryHTTPRun{retrier: r, deadline: 5 * time.Second, answers: []retryHTTPAnswer{{status: 503, takes: takes}}})
			left := run.deadline - run.took
			if run.err != nil || left < wantRetryHTTPReadTime || left > 4*(takes+wantRetryHTTPReadTime)+delay/5 || run.planned[len(run.planned)-1] != 0 {
				t.Fatalf("attempts of %v: got %v with %v left, after waits of %v", takes, run.err, left, run.planned)
			}
		}
	}
}

func TestRetryTransportReturnsTheLastErrorBeforeTheDeadline(t *testing.T) {
	for _, delay := range []time.Duration{50 * time.Millisecond, time.Hour} {
		r := Retrier{Delays: []time.Duration{delay}, MaxAttempts: math.MaxInt}
		run := runRetryHTTP(t, retryHTTPRun{retrier: r, deadline: 5 * time.Second, answers: []retryHTTPAnswer{{err: errRetryHTTPNetwork}}})
		left := run.deadline - run.took
		if !errors.Is(run.err, ErrRetriesExhausted) || !errors.Is(run.err, errRetryHTTPNetwork) || os.IsTimeout(run.err) ||
			left < wantRetryHTTPReadTime || left > 4*wantRetryHTTPReadTime+delay/5 || run.planned[len(run.planned)-1] != 0 {
			t.Fatalf("got %v with %v left, after waits of %v", run.err, left, run.planned)
		}
	}
	// An attempt that failed slowly has no response to keep, so the time left is used.
	slowly := []retryHTTPAnswer{{err: io.EOF, takes: 4 * time.Second}, {status: 200}}
	runRetryHTTP(t, retryHTTPRun{deadline: 5 * time.Second, answers: slowly}).wantAttempts(t, 2)
}

func TestRetryTransportReportsADeadlineAsATimeoutAndACancelAsNone(t *testing.T) {
	for _, cancelled := range []bool{false, true} {
		for text, answers := range map[string][]retryHTTPAnswer{
			"HTTP 429 Too Many Requests": {{status: 429}, {takes: time.Hour}},
			"i/o timeout":                {{err: os.ErrDeadlineExceeded, trace: "none"}, {takes: time.Hour}},
			"no route":                   {{status: 429}, {err: errRetryHTTPNetwork, takes: time.Hour, late: true}},
		} {
			r := Retrier{Delays: []time.Duration{time.Second}, MaxAttempts: math.MaxInt}
			run := runRetryHTTP(t, retryHTTPRun{method: "POST", retrier: r, deadline: time.Minute, answers: answers, prepare: func(req *http.Request) {
				if cancelled {
					ctx, cancel := context.WithCancel(req.Context())
					time.AfterFunc(30*time.Second, cancel)
					*req = *req.WithContext(ctx)
				}
			}})
			var netErr net.Error
			if !errors.As(run.err, &netErr) || netErr.Timeout() == cancelled || netErr.Temporary() == cancelled || //nolint:staticcheck // Old callers still ask.
				errors.Is(run.err, context.Canceled) != cancelled || errors.Is(run.err, ErrNotRetryable) || !strings.Contains(run.err.Error(), text) {
				t.Fatalf("cancelled is %v: got %q, want it to say so and to name %q", cancelled, run.err, text)
			}
		}
	}
}

func TestRetryTransportReturnsAnInterruptedFirstAttemptsErrorUnchanged(t *testing.T) {
	run := runRetryHTTP(t, retryHTTPRun{deadline: time.Second, answers: []retryHTTPAnswer{{takes: time.Hour}}})
	if run.err != context.DeadlineExceeded { //nolint:errorlint // It must not be wrapped.
		t.Fatalf("got %#v, want Base's error itself", run.err)
	}
}

func TestRetryTransportNeedsNoDeadlineAndKeepsTheCallersClose(t *testing.T) {
	run := runRetryHTTP(t, retryHTTPRun{answers: []retryHTTPAnswer{{status: 503}}, prepare: func(req *http.Request) {
		*req = *req.WithContext(context.Background())
		req.Close = true
	}})
	run.wantAttempts(t, 3)
}

func TestRetryTransportStopsAtOnceOnTheDeprecatedCancel(t *testing.T) {
	r := Retrier{Delays: []time.Duration{time.Hour}}
	run := runRetryHTTP(t, retryHTTPRun{retrier: r, answers: []retryHTTPAnswer{{status: 503}}, prepare: func(req *http.Request) {
		cancel := make(chan struct{})
		req.Cancel = cancel //nolint:staticcheck // Old callers still set it.
		time.AfterFunc(time.Second, func() { close(cancel) })
	}})
	if len(run.seen) != 1 || run.took != time.Second || !errors.Is(run.err, context.Canceled) || run.seen[0].Cancel == nil { //nolint:staticcheck // As above.
		t.Fatalf("got %v after %d attempts and %v, or Base did not get Cancel", run.err, len(run.seen), run.took)
	}
}

func TestRetryTransportReportsTheCauseOfACancel(t *testing.T) {
	cause := NoRetry(errors.New("shutting down"))
	run := runRetryHTTP(t, retryHTTPRun{prepare: func(req *http.Request) {
		ctx, cancel := context.WithCancelCause(req.Context())
		cancel(cause)
		*req = *req.WithContext(ctx)
		req.Body = nil
	}})
	if !errors.Is(run.err, cause) {
		t.Fatalf("got %v, want %v", run.err, cause)
	}
}

func TestRetryTransportClosesTheBodyIfItMakesNoAttempt(t *testing.T) {
	for text, run := range map[string]retryHTTPRun{"deadline exceeded": {deadline: -1}, "MaxAttempts is -1": {retrier: Retrier{MaxAttempts: -1}}} {
		body := new(retryHTTPFakeBody)
		run.prepare = func(req *http.Request) { req.Body = body }
		got := runRetryHTTP(t, run)
		if len(got.seen) != 0 || body.isOpen() || !strings.Contains(got.err.Error(), text) || os.IsTimeout(got.err) != (run.deadline < 0) {
			t.Fatalf("got %v after %d attempts, and the body is open: %v", got.err, len(got.seen), body.isOpen())
		}
	}
}

func TestRetryTransportRepeatsAnAttemptThatTimesOut(t *testing.T) {
	r := Retrier{Delays: []time.Duration{time.Millisecond}, AttemptTimeout: time.Second}
	for _, timeout := range []retryHTTPAnswer{{takes: time.Hour}, {status: 200, takes: time.Minute, late: true}} {
		runRetryHTTP(t, retryHTTPRun{retrier: r, answers: []retryHTTPAnswer{timeout, {status: 201}}}).wantAttempts(t, 2)
	}
	run := runRetryHTTP(t, retryHTTPRun{method: "POST", retrier: r, answers: []retryHTTPAnswer{{takes: time.Hour}}})
	if !os.IsTimeout(run.err) || !errors.Is(run.err, context.DeadlineExceeded) || run.took != r.AttemptTimeout {
		t.Fatalf("got %v after %v, want one attempt that timed out", run.err, run.took)
	}
}

// A retryHTTPStub gives one response as it is, and counts calls of CloseIdleConnections.
type retryHTTPStub struct {
	resp   *http.Response
	closes int
}

func (s *retryHTTPStub) RoundTrip(*http.Request) (*http.Response, error) { return s.resp, nil }
func (s *retryHTTPStub) CloseIdleConnections()                           { s.closes++ }

func TestRetryTransportDoesNotWrapAnUpgradeOrAMissingBody(t *testing.T) {
	conn, _ := net.Pipe()
	for _, want := range []*http.Response{{StatusCode: 101, Body: conn}, {StatusCode: 204, Body: http.NoBody}, {StatusCode: 503}, nil} {
		req, _ := http.NewRequestWithContext(t.Context(), "GET", "http://host/", nil)
		r := Retrier{Delays: []time.Duration{0}, AttemptTimeout: time.Hour}
		got, err := RetryTransport{Retrier: r, Base: &retryHTTPStub{resp: want}}.RoundTrip(req) //nolint:bodyclose // It holds nothing.
		if got != want || (err == nil) == (got == nil) || (got != nil && (got.Request != req || !slices.Contains([]io.ReadCloser{nil, http.NoBody, conn}, got.Body))) {
			t.Fatalf("got %+v and %v, want Base's response unchanged", got, err)
		}
	}
}

func TestRetryTransportPassesCloseIdleConnectionsOn(t *testing.T) {
	base := new(retryHTTPStub)
	client := &http.Client{Transport: RetryTransport{Base: base}}
	if client.CloseIdleConnections(); base.closes != 1 {
		t.Fatalf("Base got %d calls, want 1", base.closes)
	}
}
