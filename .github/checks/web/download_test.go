package web

import (
	"compress/gzip"
	"errors"
	"fmt"
	"go/version"
	"io"
	"math"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/snippets"
)

var fiveAtOnce = snippets.Retrier{Delays: make([]time.Duration, 4)}

func TestDownloadAllocatesABodyOnceAfterThreeDrops(t *testing.T) {
	const size = 64 << 20
	var requests atomic.Int32
	chunk := []byte(megabyte)
	s := NewServer(t, "HTTP1", func(w http.ResponseWriter, r *http.Request) {
		w.Header().Set("Content-Length", fmt.Sprint(size))
		drop := requests.Add(1) <= 3
		for sent := 0; sent < size; sent += len(chunk) {
			if drop && sent == size/2 {
				Reset(r)
			}
			_, _ = w.Write(chunk)
		}
	})
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	body, err := snippets.Download(t.Context(), fiveAtOnce, s.Client(), s.URL, math.MaxInt64)
	runtime.ReadMemStats(&after)
	if times := float64(after.TotalAlloc-before.TotalAlloc) / size; len(body) != size || cap(body) != size || times > 1.9 {
		t.Errorf("got %d bytes and %v, and allocated %.2f times that", len(body), err, times)
	}
}

func TestDownloadTakesANilClientAsTheDefault(t *testing.T) {
	defer http.DefaultClient.CloseIdleConnections()
	if _, err := snippets.Download(t.Context(), fiveAtOnce, nil, loopback(t, 200).URL, 0); err != nil {
		t.Error(err)
	}
}

func TestDownloadSurvivesAFalseContentLength(t *testing.T) {
	client := &http.Client{Transport: Stub(func(*http.Request) (*http.Response, error) {
		return &http.Response{StatusCode: 200, ContentLength: 1 << 62, Body: io.NopCloser(iotest.ErrReader(io.ErrUnexpectedEOF))}, nil
	})}
	if _, err := snippets.Download(t.Context(), fiveAtOnce, client, "http://host/", math.MaxInt64); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("got %v", err)
	}
}

func TestDownloadLeavesASilentConnectionBehindARedirect(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		cdn := NewServer(t, protocol, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "file") })
		site := NewServer(t, protocol, http.RedirectHandler(cdn.URL, http.StatusFound).ServeHTTP)
		if version.Compare(runtime.Version(), "go1.28") >= 0 { // closing may not be enough, as the comment on Download says
			cdn.Transport.HTTP2 = quickPings
		}
		Send(t.Context(), cdn.Client(), "GET", cdn.URL, nil)
		cdn.Silence()
		r := patient
		r.MaxAttempts = 30 // longer than quickPings need, and fewer than the streams that one connection allows
		if body, err := snippets.Download(t.Context(), r, cdn.Client(), site.URL, 4); string(body) != "file" {
			t.Errorf("got %q, %v", body, err)
		}
	})
}

func TestDownloadTakesAQueueForAStallUnlessTheGoroutinesAreLimited(t *testing.T) {
	const files, conns, takes = 40, 4, 20 * time.Second
	failuresWith := func(goroutines int) int32 {
		var failures atomic.Int32
		synctest.Test(t, func(t *testing.T) {
			s := NewMemoryServer(t, "HTTP1", func(_ http.ResponseWriter, r *http.Request) {
				select {
				case <-time.After(takes):
				case <-r.Context().Done():
				}
			})
			s.Transport.MaxConnsPerHost = conns
			places := make(chan bool, goroutines)
			var all sync.WaitGroup
			for range files {
				places <- true
				all.Go(func() {
					defer func() { <-places }()
					if _, err := snippets.Download(t.Context(), snippets.Retrier{MaxAttempts: 3}, s.Client(), s.URL, 0); err != nil {
						failures.Add(1)
					}
				})
			}
			all.Wait()
		})
		t.Logf("%d goroutines: %d of %d files failed", goroutines, failures.Load(), files)
		return failures.Load()
	}
	if failuresWith(conns) > 0 {
		t.Error("a file failed with one goroutine for each connection")
	}
	if failuresWith(files) == 0 {
		t.Error("no file failed in the queue, so the comment on Download is out of date")
	}
}

func TestDownloadOnRealServers(t *testing.T) {
	half := func(w http.ResponseWriter) {
		_, _ = io.WriteString(w, "fi")
		_ = http.NewResponseController(w).Flush()
	}
	to := func(url string) http.HandlerFunc { return http.RedirectHandler(url, http.StatusFound).ServeHTTP }
	eachProtocol(t, func(t *testing.T, protocol string) {
		for want, first := range map[string]http.HandlerFunc{
			"file, after a reset":      func(w http.ResponseWriter, r *http.Request) { half(w); Reset(r) },
			"file, after a drop":       func(w http.ResponseWriter, _ *http.Request) { half(w); panic(http.ErrAbortHandler) },
			"file, after a short body": func(w http.ResponseWriter, _ *http.Request) { w.Header().Set("Content-Length", "4"); half(w) },
			"file, after a stall":      func(w http.ResponseWriter, r *http.Request) { half(w); <-r.Context().Done() },
			"file, after a 202":        func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(202) },
			"file, after a redirect":   to("/?key=SECRET"),
			"unsupported protocol":     to("ftp://localhost/?key=SECRET"),
			"no Host":                  to("http:///?key=SECRET"),
			"parse Location":           to("/%zz?key=SECRET"),
			"invalid port":             to("http://localhost:99999/?key=SECRET"),
			"gzip: invalid header": func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Encoding", "gzip")
				_, _ = io.WriteString(w, "this is not gzip")
			},
			"HTTP response to HTTPS": to(strings.Replace(loopback(t, 200).URL, "http", "https", 1)),
			"the limit is 4 bytes": func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Encoding", "gzip")
				zw := gzip.NewWriter(w)
				_, _ = io.WriteString(zw, megabyte)
				_ = zw.Close()
			},
		} {
			var requests atomic.Int32
			s := NewServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) == 1 {
					first(w, r)
				} else {
					_, _ = io.WriteString(w, "file")
				}
			})
			r := patient
			if !strings.HasSuffix(want, "stall") {
				r.AttemptTimeout = 0
			}
			body, err := snippets.Download(t.Context(), r, s.Client(), strings.Replace(s.URL, "//", "//me:SECRET@", 1), 4)
			if strings.HasPrefix(want, "file") {
				if string(body) != "file" {
					t.Errorf("want %s: got %q, %v", want, body, err)
				}
			} else if !errors.Is(err, snippets.ErrNotRetryable) || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "SECRET") {
				t.Errorf("want one attempt and %q: got %q, %v", want, body, err)
			}
		}
	})
}
