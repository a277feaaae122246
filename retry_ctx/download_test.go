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
const downloadTestBody = "the whole body"

// A downloadAnswer is what the fake server does with one request. The zero value is a success.
type downloadAnswer struct {
	err      error
	asked    bool // before err, it asked for a connection
	status   int
	header   http.Header
	length   int64         // Content-Length; 0 means that none is sent
	pause    time.Duration // before each byte of the body
	extra    string        // more bytes after the body
	politely bool          // when the request is cancelled, the body ends with no error
	bodyErr  error         // in place of the body's end
}

// A downloadRun is one Download, and its fake server: first the inputs, then what happened.
type downloadRun struct {
	answers        []downloadAnswer // the server gives these in turn, and then repeats the last
	url            string
	maxBytes       int64
	attemptTimeout time.Duration
	cancelAfter    time.Duration

	body     []byte
	err      error
	failures int
	took     time.Duration
	seen     []*http.Request
	closes   []int // how many requests came before each CloseIdleConnections
	whole    int   // how many bodies were read to their end
}

func (run *downloadRun) CloseIdleConnections() { run.closes = append(run.closes, len(run.seen)) }

func (run *downloadRun) RoundTrip(req *http.Request) (*http.Response, error) {
	run.seen = append(run.seen, req)
	answer := run.answers[min(len(run.seen), len(run.answers))-1]
	if answer.asked {
		httptrace.ContextClientTrace(req.Context()).GetConn("host:80")
	}
	if answer.err != nil {
		return nil, answer.err
	}
	// If Download does not close the body, this goroutine stays, and synctest fails the test.
	body, w := io.Pipe()
	go func() {
		for _, b := range []byte(downloadTestBody + answer.extra) {
			if answer.pause > 0 {
				select {
				case <-time.After(answer.pause):
				case <-req.Context().Done():
					w.CloseWithError(map[bool]error{false: req.Context().Err(), true: io.EOF}[answer.politely])
					return
				}
			}
			if _, err := w.Write([]byte{b}); err != nil {
				return
			}
		}
		run.whole++
		w.CloseWithError(answer.bodyErr)
	}()
	return &http.Response{StatusCode: cmp.Or(answer.status, 200), Header: answer.header, ContentLength: cmp.Or(answer.length, -1), Body: body}, nil
}

// runDownload allows three attempts. No error's text may show the URL's secrets.
func runDownload(t *testing.T, run downloadRun) *downloadRun {
	t.Helper()
	var texts []string
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer time.AfterFunc(cmp.Or(run.cancelAfter, 24*time.Hour), cancel).Stop()
		r := Retrier{Delays: []time.Duration{time.Millisecond, time.Millisecond}, AttemptTimeout: run.attemptTimeout}
		r.OnError = func(_ int, err error, _ time.Duration) { texts = append(texts, fmt.Sprintf("%+v", err)) }
		url, start := cmp.Or(run.url, "http://host/SECRET?key=SECRET"), time.Now()
		run.body, run.err = Download(ctx, r, &http.Client{Transport: &run}, url, cmp.Or(run.maxBytes, int64(len(downloadTestBody))))
		run.took, run.failures = time.Since(start), len(texts)
		if slices.ContainsFunc(run.seen, func(req *http.Request) bool { return req.Context().Err() == nil }) {
			t.Fatal("an attempt's context was not released")
		}
	})
	if all := fmt.Sprint(texts, run.err); strings.Contains(all, "SECRET") {
		t.Fatalf("a secret is shown: %s", all)
	}
	return &run
}

func (run *downloadRun) wantBody(t *testing.T, failures int) {
	t.Helper()
	if string(run.body) != downloadTestBody || run.err != nil || run.failures != failures {
		t.Fatalf("got %q, %v after %d failures; want the body after %d", run.body, run.err, run.failures, failures)
	}
}

func (run *downloadRun) wantError(t *testing.T, failures int, reason error, textEnd string) {
	t.Helper()
	if run.body != nil || !errors.Is(run.err, reason) || !strings.HasSuffix(fmt.Sprint(run.err), textEnd) || run.failures != failures {
		t.Fatalf("got %q, %v after %d failures; want %q, ending in %q, after %d", run.body, run.err, run.failures, reason, textEnd, failures)
	}
}

