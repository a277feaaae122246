//go:build go1.25

// Tests for retry-toolbox/retry_ctx/download.go. They open no socket, and run on
// testing/synctest's clock, where a wait takes no time.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"cmp"
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"math"
	"net"
	"net/http"
	"net/http/cookiejar"
	"net/http/httptrace"
	"os"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// When you tailor the snippet, change this line to match.

const wantDownloadStall = 30 * time.Second

// Unless a test sets maxBytes, the limit is the length of this body.
const (
	downloadTestBody = "the whole body"
	downloadTestSize = int64(len(downloadTestBody))
)

// downloadTestDelay is the wait before each retry. Jitter may double it.
const downloadTestDelay = time.Millisecond

// A downloadAnswer is what the fake server does with one request. The zero value is a success.
type downloadAnswer struct {
	err         error
	wantedConn  bool          // before err, it asked for a connection
	takes       time.Duration // before the response begins
	status      int
	header      http.Header
	length      int64         // Content-Length; 0 means that none is sent
	pause       time.Duration // before each byte of the body
	extra       string        // more bytes after the body
	endsCleanly bool          // when the request ends, the body ends with no error
	bodyErr     error         // in place of the body's end
}

// writeBody reports whether the whole body was read.
func (a downloadAnswer) writeBody(ctx context.Context, w *io.PipeWriter) bool {
	for _, b := range []byte(downloadTestBody + a.extra) {
		if a.pause > 0 {
			select {
			case <-time.After(a.pause):
			case <-ctx.Done():
				if !a.endsCleanly {
					w.CloseWithError(ctx.Err())
				}
				return false
			}
		}
		if _, err := w.Write([]byte{b}); err != nil {
			return false
		}
	}
	return true
}

// A downloadRun is one Download, and its fake server: first the inputs, then what happened.
type downloadRun struct {
	answers        []downloadAnswer // the server gives these in turn, and then repeats the last
	url            string
	maxBytes       int64
	attemptTimeout time.Duration
	clientTimeout  time.Duration
	cancelAfter    time.Duration
	jar            http.CookieJar
	onError        func(*http.Request) // it gets the request of each *RetryTransportError
	checkRedirect  func(*http.Request, []*http.Request) error
	transportLimit func(context.Context) (context.Context, context.CancelFunc) // the transport's own timeout

	body     []byte
	err      error
	failures []error // what OnError was told
	took     time.Duration
	seen     []*http.Request
	closes   []int // how many requests came before each CloseIdleConnections
	whole    int   // how many bodies were read to their end
}

func (run *downloadRun) CloseIdleConnections() { run.closes = append(run.closes, len(run.seen)) }

func (run *downloadRun) RoundTrip(req *http.Request) (*http.Response, error) {
	run.seen = append(run.seen, req)
	answer := run.answers[min(len(run.seen), len(run.answers))-1]
	if answer.wantedConn {
		httptrace.ContextClientTrace(req.Context()).GetConn("host:80")
	}
	if answer.err != nil {
		return nil, answer.err
	}
	if answer.takes > 0 {
		select {
		case <-time.After(answer.takes):
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
	if run.transportLimit != nil {
		ctx, cancel := run.transportLimit(req.Context())
		context.AfterFunc(ctx, cancel)
		req = req.WithContext(ctx)
	}
	// If Download does not close the body, this goroutine stays, and synctest fails the test.
	body, w := io.Pipe()
	go func() {
		if answer.writeBody(req.Context(), w) {
			run.whole++
		}
		w.CloseWithError(answer.bodyErr)
	}()
	return &http.Response{
		StatusCode:    cmp.Or(answer.status, 200),
		Header:        answer.header,
		ContentLength: cmp.Or(answer.length, -1),
		Body:          body,
		Request:       req,
	}, nil
}

func (run *downloadRun) noteError(_ int, err error, _ time.Duration) {
	run.failures = append(run.failures, err)
	var failed *RetryTransportError
	if run.onError != nil && errors.As(err, &failed) {
		run.onError(failed.Request)
	}
}

// runDownload allows three attempts. It also checks the promises that hold for every download.
func runDownload(t *testing.T, run downloadRun) *downloadRun {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(cmp.Or(run.cancelAfter, 24*time.Hour), cancel).Stop()
		r := Retrier{Delays: []time.Duration{downloadTestDelay}, MaxAttempts: 3, AttemptTimeout: run.attemptTimeout}
		r.OnError = run.noteError
		client := &http.Client{Transport: &run, Timeout: run.clientTimeout, CheckRedirect: run.checkRedirect}
		client.Jar = run.jar
		url := cmp.Or(run.url, "http://host/SECRET?key=SECRET")
		start := time.Now()
		run.body, run.err = Download(ctx, r, client, url, cmp.Or(run.maxBytes, downloadTestSize))
		run.took = time.Since(start)
		if run.checkRedirect == nil && client.CheckRedirect != nil {
			t.Fatal("the caller's client was changed")
		}
		for _, seen := range run.seen {
			if seen.Context().Err() == nil {
				t.Fatal("an attempt's context was not released")
			}
		}
	})
	if texts := fmt.Sprintf("%+v %+v", run.failures, run.err); strings.Contains(texts, "SECRET") {
		t.Fatalf("an error shows a secret from the URL: %s", texts)
	}
	return &run
}

