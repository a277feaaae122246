// An HTTP download that retries what is worth retrying, and nothing else.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_ctx/download, revision 1
//
// It needs retry-toolbox/retry_ctx in the same package.
//
//	body, err := Download(ctx, Retrier{}, http.DefaultClient, url, 10<<20)
//
// The body is held in memory, and each attempt starts from its first byte. For
// a file of gigabytes, write to disk and resume with a Range header instead.
// Do not adapt this to a POST unless every attempt sends the same idempotency key.

package main

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"regexp"
	"strconv"
	"time"
)

// downloadStall is how long a server may stay silent before an attempt fails.
// Unlike a timeout on the whole attempt, it lets a slow download finish.
const downloadStall = 30 * time.Second

// ErrDownloadTooLarge is in the error for a body over [Download]'s limit.
var ErrDownloadTooLarge = errors.New("the body is too large")

var errDownloadStalled = fmt.Errorf("the server sent nothing for %v", downloadStall)

// Download GETs url and returns its whole body, or an error and nothing.
//
// It retries a 408, 429, 500, 502, 503 or 504, no sooner than Retry-After asks,
// and a connection that fails, drops or stalls. It does not retry any other
// status, a bad URL, certificate or redirect, or a body over maxBytes.
//
// The text of its errors, and of those that r.OnError hears, leaves the URL out,
// so it is safe to log. Wrap them with a name of your own.
func Download(ctx context.Context, r Retrier, client *http.Client, url string, maxBytes int64) ([]byte, error) {
	var body []byte
	err := r.Do(ctx, func(ctx context.Context) (err error) {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		watchdog := time.AfterFunc(downloadStall, func() { cancel(errDownloadStalled) })
		defer watchdog.Stop()

		body, err = downloadOnce(ctx, client, url, maxBytes, watchdog)
		if err == nil {
			return nil
		}
		// HTTP/2 reports a stall as a bare "context canceled".
		if errors.Is(err, context.Canceled) && errors.Is(context.Cause(ctx), errDownloadStalled) {
			return errDownloadStalled
		}
		return &downloadError{err}
	})
	return body, err
}

// downloadOnce makes one attempt, and marks its error for the Retrier.
func downloadOnce(ctx context.Context, client *http.Client, url string, maxBytes int64, watchdog *time.Timer) ([]byte, error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil) //nolint:gosec // Which URLs to allow is the caller's choice.
	if err != nil {
		return nil, NoRetry(fmt.Errorf("bad URL: %w", err))
	}
	if (req.URL.Scheme != "http" && req.URL.Scheme != "https") || req.URL.Host == "" {
		return nil, NoRetry(errors.New("bad URL: it must start with http:// or https:// and a host"))
	}
	resp, err := client.Do(req) //nolint:gosec // As above.
	if err != nil {
		// A response comes with an error only when a redirect was refused.
		if resp != nil || isHopelessDownload(err) {
			return nil, NoRetry(err)
		}
		return nil, err
	}
	defer resp.Body.Close() //nolint:errcheck // It was only read.
	if err := downloadStatusError(resp); err != nil {
		return nil, err
	}

	return readDownload(resp, maxBytes, watchdog)
}

// readDownload runs inside the attempt, so that a drop halfway is retried too,
// and has a buffer of its own, so that no part of the body arrives twice.
func readDownload(resp *http.Response, maxBytes int64, watchdog *time.Timer) ([]byte, error) {
	tooLarge := NoRetry(fmt.Errorf("%w: the limit is %d bytes", ErrDownloadTooLarge, maxBytes))
	if resp.ContentLength > maxBytes {
		return nil, tooLarge
	}
	var body bytes.Buffer
	chunk := make([]byte, 32<<10)
	for {
		watchdog.Reset(downloadStall)
		n, err := resp.Body.Read(chunk)
		body.Write(chunk[:n])
		// A chunked or compressed body has no Content-Length, so count as well.
		if int64(body.Len()) > maxBytes {
			return nil, tooLarge
		}
		if err == io.EOF {
			return body.Bytes(), nil
		}
		if err != nil {
			return nil, fmt.Errorf("after %d bytes of the body: %w", body.Len(), err)
		}
	}
}

// isHopelessDownload reports whether a request failed for a reason that waiting
// will not change. A network has too many ways to fail to list them, so whatever
// is not named here is retried. That includes a name that does not resolve, which
// is also what a machine sees while offline, or before a service has started.
func isHopelessDownload(err error) bool {
	var badCertificate *tls.CertificateVerificationError
	var badAddress *net.AddrError
	return errors.As(err, &badCertificate) || errors.As(err, &badAddress) ||
		errors.Is(err, http.ErrSchemeMismatch) || hopelessDownloadText.MatchString(err.Error())
}

// These have no error type: three ways for a redirect to be bad, and a server
// that refuses our certificate.
var hopelessDownloadText = regexp.MustCompile(
	`unsupported protocol scheme|no Host in request URL|failed to parse Location|remote error: tls: .*certificate`)

// downloadStatusError returns nil for a success, and otherwise an error marked for the Retrier.
func downloadStatusError(resp *http.Response) error {
	if resp.StatusCode/100 == 2 && resp.StatusCode != http.StatusPartialContent {
		return nil
	}
	// Not resp.Status: the server writes that, and could put anything in a log.
	err := fmt.Errorf("HTTP %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	switch resp.StatusCode {
	case http.StatusRequestTimeout, http.StatusTooManyRequests, http.StatusInternalServerError,
		http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout:
		return RetryAfter(err, parseRetryAfter(resp.Header))
	}
	return NoRetry(err)
}

// parseRetryAfter reads Retry-After, which is seconds or a date (RFC 9110,
// 10.2.3). Anything else gives 0 or less, which leaves the wait to the table.
func parseRetryAfter(header http.Header) time.Duration {
	value := header.Get("Retry-After")

	// Out of range, ParseUint returns the most that 32 bits hold. In seconds
	// that is 136 years, which a Duration holds too: no overflow can turn a
	// huge number into a short wait.
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil || errors.Is(err, strconv.ErrRange) {
		return time.Duration(seconds) * time.Second
	}
	date, err := http.ParseTime(value)
	if err != nil {
		return 0
	}
	// The date is by the server's clock, which may be far from ours.
	if serverNow, err := http.ParseTime(header.Get("Date")); err == nil {
		return date.Sub(serverNow)
	}
	return time.Until(date)
}

// A downloadError hides URLs in an error's text, and all that is in quotes.
// net/http quotes whatever it repeats: the URL, the piece of one that did not
// parse, a bad Location header. Any of those may hold an API key or a password.
type downloadError struct{ err error }

var downloadSecrets = regexp.MustCompile(`"(?:\\.|[^"\\])*"|\w+://\S+`)

func (e *downloadError) Error() string {
	return downloadSecrets.ReplaceAllString(e.err.Error(), `"..."`)
}

func (e *downloadError) Unwrap() error { return e.err }
