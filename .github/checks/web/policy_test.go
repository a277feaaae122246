package web

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/snippets"
)

// attemptsFor returns how many of three attempts are made when each gets this answer.
func attemptsFor(t *testing.T, status int, retryAfter string) (attempts int) {
	synctest.Test(t, func(t *testing.T) {
		base := Stub(func(*http.Request) (*http.Response, error) {
			attempts++
			return Answer(status, "Retry-After", retryAfter), nil
		})
		client := &http.Client{Transport: snippets.RetryTransport{Retrier: snippets.Retrier{MaxAttempts: 3}, Base: base}}
		if got := Send(t.Context(), client, "GET", "http://host/", nil); got.Status != status {
			t.Errorf("got %+v, want the %d", got, status)
		}
	})
	return attempts
}

func TestEveryStatus(t *testing.T) {
	for status := 200; status < 700; status++ {
		for _, retryAfter := range []string{"", "1"} {
			want := 1
			if slices.Contains([]int{408, 425, 429, 500, 502, 503, 504, 506, 508, 509, 510}, status) ||
				(status > 511 && status < 600) || (retryAfter != "" && (status == 403 || status == 413)) {
				want = 3
			}
			if got := attemptsFor(t, status, retryAfter); got != want {
				t.Errorf("%d with Retry-After %q: %d attempts, want %d", status, retryAfter, got, want)
			}
		}
	}
}

func TestARetryAfterThatOverflowsIsTooLong(t *testing.T) {
	for _, seconds := range []string{"18446744074", strings.Repeat("9", 400)} { // the first would be 0.29 s
		if got := attemptsFor(t, 429, seconds); got != 1 {
			t.Errorf("%s: %d attempts, want 1", seconds, got)
		}
	}
}

func TestTheCauseOfACancelIsReportedAlsoAfterASkip(t *testing.T) {
	cause := snippets.NoRetry(errors.New("shutting down"))
	for cancelAfter := range 4 { // failures; the third is a skip
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancelCause(t.Context())
			defer cancel(nil)
			if cancelAfter == 0 {
				cancel(cause)
			}
			r := snippets.Retrier{Gate: new(snippets.RetryGate), Delays: []time.Duration{1, 1, 1, 1}}
			r.OnError = func(attempt int, _ error, _ time.Duration) {
				if attempt == cancelAfter {
					cancel(cause)
				}
			}
			base := Stub(func(*http.Request) (*http.Response, error) { return Answer(503), nil })
			client := &http.Client{Transport: snippets.RetryTransport{Retrier: r, Base: base}}
			if got := Send(ctx, client, "GET", "http://host/", nil); !errors.Is(got.Err, cause) {
				t.Errorf("got %+v, want %v", got, cause)
			}
		})
	}
}