func TestDownloadRetriesWhatMayPassAndReturnsTheBodyOnce(t *testing.T) {
	for text, answer := range map[string]downloadAnswer{
		"HTTP 202 Accepted":            {status: 202},
		"HTTP 503 Service Unavailable": {status: 503},
		"HTTP 522":                     {status: 522},
		"HTTP 403 Forbidden":           {status: 403, header: http.Header{"Retry-After": {"60"}}},
		"dial: no route":               {err: &net.OpError{Op: "dial", Err: errors.New("no route")}},
		"no such host":                 {err: &net.DNSError{Err: "no such host", IsNotFound: true}},
		"of the body: unexpected EOF":  {bodyErr: io.ErrUnexpectedEOF},
		"of the body: stream error":    {bodyErr: errors.New("stream error")},
		"Unable to connect":            {err: errors.New("Unable to connect"), asked: true},
		"traced: i/o timeout":          {err: fmt.Errorf("traced: %w", os.ErrDeadlineExceeded)},
		fmt.Sprint("less than 32 KiB arrived in ", wantDownloadStall, ": i/o timeout"): {pause: wantDownloadStall + 1},
	} {
		runDownload(t, downloadRun{answers: []downloadAnswer{answer, answer, {}}}).wantBody(t, 2)
		runDownload(t, downloadRun{answers: []downloadAnswer{answer}}).wantError(t, 3, ErrRetriesExhausted, text)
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
		runDownload(t, downloadRun{answers: []downloadAnswer{answer}}).wantError(t, 1, ErrNotRetryable, text)
	}
	runDownload(t, downloadRun{url: "http://me:SECRET/x@host/"}).wantError(t, 0, ErrNotRetryable, `invalid port "..." after host`)
}

func TestDownloadWaitsAsRetryAfterAsks(t *testing.T) {
	for _, status := range []int{202, 429} {
		run := runDownload(t, downloadRun{answers: []downloadAnswer{{status: status, header: http.Header{"Retry-After": {"120.500"}}}, {}}})
		if run.wantBody(t, 1); run.took < 120500*time.Millisecond {
			t.Fatalf("%d: asked again after %v", status, run.took)
		}
	}
}

func TestDownloadLetsASlowBodyFinish(t *testing.T) {
	runDownload(t, downloadRun{answers: []downloadAnswer{{pause: wantDownloadStall - 1}}}).wantBody(t, 0)
}

func TestDownloadDoesNotTrustABodyThatEndsAfterATimeout(t *testing.T) {
	runDownload(t, downloadRun{answers: []downloadAnswer{{pause: time.Hour, politely: true}, {}}}).wantBody(t, 1)
}

func TestDownloadClosesIdleConnectionsOnlyAfterATimeout(t *testing.T) {
	for _, timeout := range []downloadAnswer{{pause: time.Hour}, {err: fmt.Errorf("traced: %w", os.ErrDeadlineExceeded)}} {
		for _, attemptTimeout := range []time.Duration{0, time.Second} {
			run := runDownload(t, downloadRun{attemptTimeout: attemptTimeout, answers: []downloadAnswer{timeout, {err: io.EOF}, {}}})
			if run.wantBody(t, 2); !slices.Equal(run.closes, []int{1}) {
				t.Fatalf("closed idle connections after the requests %v, want only after the first", run.closes)
			}
		}
	}
}

func TestDownloadReadsAnErrorPageOnlyIfItIsQuick(t *testing.T) {
	for pause, whole := range map[time.Duration]int{time.Nanosecond: 2, time.Hour: 1} {
		run := runDownload(t, downloadRun{answers: []downloadAnswer{{status: 503, pause: pause}, {}}})
		if run.wantBody(t, 1); run.whole != whole || run.took >= wantDownloadStall {
			t.Fatalf("read %d bodies to their end in %v, want %d and no stall", run.whole, run.took, whole)
		}
	}
}

func TestDownloadDoesNotReadAnUpgradedConnection(t *testing.T) {
	if run := runDownload(t, downloadRun{answers: []downloadAnswer{{status: 101}}}); run.whole != 0 || !errors.Is(run.err, ErrNotRetryable) {
		t.Fatalf("got %v, and read %d bodies", run.err, run.whole)
	}
}

func TestDownloadStopsInTheBodyOnACancel(t *testing.T) {
	run := runDownload(t, downloadRun{cancelAfter: 2500 * time.Millisecond, answers: []downloadAnswer{{pause: time.Second}}})
	if run.wantError(t, 1, context.Canceled, "after 2 bytes of the body: context canceled"); errors.Is(run.err, ErrNotRetryable) {
		t.Fatalf("got %q, but a cancel is not a permanent failure", run.err)
	}
}

func TestDownloadKeepsToItsLimit(t *testing.T) {
	size := int64(len(downloadTestBody))
	for _, answer := range []downloadAnswer{{extra: "!"}, {length: size + 1, pause: time.Hour}} {
		runDownload(t, downloadRun{answers: []downloadAnswer{answer}}).wantError(t, 1, ErrDownloadTooLarge, fmt.Sprint("the limit is ", size, " bytes"))
	}
	run := runDownload(t, downloadRun{maxBytes: math.MaxInt64, answers: []downloadAnswer{{length: size}}})
	if run.wantBody(t, 0); int64(cap(run.body)) != size {
		t.Fatalf("allocated %d bytes for a body of %d", cap(run.body), size)
	}
	runDownload(t, downloadRun{answers: []downloadAnswer{{length: size}}}).wantBody(t, 0)
}
