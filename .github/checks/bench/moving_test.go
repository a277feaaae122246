package bench

import (
	"context"
	"errors"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	avast "github.com/avast/retry-go/v5"
	cenkalti "github.com/cenkalti/backoff/v7"
	"github.com/hashicorp/go-retryablehttp"
	sethvargo "github.com/sethvargo/go-retry"

	"retry-toolbox/checks/snippets"
	"retry-toolbox/checks/web"
)

// This runs what MOVING.md says of each one.
func TestWhatMovingSaysOfEachLibrary(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var calls, told int
		var start time.Time
		holds := func(claim string, ok bool) {
			if !ok {
				t.Errorf("%s: not so, with %d calls and %d told in %v", claim, calls, told, time.Since(start))
			}
			calls, told, start = 0, 0, time.Now()
		}
		fail := func() error { calls++; return errDown }
		forAnHour := func() context.Context {
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			t.Cleanup(cancel)
			return ctx
		}
		start = time.Now()

		retry := func(f func() error, opts ...cenkalti.RetryOption) error {
			_, err := cenkalti.Retry(forAnHour(), func() (int, error) { return 0, f() }, opts...)
			return err
		}
		err := retry(fail, cenkalti.WithBackOff(cenkalti.NewConstantBackOff(time.Second)))
		holds("cenkalti has no limit on tries, and one of 15 minutes", errors.Is(err, cenkalti.ErrMaxElapsedTime) && calls == 901)
		err = retry(fail, cenkalti.WithMaxTries(3), cenkalti.WithNotify(func(error, time.Duration) { told++ }))
		holds("WithNotify misses the last failure", errors.Is(err, cenkalti.ErrExhausted) && errors.Is(err, errDown) && calls == 3 && told == 2)
		holds("WithMaxElapsedTime(0) runs until the context ends", errors.Is(retry(fail, cenkalti.WithMaxElapsedTime(0)), context.DeadlineExceeded))
		holds("Permanent stops it", errors.Is(retry(func() error { return cenkalti.Permanent(fail()) }), cenkalti.ErrPermanent) && calls == 1)
		ended, cancel := context.WithCancel(t.Context())
		cancel()
		_, _ = cenkalti.Retry(ended, func() (int, error) { return 0, fail() })
		holds("it calls once on a context that has ended", calls == 1)
		_ = snippets.Retrier{}.Do(ended, func(context.Context) error { return fail() })
		holds("and Do does not", calls == 0)
		_ = retry(fail, cenkalti.WithBackOff(cenkalti.NewConstantBackOff(24*time.Hour)), cenkalti.WithMaxElapsedTime(time.Hour))
		holds("it gives up at once if a wait would pass its total", calls == 1 && time.Since(start) == 0)
		_ = snippets.Retrier{Delays: []time.Duration{24 * time.Hour}}.Do(forAnHour(), func(context.Context) error { return fail() })
		holds("and Do waits for the deadline", calls == 1 && time.Since(start) == time.Hour)
		shortest := time.Hour
		for range 100 {
			shortest = min(shortest, cenkalti.NewExponentialBackOff().NextBackOff())
		}
		holds("its jitter also subtracts", shortest < cenkalti.DefaultInitialInterval)

		err = avast.New(avast.OnRetry(func(n uint, _ error) { told = int(n) })).Do(fail)
		holds("avast makes 10 calls, and OnRetry counts them from 0", errors.Is(err, errDown) && calls == 10 && told == 9)
		err = avast.New(avast.Attempts(0), avast.Context(forAnHour())).Do(fail)
		holds("Attempts(0) runs until the context ends", errors.Is(err, context.DeadlineExceeded) && calls > 10)
		holds("and then loses the last error", !errors.Is(err, errDown))
		err = avast.New(avast.Attempts(0), avast.Context(forAnHour()), avast.WrapContextErrorWithLastError(true)).Do(fail)
		holds("unless WrapContextErrorWithLastError is set", errors.Is(err, context.DeadlineExceeded) && errors.Is(err, errDown))
		holds("Unrecoverable stops it", avast.New().Do(func() error { return avast.Unrecoverable(fail()) }) != nil && calls == 1)
		throttled := avast.New(avast.WithThrottle(avast.NewFixedTokenBucketThrottle(avast.FixedTokenBucketThrottleConfig{})))
		_, _, err = throttled.Do(fail), throttled.Do(fail), throttled.Do(fail)
		holds("its bucket is shared, and a caller that finds it empty gives up", errors.Is(err, avast.ErrThrottled) && calls == 3+20)

		constant := sethvargo.NewConstant(time.Second)
		marked := func(context.Context) error { return sethvargo.RetryableError(fail()) }
		err = sethvargo.Do(t.Context(), constant, func(context.Context) error { return fail() })
		holds("sethvargo does not retry an error with no mark", errors.Is(err, errDown) && calls == 1)
		err = sethvargo.Do(t.Context(), sethvargo.WithMaxRetries(3, constant), marked)
		holds("WithMaxRetries does not count the first call", errors.Is(err, errDown) && calls == 4)
		err = sethvargo.Do(forAnHour(), constant, marked)
		holds("without it, it runs until the context ends", errors.Is(err, context.DeadlineExceeded) && errors.Is(err, errDown))

		// 60 waits of 5 to 10 s add up to 450 s, with a standard deviation of 11 s.
		r := snippets.Retrier{Delays: []time.Duration{5 * time.Second}, MaxAttempts: 61}
		r.OnError = func(_ int, _ error, wait time.Duration) { told = max(told, int(wait/time.Second)) }
		_ = r.Do(t.Context(), func(context.Context) error { return fail() })
		holds("our entry is half of the longest wait", told >= 8 && told <= 10 && time.Since(start) > 6*time.Minute)

		c := retryablehttp.NewClient()
		c.Logger, c.HTTPClient.Transport = nil, web.Stub(func(*http.Request) (*http.Response, error) { calls++; return web.Answer(502), nil })
		got := web.Send(t.Context(), c.StandardClient(), "POST", "http://host/", nil)
		holds("go-retryablehttp repeats a POST RetryMax times, and drops the last response", got.Err != nil && c.RetryMax == 4 && calls == 5)
	})
}

