// Retry for any *http.Client: it repeats a request only when that is useful and safe.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_http, revision 3
// It needs retry-toolbox/retry_ctx, revision 4 or later, in the same package.
//
// The waits are those of Retrier: by default 13 attempts, with 33 to 66 s of waiting.
//
//	base := http.DefaultTransport.(*http.Transport).Clone()
//	base.HTTP2 = &http.HTTP2Config{SendPingTimeout: 10 * time.Second} // Go 1.24 or later
//	transport := RetryTransport{Base: base, Retrier: Retrier{Gate: new(RetryGate)}}
//	client := &http.Client{Transport: transport, Timeout: 30 * time.Second}
//
// Nothing is logged. This copy is yours: see "Tailor it" at the end.
//
// Make one client for each service, and share it, so that its callers share the
// gate. RetryGate says why, how to size it, and when to leave it out.
//
// Set a deadline, with Client.Timeout or the request's context. Without one,
// twelve answers of "Retry-After: 300" take more than an hour.
//
// Set SendPingTimeout too. A dead HTTP/2 connection gives no error until a ping
// fails, so without pings every attempt would use that connection again.
//
// If an SDK retries by itself, keep its retries and do not add this transport.
// The SDK knows which of its POSTs are safe, and it can send a body again that
// has no GetBody. With both, the attempts multiply.
//
// A response body that fails while you read it is not retried. For that, add
// retry-toolbox/retry_ctx/download.go.

package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/http/httptrace"
	"net/textproto"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// retryHTTPReadTime is kept free before a deadline, so that the caller can read the last response.
const retryHTTPReadTime = 20 * time.Millisecond

// An error page is read before a repeat, but only within these limits. See discard.
const retryHTTPPageBytes, retryHTTPPageTime = 64 << 10, 250 * time.Millisecond

// A RetryTransport is an [http.RoundTripper] that behaves like Base, but fails
// less often. Its zero value is ready to use, and goroutines can share it.
//
// RetryTransport never keeps a copy of a request body. To send it again, it calls
// the request's GetBody, which http.NewRequest sets for a bytes or strings reader.
// A body with no GetBody, such as a file or a proxied stream, is sent once. Each
// reader from GetBody must be independent, so open a file again and do not Seek:
//
//	req.GetBody = func() (io.ReadCloser, error) { return os.Open(path) }
//
// A POST that the server may have applied is repeated only if it has an
// idempotency key. If an API's POSTs are always safe to repeat (a search, or a
// question to a language model), this line says so and sends no header:
//
//	req.Header["Idempotency-Key"] = nil
type RetryTransport struct {
	// Retrier gives the waits. Its OnError gets a *[RetryTransportError].
	//
	// Its AttemptTimeout limits the time until the response's headers arrive. Set
	// it only if the server sometimes hangs, and make it longer than the slowest
	// healthy request. It includes the wait for a connection and the upload, and
	// it also ends a POST that cannot be repeated.
	Retrier Retrier

	// Base sends each attempt, and owns the connections. nil means http.DefaultTransport.
	//
	// Put code that signs a request, or adds a one-time token, in Base. Then it
	// runs for each attempt. A client's cookie jar sees only the last response.
	Base http.RoundTripper
}

