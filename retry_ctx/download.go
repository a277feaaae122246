// An HTTP download into memory, which also retries a body that breaks off or stalls.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/download, revision 8
// It needs retry-toolbox/retry_ctx, revision 6 exactly, in the same package.
// It needs retry-toolbox/retry_ctx/retry_http.go, revision 6 exactly, in the same package.
//
//	body, err := Download(ctx, Retrier{}, http.DefaultClient, url, 10<<20)
//
// Nothing is logged. This copy is yours: see "Tailor it" at the end.
//
// The body is held in memory, and each attempt starts from its first byte. For
// a file of gigabytes, use a download manager that writes to disk and resumes.
// Do not pass a client that already retries, or the attempts multiply.

package main

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"net"
	"net/http"
	"os"
	"regexp"
	"slices"
	"time"
)

// downloadStall is how long an attempt may go without progress. Unlike a timeout
// on the whole attempt, it lets a large download finish on a slow network.
const downloadStall = 30 * time.Second

// ErrDownloadTooLarge is in the error for a body over [Download]'s limit.
var ErrDownloadTooLarge = errors.New("the body is too large")

// Download GETs url and returns its body, of up to maxBytes. A nil client means
// [http.DefaultClient].
//
// It retries the same failures as [RetryTransport], also in the middle of the
// body. It also retries a 202, which means "not ready", and a host that does not
// resolve, which is what a computer sees while it is offline.
//
// An attempt fails when it gets no data and no redirect for downloadStall, so raise that
// for a slow server. Time in any queue counts too. So for many files, limit your goroutines to
// the requests that the server, or MaxConnsPerHost on HTTP/1.1, allows at once.
//
// net/http can hold data back until it has a whole block: 32 KiB of a gzip or chunked body,
// or an HTTP/2 frame. In Go 1.27, a frame can be 1 MiB. To read that in time, each download
// that shares the link needs 35 KB a second. If it may get less, set this on client's transport:
//
//	transport.HTTP2 = &http.HTTP2Config{MaxReadFrameSize: 16 << 10} // Go 1.24 or later
//
// If the path of url, or of any redirect that client follows, ends in .gz or .tgz, you
// get the bytes that the server sends, as curl does. net/http unpacks any other body
// that has "Content-Encoding: gzip".
//
// A nil error does not prove that you have the right file, so verify its checksum:
//   - Google Cloud Storage and Cloudflare may unpack an archive before they send it.
//   - A sign-in page has status 200 too.
//   - If a server gives neither a length nor chunks, HTTP cannot tell a lost
//     connection from the end of the body (RFC 9112, 6.3).
//   - If client's transport ends a request by a plain cancel, and not by a deadline,
//     Download cannot see that, and may return only a part of the body.
//
// If it fails on a status, [errors.As] finds a *[RetryTransportError]:
//
//	var failed *RetryTransportError
//	if errors.As(err, &failed) && failed.Response != nil && failed.Response.StatusCode == 404 {
//		continue // skip this file
//	}
//
// r.AttemptTimeout and client.Timeout include the time for the whole body, so
// leave them at 0 for a large file.
//
// Where small downloads keep arriving, as in a server's handlers, give r a Gate.
// If the server answers 202 first, that gate needs Slots, or most calls fail.
// Use no gate for large files, because an attempt counts as running for the whole body.
//
// After a timeout, Download closes client's idle connections, because one may be
// dead. On HTTP/2 that may not be enough, for example if other requests still use
// the dead one. So turn on pings, as retry_http.go shows.
//
// The text of its errors, also those given to r.OnError, shows no more of a URL
// than its host, so it is safe to log. To say which file failed, add its name.
// The Referer that client adds to a redirect has only the scheme and the host.
func Download(ctx context.Context, r Retrier, client *http.Client, url string, maxBytes int64) ([]byte, error) {
	client = cmp.Or(client, http.DefaultClient)
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil) //nolint:gosec // The caller chooses which URLs to allow.
	if err != nil {
		return nil, NoRetry(&downloadError{err})
	}
	if isDownloadArchive(req) {
		keepDownloadPacked(req)
	}
	var body bytes.Buffer // one for all attempts, so a large body is allocated once
	var last error
	err = r.Do(ctx, func(ctx context.Context) error {
		if isRetryHTTPTimeout(last) {
			// The network may have changed, and HTTP/2 would use its dead connection again.
			client.CloseIdleConnections()
		}
		// Each attempt gets a clone, because OnError gets that request and may change it.
		// WithContext would share the URL: if OnError cleared its query, a retry would get another file.
		last = downloadOnce(client, req.Clone(ctx), &body, maxBytes)
		return last
	})
	if err != nil {
		return nil, err
	}
	return body.Bytes(), nil
}