func (run *downloadRun) wantFailures(t *testing.T, want int) {
	t.Helper()
	if len(run.failures) != want {
		t.Fatalf("OnError got %v, want %d failures", run.failures, want)
	}
}

func (run *downloadRun) wantBody(t *testing.T, failures int) {
	t.Helper()
	if string(run.body) != downloadTestBody || run.err != nil {
		t.Fatalf("got %q and %v, want the whole body", run.body, run.err)
	}
	run.wantFailures(t, failures)
}

func (run *downloadRun) wantError(t *testing.T, failures int, reason error, textEnd string) {
	t.Helper()
	if run.body != nil {
		t.Fatalf("got the body %q, want none", run.body)
	}
	if !errors.Is(run.err, reason) {
		t.Fatalf("got %v, want it to match %q", run.err, reason)
	}
	if !strings.HasSuffix(run.err.Error(), textEnd) {
		t.Fatalf("got %q, want it to end in %q", run.err, textEnd)
	}
	run.wantFailures(t, failures)
}

func TestDownloadRetriesATemporaryFailureAndReturnsTheBodyOnce(t *testing.T) {
	stalled := fmt.Sprint("stalled or too slow for ", wantDownloadStall, ": i/o timeout")
	for text, answer := range map[string]downloadAnswer{
		"HTTP 202 Accepted":            {status: 202},
		"HTTP 503 Service Unavailable": {status: 503},
		"HTTP 522":                     {status: 522},
		"HTTP 403 Forbidden":           {status: 403, header: http.Header{"Retry-After": {"60"}}},
		"dial: no route":               {err: &net.OpError{Op: "dial", Err: errors.New("no route")}},
		"no such host":                 {err: &net.DNSError{Err: "no such host", IsNotFound: true}},
		"of the body: unexpected EOF":  {bodyErr: io.ErrUnexpectedEOF},
		"of the body: stream error":    {bodyErr: errors.New("stream error")},
		"Unable to connect":            {err: errors.New("Unable to connect"), wantedConn: true},
		"traced: i/o timeout":          {err: fmt.Errorf("traced: %w", os.ErrDeadlineExceeded)},
		stalled:                        {pause: wantDownloadStall + 1},
	} {
		t.Run(text, func(t *testing.T) {
			runDownload(t, downloadRun{answers: []downloadAnswer{answer, answer, {}}}).wantBody(t, 2)
			runDownload(t, downloadRun{answers: []downloadAnswer{answer}}).wantError(t, 3, ErrRetriesExhausted, text)
		})
	}
}

func TestDownloadDoesNotRetryAPermanentFailure(t *testing.T) {
	for text, answer := range map[string]downloadAnswer{
		"HTTP 206 Partial Content":   {status: 206},
		"HTTP 304 Not Modified":      {status: 304},
		"HTTP 404 Not Found":         {status: 404},
		"certificate: expired":       {err: &tls.CertificateVerificationError{Err: errors.New("expired")}},
		`will not go to "..."`:       {err: errors.New("will not go to https://host/SECRET")},
		"stopped after 10 redirects": {status: 302, header: http.Header{"Location": {"/SECRET"}}},
		"gzip: invalid checksum":     {bodyErr: gzip.ErrChecksum},
	} {
		t.Run(text, func(t *testing.T) {
			runDownload(t, downloadRun{answers: []downloadAnswer{answer}}).wantError(t, 1, ErrNotRetryable, text)
		})
	}
}

func TestDownloadMakesNoAttemptWithABadURL(t *testing.T) {
	run := runDownload(t, downloadRun{url: "http://me:SECRET/x@host/"})
	run.wantError(t, 0, ErrNotRetryable, `invalid port "..." after host`)
}