// RoundTrip sends req, and repeats it if that is useful and safe: see verdict.
//
// When it gives up on a status, it returns that response, unread, and a nil error.
// It gives up before a wait would reach the deadline. But if the deadline passes
// during an attempt, or the gate skips the last one, there is no response. Then the
// error names the failure before it.
//
// An error that is not retried comes back as Base returned it. Any other error
// is a *[RetryTransportError]. [errors.Is] finds the last failure in it, and the
// reason for stopping, as in the error of [Retrier.Do].
func (t RetryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	var previous error
	applied := false // whether the server may have applied an earlier attempt
	for attempt := 1; ; attempt++ {
		if stop := t.Retrier.check(retryHTTPContext(req), previous); stop != nil {
			if attempt == 1 && req.Body != nil {
				_ = req.Body.Close() // a RoundTripper must always close it, and Base never got it
			}
			return nil, &RetryTransportError{req, nil, stop}
		}

		// Send, and judge the result. If the gate skips this attempt, a stays empty.
		a := new(retryHTTPAttempt)
		failure := t.Retrier.Gate.pass(previous, func() error {
			t.send(a, req, attempt)
			failure := a.verdict(req, applied)
			applied = applied || !a.refused()
			return failure
		})
		if failure == nil {
			return a.resp, nil
		}

		// Plan as Do does, but never wait into the deadline.
		wait, stop := t.Retrier.plan(retryHTTPContext(req), attempt, failure, previous)
		late := stop == nil && !a.fitsAfter(req.Context(), wait)
		if late {
			wait, stop = 0, fmt.Errorf("%w, as the deadline is too near: %w", ErrRetriesExhausted, failure)
		}
		if t.Retrier.OnError != nil {
			t.Retrier.OnError(attempt, &RetryTransportError{req, a.resp, failure}, wait)
		}

		// Return what Base gave, if that is a response or an error that was never
		// going to be retried. Otherwise add the reason for stopping.
		if stop != nil {
			if a.resp != nil || errors.Is(failure, ErrNotRetryable) || (attempt == 1 && !late) {
				return a.resp, a.err
			}
			return nil, &RetryTransportError{req, nil, stop}
		}

		// Or wait. The page is read during the wait, so a slow one does not delay the repeat.
		previous = failure
		waited := time.After(wait)
		a.discard(min(max(wait, retryHTTPReadTime), retryHTTPPageTime))
		select {
		case <-waited:
		case <-req.Context().Done():
		case <-req.Cancel: //nolint:staticcheck // See retryHTTPContext.
		}
	}
}

// CloseIdleConnections calls the same method on Base, if Base has it.
func (t RetryTransport) CloseIdleConnections() {
	(&http.Client{Transport: t.Base}).CloseIdleConnections()
}

// A RetryTransportError is a failure that OnError gets, or that RoundTrip returns.
type RetryTransportError struct {
	Request  *http.Request  // the caller's
	Response *http.Response // nil if there was none. Do not read or close its body.
	Err      error
}

// Error names the method and the host. The rest of the URL may hold a key.
func (e *RetryTransportError) Error() string {
	return fmt.Sprintf("%s %s: %v", cmp.Or(e.Request.Method, "GET"), e.Request.URL.Host, e.Err)
}

// Unwrap lets [errors.Is] and [errors.As] find the failure.
func (e *RetryTransportError) Unwrap() error { return e.Err }

// Timeout reports whether the request timed out and was not cancelled. Unwrap is
// not enough, because os.IsTimeout and url.Error ask only the outermost error.
func (e *RetryTransportError) Timeout() bool {
	return isRetryHTTPTimeout(e.Err) && !errors.Is(e.Err, context.Canceled)
}

// Temporary makes this error a [net.Error].
func (e *RetryTransportError) Temporary() bool { return e.Timeout() }

// These headers hold an idempotency key, by which a server recognises a repeat. An empty key is no key.
var retryHTTPKeys = []string{"Idempotency-Key", "X-Idempotency-Key"}

