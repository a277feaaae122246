//go:build go1.25

// Tests for retry-toolbox/retry_ctx/download, against servers on loopback.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"compress/gzip"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"log"
	"math"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// Downloads in these tests are limited to the length of this body.
const downloadTestBody = "the whole body"

// A downloadRun is all that one Download did.
type downloadRun struct {
	body     []byte
	err      error
	failures int
}

// runDownload allows three attempts, with no waits. No message may hold "SECRET".
func runDownload(t *testing.T, client *http.Client, url string) (run downloadRun) {
	t.Helper()
	var messages []string
	r := Retrier{Delays: []time.Duration{0, 0}, OnError: func(_ int, err error, _ time.Duration) {
		messages = append(messages, fmt.Sprintf("%v %+[1]v", err))
	}}
	run.body, run.err = Download(t.Context(), r, client, url, int64(len(downloadTestBody)))
	run.failures = len(messages)
	if all := fmt.Sprint(messages, run.err); strings.Contains(all, "SECRET") {
		t.Errorf("a secret leaked: %s", all)
	}
	return run
}

func (run downloadRun) wantBody(t *testing.T, failures int) {
	t.Helper()
	if string(run.body) != downloadTestBody || run.err != nil || run.failures != failures {
		t.Errorf("got %q, %v after %d failures; want the body after %d", run.body, run.err, run.failures, failures)
	}
}

func (run downloadRun) wantError(t *testing.T, failures int, reason error, text string) {
	t.Helper()
	if run.body != nil || !errors.Is(run.err, reason) || !strings.Contains(fmt.Sprint(run.err), text) || run.failures != failures {
		t.Errorf("got %q, %v after %d failures; want %q with %q after %d", run.body, run.err, run.failures, reason, text, failures)
	}
}

// serveDownload gives its first n requests to bad, and the rest the body.
// The URL that it returns has a password and a query string.
func serveDownload(t *testing.T, n int32, bad http.HandlerFunc) (*http.Client, string) {
	var requests atomic.Int32
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if requests.Add(1) <= n {
			bad(w, r)
		} else {
			_, _ = io.WriteString(w, downloadTestBody)
		}
	}))
	t.Cleanup(server.Close)
	return server.Client(), strings.Replace(server.URL, "//", "//me:SECRET@", 1) + "/?key=SECRET"
}

// downloadFrom is runDownload against serveDownload.
func downloadFrom(t *testing.T, n int32, bad http.HandlerFunc) downloadRun {
	t.Helper()
	client, url := serveDownload(t, n, bad)
	return runDownload(t, client, url)
}

// sendHalfADownload sends the headers and a part of the body.
func sendHalfADownload(w http.ResponseWriter) {
	_, _ = io.WriteString(w, downloadTestBody[:5])
	_ = http.NewResponseController(w).Flush()
}

func TestDownloadRetriesOnlyStatusesThatMayPass(t *testing.T) {
	for _, status := range []int{408, 429, 500, 502, 503, 504} {
		downloadFrom(t, 2, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }).wantBody(t, 2)
	}
	for _, status := range []int{206, 304, 400, 401, 404, 501} {
		run := downloadFrom(t, 1, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) })
		run.wantError(t, 1, ErrNotRetryable, fmt.Sprint(status, " ", http.StatusText(status)))
	}
}

func TestDownloadRetriesARefusedConnection(t *testing.T) {
	server := httptest.NewServer(http.NotFoundHandler())
	server.Close()
	runDownload(t, server.Client(), server.URL+"/?key=SECRET").wantError(t, 3, ErrRetriesExhausted, "refused")
}

func TestDownloadRetriesABrokenConnection(t *testing.T) {
	for name, bad := range map[string]http.HandlerFunc{
		"reset": func(w http.ResponseWriter, _ *http.Request) {
			conn, _, _ := http.NewResponseController(w).Hijack()
			_ = conn.(*net.TCPConn).SetLinger(0)
			_ = conn.Close()
		},
		"dropped in a chunked body": func(w http.ResponseWriter, _ *http.Request) {
			sendHalfADownload(w)
			panic(http.ErrAbortHandler)
		},
		"dropped short of Content-Length": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Length", "9")
			sendHalfADownload(w)
		},
	} {
		t.Run(name, func(t *testing.T) {
			downloadFrom(t, 2, bad).wantBody(t, 2)
			downloadFrom(t, 3, bad).wantError(t, 3, ErrRetriesExhausted, "attempt 3")
		})
	}
}

