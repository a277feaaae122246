package tailored

import (
	"context"
	"net/http"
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
