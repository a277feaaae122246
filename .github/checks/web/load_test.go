package web

import (
	"context"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/snippets"
)

// These have the default table, as users do.
var ourCallers = map[string]Caller{
	"RetryTransport": func(base *http.Transport, timeout time.Duration) func(context.Context, string) bool {
		return Get(snippets.RetryTransport{Base: base, Retrier: snippets.Retrier{AttemptTimeout: timeout}})
	},
	"Download": func(base *http.Transport, timeout time.Duration) func(context.Context, string) bool {
		return func(ctx context.Context, url string) bool {
			_, err := snippets.Download(ctx, snippets.Retrier{AttemptTimeout: timeout}, &http.Client{Transport: base}, url, 100)
			return err == nil
		}
	},
}

// inMemory runs on synctest's clock, so slow handshakes cannot use up an attempt's time.
func inMemory(t *testing.T, load Load, protocol string, caller Caller) (got Outcome) {
	synctest.Test(t, func(t *testing.T) { got = load.Run(t, NewMemoryServer, protocol, caller) })
	return got
}

func TestHundredsOfCallersAndTheirServerAreNoWorseOffThanWithNoRetry(t *testing.T) {
	eachProtocolInMemory(t, func(t *testing.T, protocol string) {
		for _, load := range []Load{Healthy, Slow, Stalled, Overloaded} {
			t.Run(load.Name, func(t *testing.T) {
				plain := inMemory(t, load, protocol, NoRetry)
				for name, caller := range ourCallers {
					got := inMemory(t, load, protocol, caller)
					t.Logf("%s: %+v; with no retry: %+v", name, got, plain)

					limit := plain.Conns
					if load.Name == Stalled.Name && (protocol == "HTTP1" || name == "Download") {
						// HTTP/1.1 can end a request only by closing its connection. Download closes
						// idle connections after a timeout, so each of its retries may have to dial.
						limit = plain.Conns + Callers
					}
					if got.Succeeded < Callers || got.Conns > limit {
						t.Errorf("%s: want all %d calls to succeed, on %d connections at most", name, Callers, limit)
					}
				}
			})
		}
	})
}
