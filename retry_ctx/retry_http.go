// Retry for any *http.Client: it retries a request only when that is useful and safe.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_http, revision 6
// It needs retry-toolbox/retry_ctx, revision 6 exactly, in the same package.
//
// The waits are those of Retrier: by default 13 attempts, with 33 to 66 s of waiting.
//
//	base := http.DefaultTransport.(*http.Transport).Clone()
//	base.HTTP2 = &http.HTTP2Config{ // Go 1.24 or later. Keep all three.
//		SendPingTimeout:  30 * time.Second, // pings find a dead connection, after 90 s in all
//		PingTimeout:      time.Minute,      // a ping can wait behind a slow upload
//		MaxReadFrameSize: 16 << 10,         // in Go 1.27, a large frame can delay a ping's answer
//	}
//	transport := RetryTransport{Base: base, Retrier: Retrier{Gate: gate}}
//	client := &http.Client{Transport: transport, Timeout: 2 * time.Minute}
//
// Nothing is logged. This copy is yours: see "Tailor it" at the end.
//
// Share one client for each service, and choose its gate. The comment on RetryGate
// gives the reasons, and says how many workers or slots are safe.
//   - nil if the whole process has a fixed number of workers, from one (a plain script) to dozens.
//   - new(RetryGate) if new callers keep arriving, as in a server's handlers.
//   - &RetryGate{Slots: 10} if hundreds start at once, as in a fan-out. Start few
//     enough at once that their times add up to under 300 s.
//
// Set a deadline, with Client.Timeout or the request's context, or twelve answers of
// "Retry-After: 300" take over an hour. It also covers the body, so a long stream needs more.
//
// Under a rate limit, make the deadline at least twice the API's window, or most of a
// batch can fail. If that window is a minute and the API sends no Retry-After, also set
// MaxAttempts to 20. Do that only there: more attempts make an overload worse.
//
// A dead connection can give no error for minutes. HTTP/1.1 needs AttemptTimeout to
// end it. HTTP/2 uses it again until pings close it, so the deadline must be over
// 90 s. With an AttemptTimeout, the attempts can run out sooner: if the timeout
// is under 5 s, or if a gate skips them.
//
// Pings can also end a healthy call: if a ping waits over a minute on a slow link,
// or if the server limits pings and the call is quiet for long.
//
// If an SDK retries by itself, do not add this transport, or the attempts multiply.
// The SDK knows which of its POSTs are safe, and how to send its bodies again.
//
// A response body that fails while you read it is not retried. For that, add
// retry-toolbox/retry_ctx/download.go.

package main

import (
	"bytes"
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
	"regexp"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
)

// The limits on the body of an error response.
const (
	// retryHTTPReadTime is kept free before a deadline, so that the caller can read the last response.
	retryHTTPReadTime = 20 * time.Millisecond

	// retryHTTPDrainBytes is the most that is read of an error body before a retry. The read
	// keeps the connection (see drain), but for a longer body a new connection is cheaper.
	retryHTTPDrainBytes = 64 << 10

	// retryHTTPDrainTime is the longest time for that read, because a body may never end.
	retryHTTPDrainTime = 250 * time.Millisecond

	// retryHTTPMinDrainTime is the time that the read gets even if the wait is shorter.
	// Otherwise a retry with almost no wait would always need a new connection.
	retryHTTPMinDrainTime = 20 * time.Millisecond

	// retryHTTPKeepBytes is the longest error body that is kept, in case a gate skips the
	// attempts after it. It is small, because each waiting request holds one.
	retryHTTPKeepBytes = 4 << 10
)

