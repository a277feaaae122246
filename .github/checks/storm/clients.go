package storm

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"retry-toolbox/checks/snippets"
	"retry-toolbox/checks/web"
)

// A Setup makes the Retrier of one process.
type Setup func() snippets.Retrier

// NoGate is the default Retrier, with the scenario's MaxAttempts.
func (sc Scenario) NoGate() Setup {
	return func() snippets.Retrier { return snippets.Retrier{MaxAttempts: sc.MaxAttempts} }
}

// Gate is NoGate with a gate. With no slots, here or in the scenario, it sizes itself.
func (sc Scenario) Gate(slots int) Setup {
	return func() snippets.Retrier {
		return snippets.Retrier{MaxAttempts: sc.MaxAttempts, Gate: &snippets.RetryGate{Slots: cmp.Or(slots, sc.WrongSlots)}}
	}
}

// RoundTrip is the Client of RetryTransport.
func (setup Setup) RoundTrip(server http.RoundTripper) func(context.Context, string) bool {
	return web.Get(snippets.RetryTransport{Retrier: setup(), Base: server})
}

// Attempt returns the f of a loop that knows nothing of HTTP.
func Attempt(server http.RoundTripper) func(context.Context, string) error {
	client := &http.Client{Transport: server}
	return func(ctx context.Context, url string) error {
		switch web.Send(ctx, client, "GET", url, nil).Status {
		case http.StatusOK:
			return nil
		case http.StatusNotFound:
			return snippets.NoRetry(errors.New("not found"))
		}
		return errors.New("no answer")
	}
}

// Do is the Client of Retrier.Do.
func (setup Setup) Do(server http.RoundTripper) func(context.Context, string) bool {
	r, try := setup(), Attempt(server)
	return func(ctx context.Context, url string) bool {
		return nil == r.Do(ctx, func(ctx context.Context) error { return try(ctx, url) })
	}
}

// Download is the Client of Download.
func (setup Setup) Download(server http.RoundTripper) func(context.Context, string) bool {
	r, client := setup(), &http.Client{Transport: server}
	return func(ctx context.Context, url string) bool {
		_, err := snippets.Download(ctx, r, client, url, 0)
		return err == nil
	}
}