func TestDownloadRetriesAStallUnderAttemptTimeout(t *testing.T) {
	client, url := serveDownload(t, 1, func(w http.ResponseWriter, r *http.Request) {
		sendHalfADownload(w)
		<-r.Context().Done()
	})
	// On a slow machine a good attempt may time out too, so allow any number.
	r := Retrier{Delays: []time.Duration{0}, MaxAttempts: 1000, AttemptTimeout: 50 * time.Millisecond}
	if body, err := Download(t.Context(), r, client, url, math.MaxInt64); string(body) != downloadTestBody {
		t.Errorf("got %q, %v", body, err)
	}
}

// A downloadSlowServer is a transport that sends a byte after each pause. Unlike
// a socket, it runs on synctest's clock.
type downloadSlowServer struct{ pause time.Duration }

func (s downloadSlowServer) RoundTrip(req *http.Request) (*http.Response, error) {
	body, w := io.Pipe()
	go func() {
		for _, b := range []byte(downloadTestBody) {
			select {
			case <-time.After(s.pause):
				_, _ = w.Write([]byte{b})
			case <-req.Context().Done():
				w.CloseWithError(req.Context().Err())
				return
			}
		}
		_ = w.Close()
	}()
	return &http.Response{StatusCode: http.StatusOK, ContentLength: -1, Body: body}, nil
}

func TestDownloadTellsAStallFromASlowBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slow := &http.Client{Transport: downloadSlowServer{29 * time.Second}}
		runDownload(t, slow, "http://localhost/").wantBody(t, 0)
		stalled := &http.Client{Transport: downloadSlowServer{31 * time.Second}}
		runDownload(t, stalled, "http://localhost/").wantError(t, 3, ErrRetriesExhausted, "sent nothing for 30s")
	})
}

func TestDownloadStopsMidBodyOnACancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	client, url := serveDownload(t, 1, func(w http.ResponseWriter, r *http.Request) {
		sendHalfADownload(w)
		cancel()
		<-r.Context().Done()
	})
	body, err := Download(ctx, Retrier{}, client, url, math.MaxInt64)
	if body != nil || !errors.Is(err, context.Canceled) || errors.Is(err, errDownloadStalled) || strings.Contains(err.Error(), "SECRET") {
		t.Errorf("got %q, %v", body, err)
	}
}

func TestDownloadDoesNotRetryABadURL(t *testing.T) {
	for url, text := range map[string]string{ //nolint:gosec // The password is made up.
		"":                                   "must start with http://",
		"localhost/?key=SECRET":              "must start with http://",
		"me:SECRET@localhost/":               "must start with http://",
		"ftp://localhost/?key=SECRET":        "must start with http://",
		"http:///?key=SECRET":                "and a host",
		"http://me:SECRET/x@localhost/":      "invalid port",
		"http://localhost:99999/?key=SECRET": "invalid port",
		`http://localhost/%zz?a="b"&SECRET`:  "invalid URL escape",
	} {
		runDownload(t, http.DefaultClient, url).wantError(t, 1, ErrNotRetryable, text)
	}
}

func TestDownloadDoesNotRetryBadTLS(t *testing.T) {
	server := httptest.NewUnstartedServer(http.NotFoundHandler())
	server.Config.ErrorLog = log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	runDownload(t, http.DefaultClient, server.URL+"/?key=SECRET").wantError(t, 1, ErrNotRetryable, "certificate")

	// On a real socket, this alert races with the connection's closing.
	refusing := &http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) {
		return nil, &net.OpError{Op: "remote error", Err: tls.AlertError(116)}
	}}}
	runDownload(t, refusing, server.URL).wantError(t, 1, ErrNotRetryable, "certificate required")

	client, url := serveDownload(t, 0, nil)
	runDownload(t, client, strings.Replace(url, "http", "https", 1)).wantError(t, 1, ErrNotRetryable, "HTTP response to HTTPS client")
}

