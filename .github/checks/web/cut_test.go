package web

import (
	"context"
	"errors"
	"io"
	"net/http"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/snippets"
)

// A cut is a way to end an attempt of Download after a second. With none, the stall ends it.
type cut struct {
	deadline, cancel, attemptTimeout, clientTimeout time.Duration
	transport                                       func(http.RoundTripper) http.RoundTripper
}

// wrapped is a transport that http.Client does not know, so Timeout also uses Request.Cancel.
func wrapped(base http.RoundTripper) http.RoundTripper { return Stub(base.RoundTrip) }

// forgetful does not say which request a response is for.
func forgetful(base http.RoundTripper) http.RoundTripper {
	return Stub(func(req *http.Request) (*http.Response, error) {
		resp, err := base.RoundTrip(req)
		if err == nil {
			resp.Request = nil
		}
		return resp, err
	})
}

func withOwnTimeout(base http.RoundTripper) http.RoundTripper {
	return Stub(func(req *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithTimeout(req.Context(), time.Second)
		context.AfterFunc(ctx, cancel)
		return base.RoundTrip(req.WithContext(ctx))
	})
}

func withOwnTimer(base http.RoundTripper) http.RoundTripper {
	return Stub(func(req *http.Request) (*http.Response, error) {
		ctx, cancel := context.WithCancelCause(req.Context())
		time.AfterFunc(time.Second, func() { cancel(context.DeadlineExceeded) })
		return base.RoundTrip(req.WithContext(ctx))
	})
}

var cuts = map[string]cut{
	"the caller's deadline":                 {deadline: time.Second},
	"the caller's cancel":                   {cancel: time.Second},
	"AttemptTimeout":                        {attemptTimeout: time.Second},
	"client.Timeout":                        {clientTimeout: time.Second},
	"client.Timeout, a wrapped transport":   {clientTimeout: time.Second, transport: wrapped},
	"client.Timeout, a forgetful transport": {clientTimeout: time.Second, transport: forgetful},
	"the transport's own timeout":           {transport: withOwnTimeout},
	"the transport's own timer, as a cause": {transport: withOwnTimer},
	"the stall":                             {},
}

func (c cut) download(t *testing.T, s *Server) ([]byte, error) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	if c.cancel > 0 {
		time.AfterFunc(c.cancel, cancel)
	}
	if c.deadline > 0 {
		ctx, cancel = context.WithTimeout(ctx, c.deadline)
		defer cancel()
	}
	client := &http.Client{Transport: s.Transport, Timeout: c.clientTimeout}
	if c.transport != nil {
		client.Transport = c.transport(s.Transport)
	}
	return snippets.Download(ctx, snippets.Retrier{AttemptTimeout: c.attemptTimeout}, client, s.URL, 100)
}

// The handler returns when its client leaves, and net/http then ends the body cleanly.
func TestNoWayToEndAnAttemptMakesAPartOfABodyASuccess(t *testing.T) {
	eachProtocolInMemory(t, func(t *testing.T, protocol string) {
		for name, c := range cuts {
			for _, first := range []string{"a part", ""} { // with "", not even the headers are sent in time
				t.Run(name+"/"+first, func(t *testing.T) {
					synctest.Test(t, func(t *testing.T) {
						s := NewMemoryServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
							if first != "" {
								_, _ = io.WriteString(w, first)
								_ = http.NewResponseController(w).Flush()
							}
							<-r.Context().Done()
						})
						body, err := c.download(t, s)
						if err == nil || body != nil {
							t.Fatalf("got %q and %v, want only an error", body, err)
						}
						if errors.Is(err, snippets.ErrNotRetryable) {
							t.Fatalf("got %q, but a timeout is not permanent", err)
						}
					})
				})
			}
		}
	})
}