// A RetryTransport is an [http.RoundTripper] that behaves like Base, but fails
// less often. Its zero value is ready to use, and goroutines can share it.
//
// RetryTransport never keeps a copy of a request body. To send it again, it calls
// the request's GetBody, which http.NewRequest sets for a bytes or strings reader.
// If you replace Body, replace GetBody too. A body with no GetBody, such as a file
// or a proxied stream, is sent once. Each reader from GetBody must be independent,
// so open a file again and do not Seek:
//
//	req.GetBody = func() (io.ReadCloser, error) { return os.Open(path) }
//
// Before Go 1.25, http.Client drops GetBody when it follows a 307 or 308, so the
// request that goes to the new URL is sent once.
//
// A POST that the server may have applied is retried only if it has an
// idempotency key. If an API's POSTs are always safe to send twice (a search, or a
// question to a language model, which may bill each attempt), this line says so
// and sends no header:
//
//	req.Header["Idempotency-Key"] = nil
//
// A PUT or a DELETE is retried, unless it has a condition such as If-Match. A
// retried DELETE may get 404, because its first attempt was applied. If an
// API has its own header for a condition, add it to the list in retryHTTPWhyUnsafe.
// A PUT that appends is not safe either. This line makes sure that its body is sent
// once. It does not protect a request with no body, such as an empty PUT or most
// DELETEs, and it stops a 307 or 308 from being followed:
//
//	req.GetBody = nil
//
// On HTTP/2, a request that the server resets after a 100 Continue or a 103 Early Hints
// is not retried.
//
// RetryTransport adds no unsafe retry, but net/http has retries of its own. When a
// reused connection fails, net/http may send a request again that has any key header,
// even an empty one. Before Go 1.27, it may send any request again after an HTTP/2
// PROTOCOL_ERROR.
type RetryTransport struct {
	// Retrier gives the waits and the gate. Its OnError gets a *[RetryTransportError].
	//
	// Its AttemptTimeout limits the time until the response's headers arrive, and
	// not the body. Set it only if the server or an HTTP/1.1 connection can hang, and
	// make it longer than the slowest healthy request. It includes the wait for a
	// connection and the upload, and it also ends a POST that cannot be retried.
	Retrier Retrier

	// Base sends each attempt, and owns the connections. nil means http.DefaultTransport.
	//
	// Put code that signs a request, adds a one-time token or limits the rate in Base.
	// Then it runs for each attempt. A client's cookie jar sees only the last response.
	//
	// Base must keep the request's context, which ends an attempt and carries a trace.
	// If Base adds an httptrace.ClientTrace, it must make a new one for each request.
	Base http.RoundTripper
}

