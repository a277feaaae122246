package web

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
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
	number := func(pattern string, otherwise int) int {
		if found := regexp.MustCompile(pattern).FindSubmatch(text); found != nil {
			otherwise, _ = strconv.Atoi(string(found[1]))
		}
		return otherwise
	}
	return http.HTTP2Config{
		SendPingTimeout:  time.Duration(number(`SendPingTimeout: +(\d+) \* time.Second`, 0)) * time.Second,
		MaxReadFrameSize: number(`MaxReadFrameSize: +(\d+) << 10`, largeFrames>>10) << 10,
	}
}

func TestThePingsOfTheExamplesDoNotEndABodyOnASlowLink(t *testing.T) {
	for _, path := range []string{"README.md", "retry_ctx/retry_http.go"} {
		for _, bytesPerSecond := range []time.Duration{20_000, 40_000} {
			onASlowLink(t, bytesPerSecond, configIn(t, path), func(t *testing.T, s *Server) {
				client := clientOf(s, snippets.Retrier{})
				if got := Send(t.Context(), client, "GET", s.URL, nil); got.Err != nil || len(got.Page) != slowLinkBody {
					t.Errorf("%s, %d bytes a second: a GET got %d bytes and %v", path, bytesPerSecond, len(got.Page), got.Err)
				}
				// By now the client knows that the server accepts large frames, and sends them.
				if got := Send(t.Context(), client, "POST", s.URL, bytes.NewReader(make([]byte, slowLinkBody))); got.Err != nil {
					t.Errorf("%s, %d bytes a second: a POST got %v", path, bytesPerSecond, got.Err)
				}
			})
		}
	}
}

func TestDownloadFinishesOnASlowLinkWithTheFramesThatItsCommentGives(t *testing.T) {
	onASlowLink(t, 25_000, configIn(t, "retry_ctx/download.go"), func(t *testing.T, s *Server) {
		if body, err := snippets.Download(t.Context(), snippets.Retrier{}, s.Client(), s.URL, slowLinkBody); len(body) != slowLinkBody {
			t.Errorf("got %d bytes and %v", len(body), err)
		}
	})
}

// 750 KB arrive in those 30 s, and net/http holds them back.
func TestDownloadDoesNotSayHowLittleArrivedOfALargeFrame(t *testing.T) {
	onASlowLink(t, 25_000, http.HTTP2Config{MaxReadFrameSize: largeFrames}, func(t *testing.T, s *Server) {
		_, err := snippets.Download(t.Context(), snippets.Retrier{MaxAttempts: 1}, s.Client(), s.URL, slowLinkBody)
		if text := fmt.Sprint(err); !strings.Contains(text, "too slow") || strings.Contains(text, "KiB") {
			t.Errorf("got %v", err)
		}
	})
}