func TestDownloadLetsTheCallerFindTheStatus(t *testing.T) {
	for _, status := range []int{404, 503} {
		run := runDownload(t, downloadRun{answers: []downloadAnswer{{status: status}}})
		var failed *RetryTransportError
		if !errors.As(run.err, &failed) {
			t.Fatalf("got %#v, want a *RetryTransportError in it", run.err)
		}
		if failed.Response.StatusCode != status {
			t.Fatalf("found the status %d, want %d", failed.Response.StatusCode, status)
		}
	}
}

func TestDownloadWaitsAsRetryAfterAsks(t *testing.T) {
	for _, status := range []int{202, 429} {
		failure := downloadAnswer{status: status, header: http.Header{"Retry-After": {"120.500"}}}
		run := runDownload(t, downloadRun{answers: []downloadAnswer{failure, {}}})
		run.wantBody(t, 1)
		if run.took < 120500*time.Millisecond {
			t.Fatalf("%d: asked again after %v", status, run.took)
		}
	}
}

// runDownloadThrough downloads the first of urls. Each one redirects to the next, and the last has the body.
func runDownloadThrough(t *testing.T, hook func(*http.Request, []*http.Request) error, urls ...string) *downloadRun {
	t.Helper()
	var answers []downloadAnswer
	for _, url := range urls[1:] {
		answers = append(answers, downloadAnswer{status: 302, header: http.Header{"Location": {url}}})
	}
	return runDownload(t, downloadRun{url: urls[0], answers: append(answers, downloadAnswer{}), checkRedirect: hook})
}

// wantHeader checks that there was one request for each of want, and that it had that value.
func (run *downloadRun) wantHeader(t *testing.T, name string, want ...string) {
	t.Helper()
	var got []string
	for _, req := range run.seen {
		got = append(got, req.Header.Get(name))
	}
	if !slices.Equal(got, want) {
		t.Fatalf("the requests had the %s %q, want %q", name, got, want)
	}
}

func TestDownloadAsksOnceForAnArchiveAsItIsStored(t *testing.T) {
	for _, c := range []struct {
		name string
		urls []string
		want []string // the Accept-Encoding of each request
	}{
		{name: "a .gz", urls: []string{"http://host/app.tar.gz?key=1"}, want: []string{"identity"}},
		{name: "a .TGZ", urls: []string{"http://host/APP.TGZ"}, want: []string{"identity"}},
		{name: "another file", urls: []string{"http://host/old.gz/a.svgz?not=a.gz"}, want: []string{""}},
		{name: "a redirect to another file", urls: []string{"http://host/new", "/a.csv"}, want: []string{"", ""}},
		{name: "a redirect to it", urls: []string{"http://host/new", "/a.gz"}, want: []string{"", "identity"}},
		{name: "a redirect from it", urls: []string{"http://host/new", "/a.gz", "/blob", "http://other/7"},
			want: []string{"", "identity", "identity", "identity"}},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := runDownloadThrough(t, nil, c.urls...)
			run.wantBody(t, 0)
			run.wantHeader(t, "Accept-Encoding", c.want...)
		})
	}
}

func TestDownloadAsksForAnArchiveAfterTheCallersHookHasReplacedTheHeaders(t *testing.T) {
	for _, c := range []struct {
		name   string
		header http.Header
		want   string
	}{
		{name: "with none", header: nil, want: "identity"},
		{name: "with its own", header: http.Header{"Authorization": {"key"}}, want: "identity"},
		{name: "with an encoding", header: http.Header{"Accept-Encoding": {"br"}}, want: "br"},
	} {
		t.Run(c.name, func(t *testing.T) {
			before := fmt.Sprint(c.header)
			replace := func(req *http.Request, _ []*http.Request) error {
				req.Header = c.header //nolint:gosec // Some callers do this.
				return nil
			}
			run := runDownloadThrough(t, replace, "http://host/new", "/a.gz", "/blob")
			run.wantHeader(t, "Accept-Encoding", "", c.want, c.want)
			if after := fmt.Sprint(c.header); after != before {
				t.Fatalf("the caller's headers changed from %s to %s", before, after)
			}
		})
	}
}

func TestDownloadSendsOnlyTheSchemeAndHostAsTheReferer(t *testing.T) {
	urls := []string{"http://me:SECRET@a/SECRET?sig=SECRET", "https://b:8443/SECRET", "/1", "http://c/"}
	run := runDownloadThrough(t, nil, urls...)
	const afterHTTPS = "" // net/http sends no Referer from https to http
	run.wantHeader(t, "Referer", "", "http://a/", "https://b:8443/", afterHTTPS)
}

func TestDownloadLeavesTheCallersOwnRefererWhole(t *testing.T) {
	const own = "http://site/page"
	set := func(req *http.Request, _ []*http.Request) error {
		req.Header.Set("Referer", own)
		return nil
	}
	runDownloadThrough(t, set, "http://host/", "/1", "/2").wantHeader(t, "Referer", "", own, own)
}

