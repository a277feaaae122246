package web

import (
	"bytes"
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/snippets"
)

// largeFrames is Go 1.27's default. It is set by hand, so that these checks mean the same on each release.
const largeFrames = 1 << 20

const slowLinkBody = 2 << 20

// onASlowLink runs test with an HTTP/2 server that answers a GET with slowLinkBody, in one write.
func onASlowLink(t *testing.T, bytesPerSecond time.Duration, config http.HTTP2Config, test func(*testing.T, *Server)) {
	skipHTTP2OnGo125(t, "HTTP2")
	synctest.Test(t, func(t *testing.T) {
		s := NewMemoryServer(t, "HTTP2", func(w http.ResponseWriter, r *http.Request) {
			if _, _ = io.Copy(io.Discard, r.Body); r.Method == "GET" {
				_, _ = w.Write(make([]byte, slowLinkBody))
			}
		})
		s.PerByte, s.Transport.HTTP2 = time.Second/bytesPerSecond, &config
		test(t, s)
	})
}

// configIn reads the HTTP/2 settings that a file of the toolbox shows.
func configIn(t *testing.T, path string) http.HTTP2Config {
	text, err := os.ReadFile("../../../" + path)
	if err != nil {
		t.Fatal(err)
	}
	setting := func(name string) int {
		found := regexp.MustCompile(`\b` + name + `: +(?:(\d+) (?:\* |<< ))?(time\.Second|time\.Minute|10)\b`).FindSubmatch(text)
		if found == nil {
			return 0
		}
		units := map[string]int{"time.Second": int(time.Second), "time.Minute": int(time.Minute), "10": 1 << 10}
		count, _ := strconv.Atoi(cmp.Or(string(found[1]), "1"))
		return count * units[string(found[2])]
	}
	return http.HTTP2Config{
		SendPingTimeout:  time.Duration(setting("SendPingTimeout")),
		PingTimeout:      time.Duration(setting("PingTimeout")),
		MaxReadFrameSize: cmp.Or(setting("MaxReadFrameSize"), largeFrames),
	}
}

// eachExample runs test with the HTTP/2 settings of each client that the toolbox shows.
func eachExample(t *testing.T, test func(*testing.T, http.HTTP2Config)) {
	skipHTTP2OnGo125(t, "HTTP2")
	for _, path := range []string{"README.md", "retry_ctx/retry_http.go"} {
		t.Run(path, func(t *testing.T) { test(t, configIn(t, path)) })
	}
}

func TestThePingsOfTheExamplesDoNotEndABodyOnASlowLink(t *testing.T) {
	eachExample(t, func(t *testing.T, config http.HTTP2Config) {
		for _, bytesPerSecond := range []time.Duration{20_000, 40_000} {
			onASlowLink(t, bytesPerSecond, config, func(t *testing.T, s *Server) {
				client := clientOf(s, snippets.Retrier{})
				if got := Send(t.Context(), client, "GET", s.URL, nil); got.Err != nil || len(got.Page) != slowLinkBody {
					t.Errorf("%d bytes a second: a GET got %d bytes and %v", bytesPerSecond, len(got.Page), got.Err)
				}
				// By now the client knows that the server accepts large frames, and sends them.
				if got := Send(t.Context(), client, "POST", s.URL, bytes.NewReader(make([]byte, slowLinkBody))); got.Err != nil {
					t.Errorf("%d bytes a second: a POST got %v", bytesPerSecond, got.Err)
				}
			})
		}
	})
}

// uploadInSilence POSTs for the given time to a server that sends no frame meanwhile, as nginx does.
// The link's buffer takes the whole body at once, so a ping waits behind all that is left of it.
func uploadInSilence(t *testing.T, config http.HTTP2Config, takes time.Duration) (got Result) {
	const bytesPerSecond, window = 25_000, 3 << 20
	synctest.Test(t, func(t *testing.T) {
		s := NewMemoryServer(t, "HTTP2", func(_ http.ResponseWriter, r *http.Request) {
			time.Sleep(takes) // a read would make Go's server send a WINDOW_UPDATE
			_, _ = io.Copy(io.Discard, r.Body)
		}, func(s *httptest.Server) {
			s.Config.HTTP2 = &http.HTTP2Config{MaxReceiveBufferPerConnection: window, MaxReceiveBufferPerStream: window}
		})
		s.PerByte = time.Second / bytesPerSecond
		s.Transport.HTTP2 = &config
		body := make([]byte, bytesPerSecond*takes/time.Second)
		got = Send(t.Context(), clientOf(s, snippets.Retrier{}), "POST", s.URL, bytes.NewReader(body))
	})
	return got
}

func TestThePingsOfTheExamplesEndAnUploadOnlyIfOneWaitsOverAMinute(t *testing.T) {
	eachExample(t, func(t *testing.T, config http.HTTP2Config) {
		if got := uploadInSilence(t, config, 85*time.Second); got.Status != 200 {
			t.Errorf("a ping that waits 55 s: got %+v, want 200", got)
		}
		if got := uploadInSilence(t, config, 95*time.Second); !strings.Contains(fmt.Sprint(got.Err), "connection lost") {
			t.Errorf("a ping that waits 65 s: got %+v, so the comment in retry_http.go is out of date", got)
		}
	})
}

func TestTheExamplesLeaveADeadConnectionAfter90Seconds(t *testing.T) {
	eachExample(t, func(t *testing.T, config http.HTTP2Config) {
		onASlowLink(t, 1e9, config, func(t *testing.T, s *Server) {
			client := clientOf(s, snippets.Retrier{})
			Send(t.Context(), client, "HEAD", s.URL, nil)
			s.Silence()
			start := time.Now()
			got := Send(t.Context(), client, "HEAD", s.URL, nil)
			if took := time.Since(start).Round(time.Second); got.Status != 200 || took != 90*time.Second {
				t.Errorf("got %+v after %v", got, took)
			}
		})
	})
}

func TestDownloadFinishesOnASlowLinkWithTheFramesThatItsCommentGives(t *testing.T) {
	onASlowLink(t, 25_000, configIn(t, "retry_ctx/download.go"), func(t *testing.T, s *Server) {
		if body, err := snippets.Download(t.Context(), snippets.Retrier{}, s.Client(), s.URL, slowLinkBody); len(body) != slowLinkBody {
			t.Errorf("got %d bytes and %v", len(body), err)
		}
	})
}

// 750 KB arrive in those 30 s, and net/http holds them back. The whole text is
// pinned, because any word on how much arrived would be wrong here.
func TestDownloadDoesNotSayHowLittleArrivedOfALargeFrame(t *testing.T) {
	onASlowLink(t, 25_000, http.HTTP2Config{MaxReadFrameSize: largeFrames}, func(t *testing.T, s *Server) {
		_, err := snippets.Download(t.Context(), snippets.Retrier{MaxAttempts: 1}, s.Client(), s.URL, slowLinkBody)
		const want = "retries exhausted on attempt 1: stalled or too slow for 30s: i/o timeout"
		if fmt.Sprint(err) != want {
			t.Errorf("got %q, want %q", err, want)
		}
	})
}