// verdict is the whole policy. It returns nil for a response that is an ordinary
// answer, NoRetry for a failure that must not be repeated, and otherwise the failure.
// A repeat must be both useful and safe. applied is true if the server may have
// applied an earlier attempt.
func (a *retryHTTPAttempt) verdict(req *http.Request, applied bool) error {
	has := func(name string) bool { _, ok := req.Header[name]; return ok }
	isNil := func(name string) bool { return has(name) && len(req.Header[name]) == 0 }
	isSent := func(name string) bool { return strings.TrimSpace(req.Header.Get(name)) != "" }

	// When a request with a key is repeated, 409 means that the first one is still
	// running. If there were two connections, net/http itself has made a repeat.
	isKeyedRepeat := (applied || a.conns.Load() > 1) && slices.ContainsFunc(retryHTTPKeys, isSent)
	failure := a.err
	if a.resp != nil && (isRetryHTTPStatus(a.resp) || (a.resp.StatusCode == 409 && isKeyedRepeat)) {
		failure = retryHTTPStatusError(a.resp)
	}

	switch {
	case failure == nil, retryHTTPContext(req).Err() != nil: // an answer, or the caller has stopped waiting
		return failure
	case a.err != nil && !isRetryHTTPNetworkError(a.err, a.unanswered.Load()):
		return NoRetry(failure)
	case req.Body != nil && req.Body != http.NoBody && req.GetBody == nil:
		return NoRetry(fmt.Errorf("the body has no GetBody: %w", failure))
	case a.refused(), slices.ContainsFunc(retryHTTPKeys, isSent), slices.ContainsFunc(retryHTTPKeys, isNil): // safe for any method
		return failure
	case slices.Contains([]string{"", "GET", "HEAD", "OPTIONS", "TRACE"}, req.Method): // in net/http, "" means GET
		return failure
	case req.Method != "PUT" && req.Method != "DELETE":
		return NoRetry(fmt.Errorf("it may have been applied, and has no idempotency key: %w", failure))
	case has("If-Match"), has("If-None-Match"), has("If-Unmodified-Since"):
		// If the write succeeded, a repeat gets 412, and the caller thinks that it failed.
		return NoRetry(fmt.Errorf("it may have been applied, and has a condition: %w", failure))
	}
	return failure // PUT and DELETE are idempotent (RFC 9110, 9.2.2), but a repeated DELETE may get 404
}

// refused reports whether the server did not apply the request. For 429, and for
// 403 with Retry-After, that is a custom and no RFC's promise. Base may have sent
// more than one request, so the status or the error alone is no proof.
func (a *retryHTTPAttempt) refused() bool {
	if a.resp != nil {
		return (a.resp.StatusCode == 429 || a.resp.StatusCode == 403) && a.conns.Load() <= 1
	}
	return a.asked.Load() && a.conns.Load() == 0
}

// isRetryHTTPStatus reports whether a later request may get a better status.
// With Retry-After, a 403 or a 413 is a rate limit.
func isRetryHTTPStatus(resp *http.Response) bool {
	status := resp.StatusCode
	return slices.Contains([]int{408, 425, 429}, status) ||
		(status/100 == 5 && !slices.Contains([]int{501, 505, 507, 511}, status)) ||
		((status == 403 || status == 413) && resp.Header.Get("Retry-After") != "")
}

// isRetryHTTPNetworkError reports whether err is a network failure that waiting
// may cure. Many such errors have no exported type, so it also counts any error
// that interrupted the wait for the server, even one from Base's dialer. Any other
// error may be Base's own, such as a refused token, or an answer that is not HTTP.
func isRetryHTTPNetworkError(err error, interrupted bool) bool {
	cause := err // the innermost error, because a wrapper's text may hold a URL
	for errors.Unwrap(cause) != nil {
		cause = errors.Unwrap(cause)
	}
	var dns *net.DNSError
	switch {
	case errors.As(err, &dns):
		return !dns.IsNotFound
	case errors.As(err, new(*tls.CertificateVerificationError)), errors.As(err, new(*net.AddrError)),
		errors.As(err, new(*fs.PathError)), retryHTTPPermanent.MatchString(cause.Error()):
		return false
	}
	return interrupted || errors.As(err, new(*net.OpError)) || errors.As(cause, new(net.Error)) ||
		isRetryHTTPTimeout(err) || errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF)
}

// retryHTTPPermanent matches permanent errors that have no one type to look for. It
// reads only the first words, so a URL or a host's name later in the text cannot match.
var retryHTTPPermanent = regexp.MustCompile(`(?i)^(gzip|flate): ` + // gzip: invalid header
	`|^tls: [\w ']*(certificate|handshake|name|protocol|version)` + // tls: protocol version not supported
	// A proxy refuses the login or the host: Proxy Authentication Required
	`|^[\w/ ]*(auth\w* ?(required|failed)|unauthorized|forbidden|access denied|not allowed)( |$)`)

