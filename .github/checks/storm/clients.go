package storm

import (
	"context"
	"errors"
	"net/http"

	"retry-toolbox/checks/snippets"
	"retry-toolbox/checks/web"
)

const url = "http://host/"

// NoRetry is the Client that the others are compared with. It GETs through any transport.
func NoRetry(transport http.RoundTripper) func(context.Context) bool {
	get := web.Get(transport)
	return func(ctx context.Context) bool { return get(ctx, url) }
}

// A Setup makes the Retrier of one process.
type Setup func() snippets.Retrier

// NoGate is the default Retrier.
func NoGate() snippets.Retrier { return snippets.Retrier{} }

// Gate is the default Retrier with a gate of this size.
func Gate(slots int) Setup {
	return func() snippets.Retrier { return snippets.Retrier{Gate: &snippets.RetryGate{Slots: slots}} }
}

// RoundTrip is the Client of RetryTransport.
func (setup Setup) RoundTrip(server http.RoundTripper) func(context.Context) bool {
	return NoRetry(snippets.RetryTransport{Retrier: setup(), Base: server})
}

// Do is the Client of Retrier.Do.
func (setup Setup) Do(server http.RoundTripper) func(context.Context) bool {
	r, call := setup(), NoRetry(server)
	return func(ctx context.Context) bool {
		return nil == r.Do(ctx, func(ctx context.Context) error {
			if !call(ctx) {
				return errors.New("no 200")
			}
			return nil
		})
	}
}

// Download is the Client of Download.
func (setup Setup) Download(server http.RoundTripper) func(context.Context) bool {
	r, client := setup(), &http.Client{Transport: server}
	return func(ctx context.Context) bool {
		_, err := snippets.Download(ctx, r, client, url, 0)
		return err == nil
	}
}