func TestDownloadLeavesTheLimitOnRedirectsToTheClient(t *testing.T) {
	const limit = 10 // net/http's, for a client with no CheckRedirect
	urls := slices.Repeat([]string{"http://host/"}, limit+1)
	runDownloadThrough(t, nil, urls[:limit]...).wantBody(t, 0)
	runDownloadThrough(t, nil, urls...).wantError(t, 1, ErrNotRetryable, "stopped after 10 redirects")

	followAll := func(*http.Request, []*http.Request) error { return nil }
	runDownloadThrough(t, followAll, urls...).wantBody(t, 0)

	followNone := func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse }
	runDownloadThrough(t, followNone, urls...).wantError(t, 1, ErrNotRetryable, "HTTP 302 Found")
}

func TestDownloadTakesEachRedirectAsProgress(t *testing.T) {
	const justInTime = wantDownloadStall - 1
	redirect := downloadAnswer{takes: justInTime, status: 302, header: http.Header{"Location": {"/next"}}}
	runDownload(t, downloadRun{answers: []downloadAnswer{redirect, redirect, {takes: justInTime}}}).wantBody(t, 0)
}

func TestDownloadStillNoticesAStallAfterARedirect(t *testing.T) {
	redirect := downloadAnswer{status: 302, header: http.Header{"Location": {"/next"}}}
	runDownload(t, downloadRun{answers: []downloadAnswer{redirect, {takes: wantDownloadStall + 1}, {}}}).wantBody(t, 1)
}

func TestDownloadAsksForTheSameFileAfterOnErrorHasChangedTheRequest(t *testing.T) {
	const url = "http://host/f?v=3"
	hideTheKey := func(req *http.Request) {
		req.URL.RawQuery = ""
		req.Header.Set("Authorization", "hidden")
	}
	run := runDownload(t, downloadRun{url: url, onError: hideTheKey, answers: []downloadAnswer{{status: 503}, {}}})
	run.wantBody(t, 1)
	retry := run.seen[1]
	if retry.URL.String() != url {
		t.Fatalf("the retry asked for %s, want %s", retry.URL, url)
	}
	if retry.Header.Get("Authorization") == "hidden" {
		t.Fatal("the retry has the header that OnError set")
	}
}

func TestDownloadSendsTheClientsCookiesOnceInEachAttemptAndHidesThemFromOnError(t *testing.T) {
	jar, _ := cookiejar.New(nil)
	wantNoCookie := func(req *http.Request) {
		if cookie := req.Header.Get("Cookie"); cookie != "" {
			t.Errorf("OnError got the cookie %q", cookie)
		}
	}
	answers := []downloadAnswer{{status: 503, header: http.Header{"Set-Cookie": {"id=1"}}}}
	run := runDownload(t, downloadRun{jar: jar, onError: wantNoCookie, answers: answers})
	run.wantHeader(t, "Cookie", "", "id=1", "id=1")
}

func TestDownloadObeysAChangeToTheClientBetweenAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		client := &http.Client{Transport: &downloadRun{answers: []downloadAnswer{{err: io.EOF}}}}
		r := Retrier{MaxAttempts: 2}
		r.OnError = func(int, error, time.Duration) { client.Transport = &downloadRun{answers: []downloadAnswer{{}}} }
		if _, err := Download(t.Context(), r, client, "http://host/", downloadTestSize); err != nil {
			t.Fatalf("got %v, want the body from the second transport", err)
		}
	})
}

func TestDownloadLetsASlowBodyFinish(t *testing.T) {
	runDownload(t, downloadRun{answers: []downloadAnswer{{pause: wantDownloadStall - 1}}}).wantBody(t, 0)
}