func TestDownloadFollowsRedirectsAndDoesNotRetryBadOnes(t *testing.T) {
	to := func(url string) http.HandlerFunc { return http.RedirectHandler(url, http.StatusFound).ServeHTTP }
	downloadFrom(t, 2, to("/?key=SECRET")).wantBody(t, 0)
	downloadFrom(t, 99, to("/?key=SECRET")).wantError(t, 1, ErrNotRetryable, "10 redirects")
	downloadFrom(t, 1, to("ftp://localhost/?key=SECRET")).wantError(t, 1, ErrNotRetryable, "unsupported protocol")
	downloadFrom(t, 1, to("http:///?key=SECRET")).wantError(t, 1, ErrNotRetryable, "no Host")
	downloadFrom(t, 1, to("/%zz?key=SECRET")).wantError(t, 1, ErrNotRetryable, "parse Location")

	client, url := serveDownload(t, 1, to("/?key=SECRET"))
	client.CheckRedirect = func(r *http.Request, _ []*http.Request) error { return fmt.Errorf("will not go to %s", r.URL) }
	runDownload(t, client, url).wantError(t, 1, ErrNotRetryable, "will not go to")
}

func TestDownloadRefusesABodyOverTheLimit(t *testing.T) {
	for name, large := range map[string]http.HandlerFunc{
		"declared, and never sent": func(w http.ResponseWriter, r *http.Request) {
			w.Header().Set("Content-Length", fmt.Sprint(len(downloadTestBody)+1))
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		},
		"chunked": func(w http.ResponseWriter, _ *http.Request) {
			sendHalfADownload(w)
			_, _ = io.WriteString(w, downloadTestBody[4:])
		},
		"compressed": func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Content-Encoding", "gzip")
			zw := gzip.NewWriter(w)
			_, _ = zw.Write(make([]byte, 1<<20))
			_ = zw.Close()
		},
	} {
		t.Run(name, func(t *testing.T) {
			downloadFrom(t, 1, large).wantError(t, 1, ErrDownloadTooLarge, "the limit is 14 bytes")
		})
	}
}

func TestDownloadPlansItsWaitByRetryAfter(t *testing.T) {
	const ms, s = time.Millisecond, time.Second
	const serverNow = "Sun, 06 Nov 1994 08:49:37 GMT" // nowhere near our clock
	inAMinute := time.Now().Add(time.Minute).UTC().Format(http.TimeFormat)
	for _, c := range []struct {
		retryAfter, date string
		low, high        time.Duration // 0: it gives up
	}{
		{"2", serverNow, 2 * s, 2500 * ms},
		{"Sun, 06 Nov 1994 08:49:39 GMT", serverNow, 2 * s, 2500 * ms},
		{"Sunday, 06-Nov-94 08:49:39 GMT", serverNow, 2 * s, 2500 * ms},
		{inAMinute, "", s, 75 * s},
		{"", serverNow, 100 * ms, 200 * ms},
		{"0", serverNow, 100 * ms, 200 * ms},
		{"-5", serverNow, 100 * ms, 200 * ms},
		{"soon", serverNow, 100 * ms, 200 * ms},
		{"Sun, 06 Nov 1994 08:00:00 GMT", serverNow, 100 * ms, 200 * ms},
		{"86400", serverNow, 0, 0},
		{"18446744074", serverNow, 0, 0}, // overflows to 0.29 s
		{strings.Repeat("9", 40), serverNow, 0, 0},
		{"Fri, 31 Dec 9999 23:59:59 GMT", serverNow, 0, 0},
	} {
		client, url := serveDownload(t, 1, func(w http.ResponseWriter, _ *http.Request) {
			w.Header().Set("Retry-After", c.retryAfter)
			w.Header().Set("Date", c.date)
			w.WriteHeader(http.StatusTooManyRequests)
		})
		// Note the wait and cancel it. The Retrier's own tests show that it keeps to its plan.
		ctx, cancel := context.WithCancel(t.Context())
		var planned time.Duration
		r := Retrier{Delays: []time.Duration{100 * ms}, OnError: func(_ int, _ error, wait time.Duration) { planned = wait; cancel() }}
		_, err := Download(ctx, r, client, url, math.MaxInt64)
		if planned < c.low || planned > c.high || errors.Is(err, ErrRetriesExhausted) != (c.high == 0) {
			t.Errorf("Retry-After: %s: planned %v, then %q; want %v to %v", c.retryAfter, planned, err, c.low, c.high)
		}
	}
}