func TestWhatMovingSaysOfWhichFailuresAreRetried(t *testing.T) {
	noSuchHost := &net.OpError{Op: "dial", Err: &net.DNSError{IsNotFound: true}}
	for _, c := range []struct {
		status       int
		err          error
		ours, theirs bool
	}{
		{status: http.StatusRequestTimeout, ours: true},
		{status: http.StatusTooEarly, ours: true},
		{status: http.StatusHTTPVersionNotSupported, theirs: true},
		{status: http.StatusInsufficientStorage, theirs: true},
		{status: http.StatusNetworkAuthenticationRequired, theirs: true},
		{err: noSuchHost, theirs: true},
	} {
		synctest.Test(t, func(t *testing.T) {
			retries := func(wrap web.Wrapper) bool {
				calls := 0
				web.Get(wrap(web.Stub(func(*http.Request) (*http.Response, error) {
					calls++
					if c.err != nil {
						return nil, c.err
					}
					return web.Answer(c.status), nil
				})))(t.Context(), "http://host/")
				return calls > 1
			}
			ours, theirs := retries(web.Ours), retries(retryableHTTP(func(*retryablehttp.Client) {}))
			if ours != c.ours || theirs != c.theirs {
				t.Errorf("%+v: RetryTransport retried: %v; go-retryablehttp retried: %v", c, ours, theirs)
			}
		})
	}
}

func TestWhatMovingSaysOfTimeouts(t *testing.T) {
	const limit, callerGivesUp = time.Second, time.Hour
	theirs := retryableHTTP(func(c *retryablehttp.Client) { c.HTTPClient.Timeout = limit })
	ours := func(base http.RoundTripper) http.RoundTripper {
		return snippets.RetryTransport{Base: base, Retrier: snippets.Retrier{AttemptTimeout: limit}}
	}
	for _, c := range []struct {
		name    string
		wrap    web.Wrapper
		timeout time.Duration
		hangs   bool
	}{
		{name: "HTTPClient.Timeout", wrap: theirs},
		{name: "AttemptTimeout alone", wrap: ours, hangs: true},
		{name: "AttemptTimeout and Client.Timeout", wrap: ours, timeout: time.Minute},
	} {
		synctest.Test(t, func(t *testing.T) {
			var requests atomic.Int32
			s := web.NewMemoryServer(t, "HTTP2", func(w http.ResponseWriter, r *http.Request) {
				if requests.Add(1) > 1 { // the first stalls before its headers, and the second in its body
					_ = http.NewResponseController(w).Flush()
				}
				<-r.Context().Done()
			})
			ctx, cancel := context.WithTimeout(t.Context(), callerGivesUp)
			defer cancel()
			got := web.Send(ctx, &http.Client{Transport: c.wrap(s.Transport), Timeout: c.timeout}, "GET", s.URL, nil)
			if got.Status != 200 || got.Err == nil || (ctx.Err() != nil) != c.hangs {
				t.Errorf("%s: got %+v after %d requests, and the caller's context has %v", c.name, got, requests.Load(), ctx.Err())
			}
		})
	}
}