// isRetryHTTPTimeout looks further than the first Timeout method, which may not unwrap.
func isRetryHTTPTimeout(err error) bool {
	var timeout interface{ Timeout() bool }
	return errors.Is(err, context.DeadlineExceeded) ||
		(errors.As(err, &timeout) && (timeout.Timeout() || isRetryHTTPTimeout(errors.Unwrap(err))))
}

// retryHTTPStatusError describes a status, with the wait that the server asks for.
// It does not use resp.Status, because a server can put any text there.
func retryHTTPStatusError(resp *http.Response) error {
	text := strings.TrimSpace(fmt.Sprint("HTTP ", resp.StatusCode, " ", http.StatusText(resp.StatusCode)))
	return RetryAfter(errors.New(text), retryHTTPAskedWait(resp.Header))
}

// retryHTTPAskedWait reads Retry-After, which is seconds or a date (RFC 9110,
// 10.2.3). Anything else gives 0 or less, so the table's wait is used.
func retryHTTPAskedWait(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if date, err := http.ParseTime(value); err == nil {
		// Compare with the server's clock if it is given, because ours may differ.
		serverNow, _ := http.ParseTime(header.Get("Date"))
		return date.Sub(cmp.Or(serverNow, time.Now()))
	}
	first, _, _ := strings.Cut(value, ",")         // some servers send a list, such as "30,120"
	if strings.Trim(first, "0123456789. ") != "" { // ParseFloat also accepts "Inf" and "NaN"
		return 0
	}
	seconds, _ := strconv.ParseFloat(strings.TrimSpace(first), 64)
	return time.Duration(min(seconds, 1e9) * float64(time.Second)) // 1e9 s is 31 years, and cannot overflow
}

// A retryHTTPAttempt is one request, what httptrace saw of it, and its result.
type retryHTTPAttempt struct {
	start      time.Time
	cancel     func()       // ends this attempt's context, and so the reading of its response
	asked      atomic.Bool  // it asked for a connection. A Base may report nothing to httptrace.
	conns      atomic.Int32 // how many connections it got
	unanswered atomic.Bool  // it asked, the TLS handshake did not fail, and no final response has begun
	resp       *http.Response
	err        error
}

// begin returns the context that the request must be sent with.
func (a *retryHTTPAttempt) begin(ctx context.Context) context.Context {
	a.start = time.Now()
	ctx, a.cancel = context.WithCancel(ctx)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn:              func(string) { a.asked.Store(true); a.unanswered.Store(true) },
		TLSHandshakeDone:     func(_ tls.ConnectionState, err error) { a.unanswered.Store(err == nil) },
		GotConn:              func(httptrace.GotConnInfo) { a.conns.Add(1) },
		GotFirstResponseByte: func() { a.unanswered.Store(false) },
		Got1xxResponse:       func(int, textproto.MIMEHeader) error { a.unanswered.Store(true); return nil },
	})
}