func TestDownloadDoesNotTrustABodyThatEndsAfterATimeout(t *testing.T) {
	const timeout = wantDownloadStall / 2
	byDeadline := func(ctx context.Context) (context.Context, context.CancelFunc) {
		return context.WithTimeoutCause(ctx, timeout, errors.New("too slow"))
	}
	byCause := func(ctx context.Context) (context.Context, context.CancelFunc) {
		ctx, cancel := context.WithCancelCause(ctx)
		timer := time.AfterFunc(timeout, func() { cancel(context.DeadlineExceeded) })
		return ctx, func() { timer.Stop() }
	}
	for _, c := range []struct {
		name   string
		input  downloadRun
		endsAt time.Duration
	}{
		{name: "a transport's deadline", input: downloadRun{transportLimit: byDeadline}, endsAt: timeout},
		{name: "a transport's cause", input: downloadRun{transportLimit: byCause}, endsAt: timeout},
		{name: "AttemptTimeout", input: downloadRun{attemptTimeout: timeout}, endsAt: timeout},
		{name: "client.Timeout", input: downloadRun{clientTimeout: timeout}, endsAt: timeout},
		{name: "the stall", endsAt: wantDownloadStall},
	} {
		t.Run(c.name, func(t *testing.T) {
			c.input.answers = []downloadAnswer{{pause: 2 * wantDownloadStall, endsCleanly: true}, {}}
			run := runDownload(t, c.input)
			run.wantBody(t, 1)

			// The stall would end every case, so only the time shows that the timeout did.
			if wait := run.took - c.endsAt; wait < 0 || wait > 2*downloadTestDelay {
				t.Fatalf("the retry came after %v, want it just after %v", run.took, c.endsAt)
			}
		})
	}
}

func TestDownloadClosesIdleConnectionsOnlyAfterATimeout(t *testing.T) {
	wrapped := fmt.Errorf("traced: %w", os.ErrDeadlineExceeded)
	for _, timeout := range []downloadAnswer{{pause: time.Hour}, {err: wrapped}} {
		for _, attemptTimeout := range []time.Duration{0, time.Second} {
			answers := []downloadAnswer{timeout, {err: io.EOF}, {}}
			run := runDownload(t, downloadRun{attemptTimeout: attemptTimeout, answers: answers})
			run.wantBody(t, 2)
			if !slices.Equal(run.closes, []int{1}) {
				t.Fatalf("%+v: closed idle connections after the requests %v, want [1]", timeout, run.closes)
			}
		}
	}
}

func TestDownloadReadsAnErrorBodyOnlyIfItIsQuick(t *testing.T) {
	for _, c := range []struct {
		name      string
		pause     time.Duration
		wantWhole int
	}{
		{name: "quick", pause: time.Nanosecond, wantWhole: 2},
		{name: "slow", pause: time.Hour, wantWhole: 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			run := runDownload(t, downloadRun{answers: []downloadAnswer{{status: 503, pause: c.pause}, {}}})
			run.wantBody(t, 1)
			if run.whole != c.wantWhole {
				t.Fatalf("read %d bodies to their end, want %d", run.whole, c.wantWhole)
			}
			if run.took >= wantDownloadStall {
				t.Fatalf("the error body held up the download for %v", run.took)
			}
		})
	}
}

func TestDownloadDoesNotReadAnUpgradedConnection(t *testing.T) {
	run := runDownload(t, downloadRun{answers: []downloadAnswer{{status: 101}}})
	run.wantError(t, 1, ErrNotRetryable, "HTTP 101 Switching Protocols")
	if run.whole != 0 {
		t.Fatal("the connection was read")
	}
}

func TestDownloadStopsInTheBodyOnACancel(t *testing.T) {
	answers := []downloadAnswer{{pause: time.Second}}
	run := runDownload(t, downloadRun{cancelAfter: 2500 * time.Millisecond, answers: answers})
	run.wantError(t, 1, context.Canceled, "after 2 bytes of the body: context canceled")
	if errors.Is(run.err, ErrNotRetryable) {
		t.Fatalf("got %q, but a cancel is not a permanent failure", run.err)
	}
}

func TestDownloadGivesTheContextsValuesToTheTransport(t *testing.T) {
	type key struct{}
	synctest.Test(t, func(t *testing.T) {
		run := &downloadRun{answers: []downloadAnswer{{}}}
		ctx := context.WithValue(t.Context(), key{}, true)
		_, _ = Download(ctx, Retrier{}, &http.Client{Transport: run}, "http://host/", downloadTestSize)
		if run.seen[0].Context().Value(key{}) == nil {
			t.Fatal("the transport did not get the context's values")
		}
	})
}

func TestDownloadKeepsToItsLimit(t *testing.T) {
	text := fmt.Sprint("the limit is ", downloadTestSize, " bytes")
	for name, answer := range map[string]downloadAnswer{
		"a long body":           {extra: "!"},
		"a long Content-Length": {length: downloadTestSize + 1, pause: time.Hour},
	} {
		t.Run(name, func(t *testing.T) {
			runDownload(t, downloadRun{answers: []downloadAnswer{answer}}).wantError(t, 1, ErrDownloadTooLarge, text)
		})
	}
	for _, maxBytes := range []int64{downloadTestSize, math.MaxInt64} {
		answers := []downloadAnswer{{length: downloadTestSize}}
		runDownload(t, downloadRun{maxBytes: maxBytes, answers: answers}).wantBody(t, 0)
	}
}
