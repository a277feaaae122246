package tailored

import (
	"context"
	"net/http"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/loops"
	"retry-toolbox/checks/snippets"
	"retry-toolbox/checks/web"
)

func get(ctx context.Context, base web.Stub) error {
	return web.Send(ctx, &http.Client{Transport: snippets.RetryTransport{Base: base}}, "GET", "http://host/", nil).Err
}

func download(ctx context.Context, base web.Stub) error {
	_, err := snippets.Download(ctx, snippets.Retrier{MaxAttempts: 1}, &http.Client{Transport: base}, "http://host/", 1)
	return err
}

// through turns a way to send a request into a loop, whose f is the transport.
func through(send func(context.Context, web.Stub) error) loops.Loop {
	return func(ctx context.Context, f func(context.Context) error) error {
		return send(ctx, func(req *http.Request) (*http.Response, error) { return nil, f(req.Context()) })
	}
}

func waitsAMinuteFor(header, value string) func(*testing.T) bool {
	return func(t *testing.T) (holds bool) {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			err := get(t.Context(), func(*http.Request) (*http.Response, error) {
				return web.Answer(429, header, value), nil
			})
			holds = err == nil && time.Since(start) >= 12*time.Minute && time.Since(start) <= 15*time.Minute
		})
		return holds
	}
}

// Each case fails once. The server's clock, where it gives one, is an hour ahead of ours.
func obeysTheResetOnlyOnA429(t *testing.T) bool {
	const (
		ourNow    = 946684800 // synctest's clock, as a Unix time
		serverNow = ourNow + 3600
		table     = 100 * ms
	)
	date := time.Unix(serverNow, 0).UTC().Format(http.TimeFormat)
	holds := true
	for _, c := range []struct {
		name, date, retryAfter string
		status, reset          int
		want                   time.Duration // before jitter
	}{
		{name: "a 429", status: 429, reset: ourNow + 20, want: 20 * s},
		{name: "a 429 from another clock", status: 429, reset: serverNow + 20, date: date, want: 20 * s},
		{name: "a 429 with Retry-After", status: 429, reset: ourNow + 20, retryAfter: "3", want: 3 * s},
		{name: "a 429 after the reset", status: 429, reset: ourNow - 20, want: table},
		{name: "a 502", status: 502, reset: ourNow + 20, want: table},
		{name: "a 502 long before the reset", status: 502, reset: ourNow + 3600, want: table},
	} {
		synctest.Test(t, func(t *testing.T) {
			start := time.Now()
			attempts := 0
			err := get(t.Context(), func(*http.Request) (*http.Response, error) {
				attempts++
				if attempts > 1 {
					return web.Answer(200), nil
				}
				return web.Answer(c.status, "RateLimit-Reset", strconv.Itoa(c.reset), "Date", c.date, "Retry-After", c.retryAfter), nil
			})
			took := time.Since(start)
			t.Logf("%s: %d attempts in %v: %v", c.name, attempts, took, err)
			holds = holds && err == nil && attempts == 2 && c.want <= took && took <= 2*c.want
		})
	}
	return holds
}

func attemptsUnderShouldRetry(value string, want int) func(*testing.T) bool {
	return func(t *testing.T) (holds bool) {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			err := get(t.Context(), func(*http.Request) (*http.Response, error) {
				attempts++
				return web.Answer(503, "Should-Retry", value), nil
			})
			holds = err == nil && attempts == want
		})
		return holds
	}
}

func downloadStallsAfter5Minutes(t *testing.T) (holds bool) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		err := through(download)(t.Context(), func(ctx context.Context) error { <-ctx.Done(); return ctx.Err() })
		holds = err != nil && time.Since(start) == 5*time.Minute
	})
	return holds
}

func downloadSendsItsName(t *testing.T) (holds bool) {
	err := download(t.Context(), func(req *http.Request) (*http.Response, error) {
		holds = req.UserAgent() == "billing/1.0"
		return web.Answer(200), nil
	})
	return holds && err == nil
}