// downloadOnce makes one attempt, and marks its error for the Retrier.
func downloadOnce(client *http.Client, req *http.Request, body *bytes.Buffer, maxBytes int64) error {
	a := new(retryHTTPAttempt)
	ctx := a.begin(req.Context())
	defer a.cancel()
	watchdog := time.AfterFunc(downloadStall, a.cancel)
	defer watchdog.Stop()

	// Send a second clone, because a client adds its cookies to the request, and OnError may log req.
	resp, err := downloadClient(client, watchdog).Do(req.Clone(ctx)) //nolint:gosec,bodyclose // The caller chooses the URL. drain closes the body.
	interrupted := a.unanswered.Load()
	if err == nil {
		a.resp = resp // for drain, which reads a short error body so that the connection is kept
		defer a.drain(retryHTTPDrainTime)
		switch status := resp.StatusCode; {
		case status == http.StatusAccepted, isRetryHTTPStatus(resp):
			return &RetryTransportError{req, resp, retryHTTPStatusError(resp)}
		case status/100 != 2, status == http.StatusPartialContent: // a 206 is only a part of the body
			return NoRetry(&RetryTransportError{req, resp, retryHTTPStatusError(resp)})
		}
		err = readDownload(resp, body, maxBytes, watchdog)
		// A server that sees its client leave may end the body early, and with no
		// error. So the end of a body counts only if nothing has ended the request.
		err = cmp.Or(err, ctx.Err(), downloadTimeout(client, resp, a.start))
		interrupted = !errors.Is(err, ErrDownloadTooLarge) // any other failure cut the body short
	}
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil && req.Context().Err() == nil: // only the watchdog can have cancelled it
		// An OpError is used because it can be a timeout.
		return &net.OpError{Op: fmt.Sprint("stalled or too slow for ", downloadStall), Err: os.ErrDeadlineExceeded}
	case ctx.Err() != nil, isRetryHTTPNetworkError(err, interrupted), errors.As(err, new(*net.DNSError)):
		return &downloadError{err}
	}
	return NoRetry(&downloadError{err})
}

// downloadTimeout returns an error if client or its transport has timed out. Each
// ends only a child of the attempt's context, so that context does not show it.
func downloadTimeout(client *http.Client, resp *http.Response, start time.Time) error {
	byClient := client.Timeout > 0 && time.Since(start) >= client.Timeout

	// A transport's deadline can have a cause of its own, and its cancel can have a timeout as the cause.
	ctx := cmp.Or(resp.Request, new(http.Request)).Context()
	byTransport := isRetryHTTPTimeout(ctx.Err()) || isRetryHTTPTimeout(context.Cause(ctx))
	if byClient || byTransport {
		return fmt.Errorf("the body ended after the client's timeout: %w", context.DeadlineExceeded)
	}
	return nil
}

