package web

import (
	"compress/gzip"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/snippets"
)

var oneAttempt = snippets.Retrier{MaxAttempts: 1}

func gzipped(text string) string {
	var packed strings.Builder
	zw := gzip.NewWriter(&packed)
	_, _ = io.WriteString(zw, text)
	_ = zw.Close()
	return packed.String()
}

var archive = gzipped("unpacked")

func TestDownloadKeepsAnArchiveAsItIsStoredAndUnpacksTheRest(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		var requests atomic.Int32
		s := NewServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			requests.Add(1)
			if to := r.FormValue("to"); to != "" {
				http.Redirect(w, r, to, http.StatusFound)
				return
			}
			w.Header().Set("Content-Encoding", "gzip")
			_, _ = io.WriteString(w, archive)
		})
		s.Transport.MaxConnsPerHost = 1 // a response that is left open would block the next request
		keepsHeaders := &http.Client{Transport: s.Transport, CheckRedirect: func(req *http.Request, via []*http.Request) error {
			req.Header = via[0].Header //nolint:gosec // Some callers do this.
			return nil
		}}
		for _, c := range []struct {
			path, want string
			requests   int32
		}{
			{path: "/app.tar.gz", want: archive, requests: 1},
			{path: "/APP.TGZ?key=1#top", want: archive, requests: 1},
			{path: "/app.tar.gz?to=/blob", want: archive, requests: 2},
			{path: "/latest?to=/app.tar.gz", want: archive, requests: 2},
			{path: "/latest?to=/app.tar.gz?to=/blob", want: archive, requests: 3},
			{path: "/latest?to=/report.csv", want: "unpacked", requests: 2},
			{path: "/old.gz/report.csv?not=a.gz", want: "unpacked", requests: 1},
		} {
			for _, client := range []*http.Client{s.Client(), keepsHeaders} {
				requests.Store(0)
				body, err := snippets.Download(t.Context(), oneAttempt, client, s.URL+c.path, 100)
				if string(body) != c.want || requests.Load() != c.requests {
					t.Errorf("%s: got %q and %v in %d requests, want %q in %d", c.path, body, err, requests.Load(), c.want, c.requests)
				}
			}
		}
	})
}

// serveCompressed stands for gzip middleware: it compresses any body, if the client allows that.
func serveCompressed(w http.ResponseWriter, r *http.Request, body string) {
	if strings.Contains(r.Header.Get("Accept-Encoding"), "gzip") {
		w.Header().Set("Content-Encoding", "gzip")
		body = gzipped(body)
	}
	_, _ = io.WriteString(w, body)
}

func TestDownloadFollowsALinkToAnArchiveOnce(t *testing.T) {
	eachProtocolInMemory(t, func(t *testing.T, protocol string) {
		for _, c := range []struct {
			name  string
			takes time.Duration
			again int // the status for a link that has been used
		}{
			{name: "a link that is gone", again: http.StatusGone},
			{name: "a link that shows a page", again: http.StatusOK},
			{name: "a slow link", takes: 16 * time.Second, again: http.StatusFound},
		} {
			test := func(t *testing.T) {
				var used atomic.Bool
				s := NewMemoryServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
					if r.URL.Path == "/app.tar.gz" {
						serveCompressed(w, r, archive)
						return
					}
					time.Sleep(c.takes)
					status := http.StatusFound
					if used.Swap(true) {
						status = c.again
					}
					http.Redirect(w, r, "/app.tar.gz", status)
				})
				if body, err := snippets.Download(t.Context(), oneAttempt, s.Client(), s.URL, 100); string(body) != archive {
					t.Errorf("got %q and %v, want the archive", body, err)
				}
			}
			t.Run(c.name, func(t *testing.T) { synctest.Test(t, test) })
		}
	})
}

func TestDownloadWaitsForASlowRedirectAndThenForASlowFile(t *testing.T) {
	eachProtocolInMemory(t, func(t *testing.T, protocol string) {
		synctest.Test(t, func(t *testing.T) {
			s := NewMemoryServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
				time.Sleep(16 * time.Second)
				if r.URL.Path != "/file" {
					http.Redirect(w, r, "/file", http.StatusFound)
					return
				}
				_, _ = io.WriteString(w, "file")
			})
			if body, err := snippets.Download(t.Context(), oneAttempt, s.Client(), s.URL, 100); string(body) != "file" {
				t.Errorf("got %q and %v, want the file", body, err)
			}
		})
	})
}

func TestDownloadTellsTheNextServerOnlyWhichSiteSentIt(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		cdn := NewServer(t, protocol, func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Referer()) })
		site := NewServer(t, protocol, http.RedirectHandler(cdn.URL, http.StatusFound).ServeHTTP)
		referer, err := snippets.Download(t.Context(), oneAttempt, cdn.Client(), site.URL+"/file?sig=SECRET", 100)
		if string(referer) != site.URL+"/" {
			t.Errorf("got the Referer %q and %v, want %s/", referer, err, site.URL)
		}
	})
}
