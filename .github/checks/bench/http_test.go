package bench

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/hashicorp/go-retryablehttp"

	"retry-toolbox/checks/snippets"
	"retry-toolbox/checks/web"
)

var httpColumns = []string{"", "`RetryTransport`", "go-retryablehttp", "failsafehttp"}

// Both libraries are set to return the last response, which by default they drop.
func retryableHTTP(set func(*retryablehttp.Client)) web.Wrapper {
	return func(base http.RoundTripper) http.RoundTripper {
		c := retryablehttp.NewClient()
		c.HTTPClient.Transport, c.Logger, c.ErrorHandler = base, nil, retryablehttp.PassthroughErrorHandler
		set(c)
		return &retryablehttp.RoundTripper{Client: c}
	}
}

func failsafeHTTP(b retrypolicy.Builder[*http.Response]) web.Wrapper {
	policy := b.ReturnLastFailure().Build()
	return func(base http.RoundTripper) http.RoundTripper { return failsafehttp.NewRoundTripper(base, policy) }
}

var wrappers = []web.Wrapper{
	web.Ours,
	retryableHTTP(func(c *retryablehttp.Client) { c.RetryWaitMin, c.RetryWaitMax = time.Millisecond, time.Millisecond }),
	failsafeHTTP(failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(5).WithDelay(time.Millisecond)),
}

// Under load each has 13 attempts, and waits with jitter that start near 100 ms.
var loadWrappers = []web.Wrapper{
	func(base http.RoundTripper) http.RoundTripper { return snippets.RetryTransport{Base: base} },
	retryableHTTP(func(c *retryablehttp.Client) {
		c.RetryMax, c.RetryWaitMin, c.RetryWaitMax = 12, 100*time.Millisecond, 200*time.Millisecond
		c.Backoff = retryablehttp.RateLimitLinearJitterBackoff
	}),
	failsafeHTTP(failsafeBackoff()),
}

func failsafeBackoff() retrypolicy.Builder[*http.Response] {
	return failsafehttp.NewRetryPolicyBuilder().WithMaxAttempts(13).
		WithBackoff(100*time.Millisecond, 10*time.Second).WithJitterFactor(0.25)
}

// This runs on the real clock. go-retryablehttp seeds its jitter from the time, so under synctest it would have none.
func TestHTTPLoad(t *testing.T) {
	callers := []web.Caller{web.NoRetry}
	for _, wrap := range loadWrappers {
		callers = append(callers, func(base *http.Transport, timeout time.Duration) func(context.Context, string) bool {
			base.ResponseHeaderTimeout = timeout
			return web.Get(wrap(base))
		})
	}
	table("HTTP load", slices.Insert(slices.Clone(httpColumns), 1, "No retry")...)
	for _, load := range []web.Load{web.Stalled, web.Overloaded} {
		for _, protocol := range web.Protocols {
			cells := []string{load.Name + ", " + protocol}
			for _, caller := range callers {
				t.Run("", func(t *testing.T) {
					got := load.Run(t, web.NewServer, protocol, caller)
					cells = append(cells, fmt.Sprintf("%d opened, %d requests, %d succeed", got.Conns, got.Requests, got.Succeeded))
				})
			}
			row(cells...)
		}
	}
}

func TestHTTPScenarios(t *testing.T) {
	table("HTTP scenarios, over HTTP/1.1", httpColumns...)
	for _, scenario := range web.Scenarios {
		cells := []string{scenario.Name}
		for _, wrap := range wrappers {
			t.Run("", func(t *testing.T) {
				got := scenario.Run(t, "HTTP1", wrap)
				if got == scenario.Want {
					got = "right"
				}
				cells = append(cells, got)
			})
		}
		row(cells...)
	}
}

// roundTrip returns a function that sends one GET with four headers, and closes its response.
func roundTrip(t *testing.T, transport http.RoundTripper, url string) func() {
	req, _ := http.NewRequestWithContext(t.Context(), "GET", url, nil)
	for _, name := range []string{"Accept", "Authorization", "Traceparent", "User-Agent"} {
		req.Header.Set(name, "value")
	}
	return func() {
		if resp, err := transport.RoundTrip(req); err != nil || resp.Body.Close() != nil {
			t.Fatal(err)
		}
	}
}

// uploadMB returns the memory in use as a stream of 100 MB starts to go out.
func uploadMB(t *testing.T, wrap web.Wrapper) string {
	const size = 100e6
	held := -inUse()
	client := &http.Client{Transport: wrap(web.Stub(func(req *http.Request) (*http.Response, error) {
		held += inUse()
		if n, err := io.Copy(io.Discard, req.Body); n != size {
			t.Fatal(n, err)
		}
		return web.Answer(200), nil
	}))}
	web.Send(t.Context(), client, "PUT", "http://host/", io.LimitReader(rand.Reader, size))
	return fmt.Sprintf("%.0f", max(held, 0)/1e6)
}

func TestHTTPCost(t *testing.T) {
	body := io.NopCloser(strings.NewReader("ok"))
	base := web.Stub(func(*http.Request) (*http.Response, error) { return &http.Response{StatusCode: 200, Body: body}, nil })
	var calls []func()
	uploads := []string{"MB held for a 100 MB upload from a stream"}
	for _, wrap := range wrappers {
		calls, uploads = append(calls, roundTrip(t, wrap(base), "http://host/")), append(uploads, uploadMB(t, wrap))
	}
	server := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer server.Close()
	limited := snippets.RetryTransport{Base: base, Retrier: snippets.Retrier{AttemptTimeout: time.Minute}}
	calls = append(calls, roundTrip(t, limited, "http://host/"), roundTrip(t, server.Client().Transport, server.URL))
	ns := addedNanoseconds(100, roundTrip(t, base, "http://host/"), calls...)

	table("HTTP cost", httpColumns...)
	row(uploads...)
	fmt.Printf("| µs added to a request that succeeds | %.2f | %.2f | %.2f |\n", ns[0]/1000, ns[1]/1000, ns[2]/1000)
	fmt.Printf("\nWith AttemptTimeout, RetryTransport adds %.2f µs. A bare request on loopback takes %.0f µs.\n", ns[3]/1000, ns[4]/1000)
}