// send makes one attempt. Base gets its own headers, so one that it adds is not there twice in a repeat.
func (t RetryTransport) send(a *retryHTTPAttempt, req *http.Request, attempt int) {
	sent := req.WithContext(a.begin(req.Context())) // req.Clone would also copy Trailer, which the caller may fill in later
	sent.Header = req.Header.Clone()
	if attempt > 1 && req.GetBody != nil {
		sent.Body, a.err = req.GetBody()
	}
	var timer *time.Timer // context.WithTimeout would also limit the body, but a timer can be stopped
	if t.Retrier.AttemptTimeout > 0 {
		timer = time.AfterFunc(t.Retrier.AttemptTimeout, a.cancel)
	}
	if a.err == nil {
		a.resp, a.err = cmp.Or(t.Base, http.DefaultTransport).RoundTrip(sent) //nolint:bodyclose // discard or the caller closes it.
	}

	switch {
	case timer != nil && !timer.Stop():
		a.discard(0) // a response that came just too late cannot be read
		// An OpError is a timeout to os.IsTimeout. An error made with %w is not.
		a.resp, a.err = nil, &net.OpError{Op: fmt.Sprint("no response after ", t.Retrier.AttemptTimeout), Err: context.DeadlineExceeded}
	case a.err != nil, a.resp == nil:
		a.cancel()
		a.resp, a.err = nil, cmp.Or(a.err, errors.New("the transport returned no response and no error"))
	case a.resp.Body == nil, a.resp.Body == http.NoBody, a.resp.StatusCode == http.StatusSwitchingProtocols:
		a.cancel() // the body of a 101 is a connection: it does not need ctx, and must keep its Write method
		a.resp.Request = req
	default:
		a.resp.Request, a.resp.Body = req, retryHTTPBody{a.resp.Body, a.cancel}
	}
}

// fitsAfter reports whether another attempt, after wait, can end before ctx's deadline.
// A 503 tells the caller more than "deadline exceeded", so a response is discarded
// only if there is time for an attempt as slow as this one. An error is returned in
// time too: after Client.Timeout, http.Client keeps only an error's text.
func (a *retryHTTPAttempt) fitsAfter(ctx context.Context, wait time.Duration) bool {
	need := retryHTTPReadTime
	if a.resp != nil {
		need += time.Since(a.start)
	}
	deadline, ok := ctx.Deadline()
	return !ok || time.Until(deadline)-wait >= need
}

// discard closes the response. It first reads what is left of a short body, because
// HTTP/1.1 can use the connection again only then. A body may never end, so after
// limit it cancels the context. Close is not a documented way to end a Read.
func (a *retryHTTPAttempt) discard(limit time.Duration) {
	if a.resp == nil || a.resp.Body == nil {
		return
	}
	defer time.AfterFunc(limit, a.cancel).Stop()
	if a.resp.StatusCode != http.StatusSwitchingProtocols { // a cancel does not end the Read of a 101
		_, _ = io.CopyN(io.Discard, a.resp.Body, retryHTTPPageBytes)
	}
	_ = a.resp.Body.Close()
}

// A retryHTTPBody releases its attempt's context when it is closed.
type retryHTTPBody struct {
	io.ReadCloser
	cancel func()
}

func (b retryHTTPBody) Close() error { defer b.cancel(); return b.ReadCloser.Close() }

// retryHTTPContext returns req's context. Request.Cancel is a deprecated way to end a
// request, which Client.Timeout still uses. If it is closed, this returns a cancelled context.
func retryHTTPContext(req *http.Request) context.Context {
	select {
	case <-req.Cancel: //nolint:staticcheck // See above.
		ctx, cancel := context.WithCancel(req.Context())
		cancel()
		return ctx
	default:
		return req.Context()
	}
}

// Tailor it: replace the lines marked - with the lines marked +.
//
// Also obey a vendor's own wait header, here Retry-After-Ms:
//
//	- value := header.Get("Retry-After")
//	+ if wait, err := time.ParseDuration(header.Get("Retry-After-Ms") + "ms"); err == nil {
//	+ 	return wait
//	+ }
//	+ value := header.Get("Retry-After")
//
// Stop when a vendor's own header says so, here Should-Retry:
//
//	- case req.Body != nil && req.Body != http.NoBody && req.GetBody == nil:
//	+ case a.resp != nil && a.resp.Header.Get("Should-Retry") == "false":
//	+ 	return NoRetry(fmt.Errorf("the server asks for no retry: %w", failure))
//	+ case req.Body != nil && req.Body != http.NoBody && req.GetBody == nil:
//
// Retry a host that does not resolve yet, such as a container that is still starting:
//
//	- return !dns.IsNotFound
//	+ return true
//
//	In the test:
//	- const wantRetryHTTPUnknownHostRetried = false
//	+ const wantRetryHTTPUnknownHostRetried = true
