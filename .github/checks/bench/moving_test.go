package bench

import (
	"context"
	"errors"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	avast "github.com/avast/retry-go/v5"
	cenkalti "github.com/cenkalti/backoff/v7"
	"github.com/hashicorp/go-retryablehttp"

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

		c := retryablehttp.NewClient()
		c.Logger, c.HTTPClient.Transport = nil, web.Stub(func(*http.Request) (*http.Response, error) { calls++; return web.Answer(502), nil })
		got := web.Send(t.Context(), c.StandardClient(), "POST", "http://host/", nil)
		holds("go-retryablehttp repeats a POST RetryMax times, and drops the last response", got.Err != nil && c.RetryMax == 4 && calls == 5)
	})
}