// RoundTrip sends req, and retries it if that is useful and safe: see verdict. A request
// that must not be applied twice is not retried in the last third of the time
// from its start to its deadline. After a redirect, that time starts again.
//
// When it gives up on a status, it returns that response, with its whole body, and
// a nil error. It gives up before a wait would reach the deadline. In two cases there
// is only an error, which names the status: the context ended before a later attempt
// was answered, or the gate skipped the later attempts and the body could not be
// kept, because it was too long, too slow or cut off.
//
// A permanent error comes back as Base returned it. Any other error may be wrapped in
// a *[RetryTransportError], so do not compare it with ==. In that wrapper, [errors.Is]
// finds the last failure and the reason for stopping, as in the error of [Retrier.Do].
func (t RetryTransport) RoundTrip(req *http.Request) (*http.Response, error) {
	start := time.Now()
	var previous error
	var lastSent *retryHTTPAttempt // the last attempt that the gate did not skip
	maybeApplied := false          // whether the server may have applied an earlier attempt
	for attempt := 1; ; attempt++ {
		if stop := t.Retrier.checkStart(retryHTTPContext(req), previous); stop != nil {
			if attempt == 1 && req.Body != nil {
				_ = req.Body.Close() // a RoundTripper must always close it, and Base never got it
			}
			return nil, &RetryTransportError{req, nil, stop}
		}

		// Send, and judge the result. If the gate skips this attempt, a stays empty.
		a := new(retryHTTPAttempt)
		failure := t.Retrier.Gate.pass(req.Context(), previous, func() error {
			t.send(a, req, attempt)
			a.took = time.Since(a.start)
			lastSent = a
			verdict := a.verdict(req, maybeApplied)
			maybeApplied = maybeApplied || !a.wasNotApplied()
			return verdict
		})
		if failure == nil {
			return a.resp, nil
		}

		// Plan as Do does, but never wait into the deadline.
		wait, stop := t.Retrier.plan(retryHTTPContext(req), attempt, failure, previous)
		noRetryWasPlanned := attempt == 1 && stop != nil
		if stop == nil && !lastSent.fitsAfter(wait, req, start) {
			wait = 0
			stop = fmt.Errorf("%w, as the deadline is too near: %w", ErrRetriesExhausted, failure)
		}
		if t.Retrier.OnError != nil {
			t.Retrier.OnError(attempt, &RetryTransportError{req, a.resp, failure}, wait)
		}

		// Return what Base gave, if that is a response or an error that was never
		// going to be retried. Otherwise add the reason for stopping.
		if stop != nil {
			if lastSent.resp != nil || errors.Is(failure, ErrNotRetryable) || noRetryWasPlanned {
				return lastSent.resp, lastSent.err
			}
			return nil, &RetryTransportError{req, nil, stop}
		}

		// Or wait. The error body is read during the wait, so a slow one does not delay the retry.
		previous = failure
		waited := time.After(wait)
		a.drain(min(max(wait, retryHTTPMinDrainTime), retryHTTPDrainTime))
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

// A RetryTransportError is a failure that OnError gets, or that is returned to the caller.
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

// verdict returns nil for a response that is an ordinary answer, NoRetry for a
// failure that must not be retried, and otherwise the failure. A retry must be both
// useful and safe. maybeApplied is true if the server may have applied an earlier attempt.
func (a *retryHTTPAttempt) verdict(req *http.Request, maybeApplied bool) error {
	failure := a.err
	if a.resp != nil && (isRetryHTTPStatus(a.resp) || a.isFirstStillRunning(req, maybeApplied)) {
		failure = retryHTTPStatusError(a.resp)
	}
	switch {
	case failure == nil:
		return nil
	case retryHTTPContext(req).Err() != nil: // the caller has stopped waiting, and plan will say so
		return failure
	case a.err != nil && !isRetryHTTPNetworkError(a.err, a.unanswered.Load()):
		return NoRetry(failure)
	case req.Body != nil && req.Body != http.NoBody && req.GetBody == nil:
		return NoRetry(fmt.Errorf("the body has no GetBody: %w", failure))
	}
	if reason := retryHTTPWhyUnsafe(req); reason != "" && !a.wasNotApplied() {
		return NoRetry(fmt.Errorf("it may have been applied, and %s: %w", reason, failure))
	}
	return failure
}

// retryHTTPWhyUnsafe says why req must not be applied twice, or returns "" if that is safe.
func retryHTTPWhyUnsafe(req *http.Request) string {
	if sent, isNil := retryHTTPKey(req.Header); sent || isNil {
		return ""
	}
	switch req.Method {
	case "", "GET", "HEAD", "OPTIONS", "TRACE", "QUERY": // they change nothing; in net/http, "" means GET
		return ""
	case "PUT", "DELETE": // they are idempotent (RFC 9110, 9.2.2)
		for _, name := range []string{"If-Match", "If-None-Match", "If-Unmodified-Since"} {
			if _, ok := req.Header[name]; ok {
				// If the write succeeded, a retry gets 412, and the caller thinks that it failed.
				return "has a condition"
			}
		}
		return ""
	}
	return "has no idempotency key"
}

// retryHTTPKey looks for an idempotency key, by which a server recognises a retry.
// An empty key is no key. A nil one is net/http's way to say "safe" and send nothing.
func retryHTTPKey(header http.Header) (sent, isNil bool) {
	for _, name := range []string{"Idempotency-Key", "X-Idempotency-Key"} {
		values, ok := header[name]
		sent = sent || strings.TrimSpace(header.Get(name)) != ""
		isNil = isNil || (ok && len(values) == 0)
	}
	return sent, isNil
}

// isFirstStillRunning reports whether the response is a 409 to a key that the server
// has seen before. That means that the first request with this key has not ended.
func (a *retryHTTPAttempt) isFirstStillRunning(req *http.Request, maybeApplied bool) bool {
	if a.resp.StatusCode != http.StatusConflict {
		return false
	}
	hasKey, _ := retryHTTPKey(req.Header)
	resentByBase := a.gotConns.Load() > 1
	return hasKey && (maybeApplied || resentByBase)
}

// wasNotApplied reports whether the server cannot have applied this attempt.
// Where it is not sure, it returns false.
func (a *retryHTTPAttempt) wasNotApplied() bool {
	if a.resp != nil {
		// A rate limit refuses a request. That is a custom, and no RFC's promise. A 403
		// is a rate limit only with Retry-After, and isRetryHTTPStatus has checked that
		// before: any other 403 is an answer, and ends RoundTrip.
		isRateLimit := a.resp.StatusCode == http.StatusTooManyRequests || a.resp.StatusCode == http.StatusForbidden
		return isRateLimit && a.gotConns.Load() <= 1
	}

	// The trace and the error must agree. The trace alone is no proof, because some
	// transports do not report a connection. The error alone is no proof, because
	// Base may have sent the request once before the dial that failed.
	sawNoConn := a.wantedConns.Load() == 1 && a.gotConns.Load() == 0
	var op *net.OpError
	dialFailed := errors.As(a.err, &op) && (op.Op == "dial" || op.Op == "proxyconnect")
	handshakeErr := a.handshakeErr.Load()
	handshakeFailed := handshakeErr != nil && errors.Is(a.err, *handshakeErr)
	return sawNoConn && (dialFailed || handshakeFailed)
}

// isRetryHTTPStatus reports whether a later request may get a better status.
func isRetryHTTPStatus(resp *http.Response) bool {
	switch resp.StatusCode {
	case http.StatusRequestTimeout, http.StatusTooEarly, http.StatusTooManyRequests:
		return true // the request was good, but came at a bad time
	case http.StatusForbidden, http.StatusRequestEntityTooLarge:
		return resp.Header.Get("Retry-After") != "" // only then is it a rate limit
	case http.StatusNotImplemented, http.StatusHTTPVersionNotSupported:
		return false // the server can never do this
	case http.StatusInsufficientStorage, http.StatusNetworkAuthenticationRequired:
		return false // a person must free some space, or log in
	default:
		return resp.StatusCode/100 == 5 // this includes a vendor's own, such as 522
	}
}

// isRetryHTTPNetworkError reports whether err is a network failure that waiting
// may cure. Many such errors have no exported type, so it also counts any error
// that interrupted the wait for the server, even one from Base's dialer. Any other
// error may be Base's own, such as a refused token, or an answer that is not HTTP.
// A 100 or a 103 ends that wait too, which is why an HTTP/2 reset after one is not retried.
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

// isRetryHTTPTimeout reports whether err, or an error inside it, is a timeout. It looks
// further than the first Timeout method that it finds, because that one may not unwrap.
func isRetryHTTPTimeout(err error) bool {
	var timeout interface {
		error
		Timeout() bool
	}
	if !errors.As(err, &timeout) {
		return false
	}
	return timeout.Timeout() || errors.Is(err, context.DeadlineExceeded) || isRetryHTTPTimeout(errors.Unwrap(timeout))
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
	if date := retryHTTPDate(value); !date.IsZero() {
		// Compare with the server's clock if it is given, because ours may differ.
		serverNow := retryHTTPDate(header.Get("Date"))
		return date.Sub(cmp.Or(serverNow, time.Now()))
	}

	// Some servers send a list, such as "30,120".
	first, _, _ := strings.Cut(value, ",")
	if strings.Trim(first, "0123456789. ") != "" { // ParseFloat also accepts "Inf" and "NaN"
		return 0
	}
	seconds, _ := strconv.ParseFloat(strings.TrimSpace(first), 64)
	return time.Duration(min(seconds, 1e9) * float64(time.Second)) // 1e9 s is 31 years, and cannot overflow
}

// retryHTTPDate reads a date, or returns the zero time. Each layout in the list has a zone
// that is certain. time.RFC1123 is not there, because it can take CET for UTC.
func retryHTTPDate(value string) time.Time {
	const withoutZone = "Mon, 2 Jan 2006 15:04:05 "
	for _, layout := range []string{withoutZone + "GMT", withoutZone + "UTC", withoutZone + "-0700", time.RFC3339} {
		if date, err := time.Parse(layout, value); err == nil {
			return date
		}
	}
	// This adds HTTP's two old forms. One of them accepts any zone's name, and can take it for UTC.
	date, _ := http.ParseTime(value)
	return date
}

// A retryHTTPAttempt is one call of Base, what httptrace saw of it, and its result.
type retryHTTPAttempt struct {
	start  time.Time
	took   time.Duration
	cancel func() // ends this attempt's context, and so the reading of its response
	resp   *http.Response
	err    error

	// The trace runs on net/http's goroutines. A Base may report nothing to it.
	wantedConns  atomic.Int32          // how often Base asked for a connection
	gotConns     atomic.Int32          // how often it got one
	handshakeErr atomic.Pointer[error] // the result of the TLS handshake, if there was one
	unanswered   atomic.Bool           // it asked, the handshake did not fail, and no response has begun
}

// begin returns the context that the request must be sent with. Do not add a
// Got1xxResponse hook here: it removes net/http's limit on the size of 1xx responses.
func (a *retryHTTPAttempt) begin(ctx context.Context) context.Context {
	a.start = time.Now()
	ctx, a.cancel = context.WithCancel(ctx)
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{
		GetConn: func(string) {
			a.wantedConns.Add(1)
			a.unanswered.Store(true)
		},
		TLSHandshakeDone: func(_ tls.ConnectionState, err error) {
			a.handshakeErr.Store(&err)
			a.unanswered.Store(err == nil)
		},
		GotConn:              func(httptrace.GotConnInfo) { a.gotConns.Add(1) },
		GotFirstResponseByte: func() { a.unanswered.Store(false) },
	})
}

// send makes one attempt, and leaves either a response or an error in a.
func (t RetryTransport) send(a *retryHTTPAttempt, req *http.Request, attempt int) {
	// Copy the headers, or one that Base adds would be there twice in a retry.
	// req.Clone would also copy Trailer, which the caller may fill in later.
	sent := req.WithContext(a.begin(req.Context()))
	sent.Header = req.Header.Clone()
	if attempt > 1 && req.GetBody != nil {
		sent.Body, a.err = req.GetBody()
	}
	var timer *time.Timer // context.WithTimeout would also limit the body, but a timer can be stopped
	if t.Retrier.AttemptTimeout > 0 {
		timer = time.AfterFunc(t.Retrier.AttemptTimeout, a.cancel)
	}
	if a.err == nil {
		a.resp, a.err = cmp.Or(t.Base, http.DefaultTransport).RoundTrip(sent) //nolint:bodyclose // drain or the caller closes it.
	}

	switch {
	case timer != nil && !timer.Stop():
		a.drain(0) // a response that came just too late cannot be read
		// An OpError is a timeout to os.IsTimeout. An error made with %w is not.
		text := fmt.Sprint("no response after ", t.Retrier.AttemptTimeout)
		a.resp = nil
		a.err = &net.OpError{Op: text, Err: context.DeadlineExceeded}
	case a.err != nil, a.resp == nil:
		a.cancel()
		a.resp = nil
		a.err = cmp.Or(a.err, errors.New("the transport returned no response and no error"))
	case a.resp.Body == nil, a.resp.Body == http.NoBody, a.resp.StatusCode == http.StatusSwitchingProtocols:
		a.cancel() // the body of a 101 is a connection: it does not need ctx, and must keep its Write method
		a.resp.Request = req
	default:
		a.resp.Request = req
		a.resp.Body = &retryHTTPBody{a.resp.Body, a.cancel}
	}
}

// fitsAfter reports whether another attempt, after wait, can end before req's deadline.
// An error must be returned in time too: after Client.Timeout, http.Client keeps only
// an error's text. start is when RoundTrip began.
func (a *retryHTTPAttempt) fitsAfter(wait time.Duration, req *http.Request, start time.Time) bool {
	deadline, hasDeadline := req.Context().Deadline()
	need := retryHTTPReadTime
	if a.err == nil {
		// A 503 tells the caller more than "deadline exceeded". So after a response,
		// retry only if there is time for an attempt as slow as this one.
		need += a.took
	}
	if retryHTTPWhyUnsafe(req) != "" {
		// If the deadline interrupts a write, the server may apply it although the caller gets an
		// error. A quick refusal does not show how long the work takes, so keep the last third free.
		need = max(need, deadline.Sub(start)/3)
	}
	return !hasDeadline || time.Until(deadline)-wait >= need
}

// drain reads what is left of a short body, and closes it. Only after that read can
// HTTP/1.1 use the connection again, and Close does it only from Go 1.27. A body may never
// end, so after limit drain cancels the context. Close is not a documented way to end a Read.
//
// The response stays in a, with its body in memory, only if that body is whole and short enough.
func (a *retryHTTPAttempt) drain(limit time.Duration) {
	resp := a.resp
	if resp == nil || resp.Body == nil {
		return
	}
	a.resp = nil
	if resp.StatusCode == http.StatusSwitchingProtocols { // a cancel does not end the Read of a 101
		_ = resp.Body.Close()
		return
	}
	timer := time.AfterFunc(limit, a.cancel)
	body, err := io.ReadAll(io.LimitReader(resp.Body, retryHTTPDrainBytes))
	_ = resp.Body.Close()
	inTime := timer.Stop() // after a cancel, a server may end the body early, and with no error
	if inTime && err == nil && len(body) <= retryHTTPKeepBytes {
		resp.Body = io.NopCloser(bytes.NewReader(body))
		a.resp = resp
	}
}

// A retryHTTPBody releases its attempt's context when it ends or is closed. Some
// callers read to the end and never close, which costs nothing with net/http alone.
// It is used as a pointer, because some callers compare bodies, and == panics on a func.
type retryHTTPBody struct {
	body   io.ReadCloser
	cancel func()
}

func (b *retryHTTPBody) Read(p []byte) (int, error) {
	n, err := b.body.Read(p)
	if err != nil {
		b.cancel()
	}
	return n, err
}

func (b *retryHTTPBody) Close() error {
	defer b.cancel()
	return b.body.Close()
}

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
//	This obeys it only for a status that is retried anyway. A 403 still needs Retry-After.
//	A rate limit's reset time can come with every response, so do not read it here.
//	For that, take withResetTime from retry-toolbox/retry_ctx/example_test.go.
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
//	- wantRetryHTTPUnknownHostRetried = false
//	+ wantRetryHTTPUnknownHostRetried = true