// readDownload replaces what is in body with the response's body.
func readDownload(resp *http.Response, body *bytes.Buffer, maxBytes int64, watchdog *time.Timer) error {
	tooLarge := fmt.Errorf("%w: the limit is %d bytes", ErrDownloadTooLarge, maxBytes)
	if resp.ContentLength > maxBytes {
		return tooLarge
	}
	// A server can claim any length, so allocate at most 1 GiB before the bytes arrive.
	if size := min(resp.ContentLength, 1<<30); size > int64(body.Cap()) {
		*body = *bytes.NewBuffer(make([]byte, size))
	}
	body.Reset()
	chunk := make([]byte, 32<<10)
	for {
		watchdog.Reset(downloadStall)
		n, err := resp.Body.Read(chunk)
		body.Write(chunk[:n])
		switch {
		case int64(body.Len()) > maxBytes: // a chunked or compressed body has no Content-Length
			return tooLarge
		case err == io.EOF:
			return nil
		case err != nil:
			return fmt.Errorf("after %d bytes of the body: %w", body.Len(), err)
		}
	}
}

// downloadMaxRedirects is net/http's own limit, for a client that has no CheckRedirect.
const downloadMaxRedirects = 10

// downloadClient returns a copy of client that also resets watchdog and sets two
// headers after each redirect.
func downloadClient(client *http.Client, watchdog *time.Timer) *http.Client {
	copied := *client
	copied.CheckRedirect = func(req *http.Request, via []*http.Request) error {
		// A redirect is progress. Otherwise two slow answers would add up to one stall.
		watchdog.Reset(downloadStall)

		// net/http sends the previous URL as the Referer, unless the first request had
		// its own. That URL may hold a key. Keep the host, because some servers refuse
		// a request with no Referer.
		if req.Referer() != via[0].Referer() {
			previous := via[len(via)-1].URL
			req.Header.Set("Referer", previous.Scheme+"://"+previous.Host+"/")
		}

		if client.CheckRedirect != nil {
			if err := client.CheckRedirect(req, via); err != nil {
				return err
			}
		} else if len(via) >= downloadMaxRedirects {
			return fmt.Errorf("stopped after %d redirects", downloadMaxRedirects)
		}

		// This comes after the caller's hook, which may replace all the headers.
		// It looks at via too, because /app.tar.gz may redirect to a name such as /blob/7.
		if isDownloadArchive(req) || slices.ContainsFunc(via, isDownloadArchive) {
			keepDownloadPacked(req)
		}
		return nil
	}
	return &copied
}

// The path of a file that is stored with gzip, such as /app.tar.gz or /APP.TGZ.
var downloadArchive = regexp.MustCompile(`(?i)\.t?gz$`)

func isDownloadArchive(req *http.Request) bool { return downloadArchive.MatchString(req.URL.Path) }

// keepDownloadPacked stops net/http from unpacking the answer to req. Some servers send
// a .tar.gz with "Content-Encoding: gzip", and once it is unpacked its checksum does not match.
func keepDownloadPacked(req *http.Request) {
	// Use a new map, because the caller's hook may have set a nil one, or one that it shares.
	header := http.Header{}
	maps.Copy(header, req.Header)
	if header.Get("Accept-Encoding") == "" {
		header.Set("Accept-Encoding", "identity")
	}
	req.Header = header
}

// A downloadError hides the URLs in an error's text, because they may hold a key.
type downloadError struct{ error }

func (e *downloadError) Error() string { return downloadURL.ReplaceAllString(e.error.Error(), `"..."`) }
func (e *downloadError) Unwrap() error { return e.error }

// A URL, or anything in quotes. Go's errors also quote parts of a URL that is not valid:
//
//	parse "https://me:PASS/WORD@host": invalid port ":PASS" after host
var downloadURL = regexp.MustCompile(`"(\\.|[^"\\])*"|\w+://\S+`)

// Tailor it: replace the lines marked - with the lines marked +.
//
// Allow 5 minutes without progress, for a server that builds the file first:
//
//	- const downloadStall = 30 * time.Second
//	+ const downloadStall = 5 * time.Minute
//
//	In the test:
//	- const wantDownloadStall = 30 * time.Second
//	+ const wantDownloadStall = 5 * time.Minute
//
// Send a header, here the name of your program:
//
//	- var body bytes.Buffer // one for all attempts, so a large body is allocated once
//	+ req.Header.Set("User-Agent", "billing/1.0")
//	+ var body bytes.Buffer // one for all attempts, so a large body is allocated once
