package web

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"retry-toolbox/checks/snippets"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func eachProtocol(t *testing.T, test func(t *testing.T, protocol string)) {
	for _, protocol := range Protocols {
		t.Run(protocol, func(t *testing.T) { test(t, protocol) })
	}
}

func skipHTTP2OnGo125(t *testing.T, protocol string) {
	if protocol == "HTTP2" && strings.HasPrefix(runtime.Version(), "go1.25") {
		t.Skip("Go 1.25's HTTP/2 server keeps channels in a global pool, which synctest does not allow")
	}
}

func eachProtocolInMemory(t *testing.T, test func(t *testing.T, protocol string)) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		skipHTTP2OnGo125(t, protocol)
		test(t, protocol)
	})
}

// patient allows any number of attempts, since on a slow machine a good one may time out too.
var patient = snippets.Retrier{Delays: []time.Duration{time.Millisecond}, MaxAttempts: 100, AttemptTimeout: 200 * time.Millisecond}

func clientOf(s *Server, r snippets.Retrier) *http.Client {
	return &http.Client{Transport: snippets.RetryTransport{Retrier: r, Base: s.Transport}}
}

func TestScenarios(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		for _, scenario := range Scenarios {
			t.Run(scenario.Name, func(t *testing.T) {
				if got := scenario.Run(t, protocol, Ours); got != scenario.Want {
					t.Errorf("got %q, want %q", got, scenario.Want)
				}
			})
		}
	})
}

func TestTheZeroValueUsesTheDefaultTransport(t *testing.T) {
	client := &http.Client{Transport: snippets.RetryTransport{}}
	defer client.CloseIdleConnections()
	url := loopback(t, 204).URL
	if got := Send(t.Context(), client, "GET", url, nil); got.Status != 204 {
		t.Errorf("got %+v", got)
	}
	// Client makes this error only from one that RoundTrip has not wrapped.
	if got := Send(t.Context(), client, "GET", strings.Replace(url, "http", "https", 1), nil); !errors.Is(got.Err, http.ErrSchemeMismatch) {
		t.Errorf("got %+v, want ErrSchemeMismatch", got)
	}
}

func TestAttemptTimeoutDoesNotEndASlowBody(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := NewServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			_ = http.NewResponseController(w).Flush()
			time.Sleep(3 * patient.AttemptTimeout)
			_, _ = io.WriteString(w, r.Proto[:6])
		})
		if got := Send(t.Context(), clientOf(s, patient), "GET", s.URL, nil); got.Page != strings.Replace(protocol, "P", "P/", 1) {
			t.Errorf("got %+v", got)
		}
	})
}

// On synctest's clock, the pings cannot close the connection before the first POST is on it.
func TestPingsEndAPostOnASilentConnectionAndTheNextOneSucceeds(t *testing.T) {
	skipHTTP2OnGo125(t, "HTTP2")
	synctest.Test(t, func(t *testing.T) {
		var posts atomic.Int32
		s := NewMemoryServer(t, "HTTP2", func(_ http.ResponseWriter, r *http.Request) {
			if r.Method == "POST" {
				posts.Add(1)
			}
		})
		client := &http.Client{Transport: Ours(silentConn(t, s))}
		if lost := Send(t.Context(), client, "POST", s.URL, nil); lost.Err == nil {
			t.Fatalf("the first POST got %v, so it was sent twice", lost)
		}
		if next := Send(t.Context(), client, "POST", s.URL, nil); next.Status != 200 {
			t.Fatalf("the next POST got the status %d and %v, want 200", next.Status, next.Err)
		}
		if posts.Load() != 1 {
			t.Errorf("the server got %d POSTs, want only the second", posts.Load())
		}
		if s.Dialed() != 2 {
			t.Errorf("it took %d connections, want 2", s.Dialed())
		}
	})
}

func TestRetriesAfterShortErrorBodiesUseOneConnection(t *testing.T) {
	for name, caller := range ourCallers {
		synctest.Test(t, func(t *testing.T) {
			var requests atomic.Int32
			s := NewMemoryServer(t, "HTTP1", func(w http.ResponseWriter, _ *http.Request) {
				if requests.Add(1) <= 4 {
					http.Error(w, "slow down", http.StatusTooManyRequests)
				}
			})
			if !caller(s.Transport, 0)(t.Context(), s.URL) || s.Dialed() != 1 {
				t.Errorf("%s: %d requests took %d connections", name, requests.Load(), s.Dialed())
			}
		})
	}
}

func TestTheCallersOwnCheckOfACertificateGetsOneAttempt(t *testing.T) {
	pin := with(func(s *Server) {
		s.Transport.TLSClientConfig.VerifyConnection = func(tls.ConnectionState) error { return errors.New("not the pinned key") }
	})
	if got := (script{method: "GET", client: pin}).run(t, "HTTP2", Ours); got != "error after 1" {
		t.Errorf("got %q", got)
	}
}

// An HTTP/2 reset has no exported type, and after a 100 or a 103 the trace says that a response began.
func TestADropAfterAnInterimResponseIsRetriedOnlyOverHTTP1(t *testing.T) {
	eachProtocolInMemory(t, func(t *testing.T, protocol string) {
		for _, status := range []int{http.StatusContinue, http.StatusEarlyHints} {
			synctest.Test(t, func(t *testing.T) {
				var requests atomic.Int32
				s := NewMemoryServer(t, protocol, func(w http.ResponseWriter, _ *http.Request) {
					w.WriteHeader(status)
					if requests.Add(1) == 1 {
						time.Sleep(time.Second) // so that the client has read the status
						panic(http.ErrAbortHandler)
					}
				})
				if succeeded := Get(Ours(s.Transport))(t.Context(), s.URL); succeeded != (protocol == "HTTP1") {
					t.Errorf("after a %d: success is %v, with %d requests", status, succeeded, requests.Load())
				}
			})
		}
	})
}

func TestNetHTTPsLimitEndsEarlyHintsThatNeverEnd(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		for name, caller := range ourCallers {
			var requests atomic.Int32
			s := NewServer(t, protocol, func(w http.ResponseWriter, _ *http.Request) {
				requests.Add(1)
				w.Header().Set("Link", megabyte[:1000])
				for range 100 { // far past the limit, and then a 200
					w.WriteHeader(http.StatusEarlyHints)
				}
			})
			s.Transport.MaxResponseHeaderBytes = 10_000
			if caller(s.Transport, 0)(t.Context(), s.URL) || requests.Load() != 1 {
				t.Errorf("%s: want one request, which fails; there were %d", name, requests.Load())
			}
		}
	})
}

// net/http gives only the proxy's words, so nothing but the trace says that a POST was not sent.
func TestAProxysOwnWordsDoNotMatter(t *testing.T) {
	for _, c := range []struct{ method, status, want string }{
		{"GET", "502 Bad gateway", "error after 5"},
		{"GET", "503", "error after 5"},
		{"GET", "403 Forbidden", "error after 1"},
		{"POST", "502 Bad gateway", "error after 1"},
	} {
		if got := (script{method: c.method, client: proxyThatAnswers(c.status)}).run(t, "HTTP1", Ours); got != c.want {
			t.Errorf("%+v: got %q", c, got)
		}
	}
}

// With its own TLSNextProto, net/http calls GetConn and leaves GotConn to that protocol.
func TestAPostIsSentOnceIfTheTraceMissesItsConnection(t *testing.T) {
	own := with(func(s *Server) {
		s.Transport.TLSNextProto = map[string]func(string, *tls.Conn) http.RoundTripper{
			"http/1.1": func(_ string, conn *tls.Conn) http.RoundTripper {
				return Stub(func(req *http.Request) (*http.Response, error) {
					defer conn.Close() //nolint:errcheck // The server has dropped it.
					if err := req.Write(conn); err != nil {
						return nil, err
					}
					return http.ReadResponse(bufio.NewReader(conn), req)
				})
			},
		}
		s.Transport.TLSClientConfig.NextProtos = []string{"http/1.1"}
	})
	for _, lost := range []int{reset, abort} {
		if got := (script{method: "POST", steps: []int{lost}, client: own}).run(t, "HTTP1", Ours); got != "error after 1" {
			t.Errorf("got %q", got)
		}
	}
}

func TestAPostIsSentAgainAfterAHandshakeThatIsCutShort(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		var hellos atomic.Int32
		dropFirst := func(s *httptest.Server) {
			s.TLS = &tls.Config{GetConfigForClient: func(hello *tls.ClientHelloInfo) (*tls.Config, error) {
				if hellos.Add(1) == 1 {
					_ = hello.Conn.Close()
				}
				return nil, nil
			}}
		}
		if got := (script{method: "POST", steps: []int{201}, server: dropFirst}).run(t, protocol, Ours); got != "201 after 2" {
			t.Errorf("got %q", got)
		}
	})
}

// A parent context keeps each child that has not ended.
func TestABodyThatIsReadAndNeverClosedKeepsNothing(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		s := NewServer(t, protocol, func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "ok") })
		var attempt context.Context
		client := &http.Client{Transport: Ours(Stub(func(req *http.Request) (*http.Response, error) {
			attempt = req.Context()
			return s.Transport.RoundTrip(req)
		}))}
		for range 100 {
			resp, err := client.Get(s.URL) //nolint:bodyclose // That is what is tested.
			if err != nil {
				t.Fatal(err)
			}
			if body, err := io.ReadAll(resp.Body); string(body) != "ok" || err != nil || attempt.Err() == nil {
				t.Fatalf("got %q and %v, and the attempt's context has %v", body, err, attempt.Err())
			}
		}
		if s.Dialed() != 1 {
			t.Errorf("it took %d connections, want 1", s.Dialed())
		}
	})
}

// The dials are real, but the clock is synctest's, so a busy machine cannot use up the margin.
func TestAClosedPortIsStillARefusalUnderClientTimeout(t *testing.T) {
	closed := closedSocket(t)
	for range 200 {
		synctest.Test(t, func(t *testing.T) {
			base := &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return net.Dial("unix", closed) }}
			client := &http.Client{Transport: snippets.RetryTransport{Base: base}, Timeout: time.Second}
			if err := Send(t.Context(), client, "GET", "http://host/", nil).Err; !errors.Is(err, syscall.ECONNREFUSED) || !errors.Is(err, snippets.ErrRetriesExhausted) {
				t.Fatalf("got %v", err)
			}
		})
	}
}

func TestTheDeprecatedCancelEndsAnAttemptWithOrWithoutADeadline(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		for _, timeout := range []time.Duration{0, time.Hour} {
			cancel := make(chan struct{})
			// The handler waits for the end of the test. If it returned when the client leaves,
			// its empty 200 could still arrive, and net/http would return that.
			s := NewServer(t, protocol, func(http.ResponseWriter, *http.Request) { close(cancel); <-t.Context().Done() })
			req, _ := http.NewRequestWithContext(t.Context(), "GET", s.URL, nil)
			req.Cancel = cancel //nolint:staticcheck // Old callers still set it.
			var waits []time.Duration
			client := clientOf(s, snippets.Retrier{OnError: func(_ int, _ error, wait time.Duration) { waits = append(waits, wait) }})
			client.Timeout = timeout
			if _, err := client.Do(req); err == nil || os.IsTimeout(err) || !slices.Equal(waits, []time.Duration{0}) { //nolint:bodyclose // There is none.
				t.Errorf("got %v after waits of %v", err, waits)
			}
		}
	})
}

func TestEachAttemptSendsTheTrailerThatItsBodyFillsIn(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		trailers := make(chan string, 5)
		s := NewServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			_, _ = io.ReadAll(r.Body)
			trailers <- r.Trailer.Get("Sum")
			w.WriteHeader(503)
		})
		req, _ := http.NewRequestWithContext(t.Context(), "PUT", s.URL, nil)
		bodies := 0
		req.Trailer = http.Header{"Sum": nil}
		req.GetBody = func() (io.ReadCloser, error) {
			bodies++
			return io.NopCloser(io.MultiReader(strings.NewReader(payload), atEOF(func() { req.Trailer.Set("Sum", fmt.Sprint(bodies)) }))), nil
		}
		req.Body, _ = req.GetBody()
		if resp, err := Ours(s.Transport).RoundTrip(req); err != nil || resp.Body.Close() != nil {
			t.Fatal(err)
		}
		if got := <-trailers + <-trailers + <-trailers; got != "123" {
			t.Errorf("got the trailers %q", got)
		}
	})
}

// An atEOF is an empty reader that calls a function.
type atEOF func()

func (f atEOF) Read([]byte) (int, error) { f(); return 0, io.EOF }

func TestAnUpgradedConnectionCanBeWrittenTo(t *testing.T) {
	s := NewServer(t, "HTTP1", func(w http.ResponseWriter, _ *http.Request) {
		conn, rw, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: echo\r\n\r\n")
		_, _ = io.Copy(conn, rw)
		_ = conn.Close()
	})
	req, _ := http.NewRequestWithContext(t.Context(), "GET", s.URL, nil)
	req.Header = headerOf([]string{"Connection", "Upgrade", "Upgrade", "echo"})
	resp, err := clientOf(s, patient).Do(req)
	if err != nil {
		t.Fatal(err)
	}
	defer resp.Body.Close() //nolint:errcheck // The echo is all that matters.
	time.Sleep(2 * patient.AttemptTimeout)
	_, _ = io.WriteString(resp.Body.(io.Writer), "hello\n")
	if echo, err := bufio.NewReader(resp.Body).ReadString('\n'); echo != "hello\n" {
		t.Errorf("got %q, %v", echo, err)
	}
}

// On a reused HTTP/1.1 connection, net/http itself repeats a request that has a key.
// So the 409 can come in what RetryTransport sees as the first attempt.
func TestA409ToNetHTTPsOwnRepeatIsRetried(t *testing.T) {
	warm := func(t *testing.T, s *Server) http.RoundTripper {
		Send(t.Context(), s.Client(), "GET", s.URL+"/warm-up", nil)
		return s.Transport
	}
	if got := (script{method: "POST", header: key, steps: []int{abort, 409, 201}, client: warm}).run(t, "HTTP1", Ours); got != "201 after 2" {
		t.Errorf("got %q", got)
	}
}

func TestAFileIsSentAgainWithTheGetBodyThatTheCommentShows(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		path := filepath.Join(t.TempDir(), "upload")
		if err := os.WriteFile(path, []byte(megabyte), 0o600); err != nil {
			t.Fatal(err)
		}
		var requests atomic.Int32
		s := NewServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
			if requests.Add(1) == 1 { // before it has read the body
				w.WriteHeader(503)
			} else if body, _ := io.ReadAll(r.Body); string(body) != megabyte {
				w.WriteHeader(400)
			}
		})
		file, _ := os.Open(path)
		req, _ := http.NewRequestWithContext(t.Context(), "PUT", s.URL, file)
		req.GetBody = func() (io.ReadCloser, error) { return os.Open(path) }
		resp, err := Ours(s.Transport).RoundTrip(req)
		if err != nil || resp.Body.Close() != nil || resp.StatusCode != 200 {
			t.Errorf("got %v, %v", resp, err)
		}
	})
}

// For a transport that it does not know, Client ends a request in two ways at
// once: by its context and by Request.Cancel. Either may be noticed first.
func TestClientTimeoutDuringAnAttemptNamesThe503(t *testing.T) {
	for range 100 {
		synctest.Test(t, func(t *testing.T) {
			attempts := 0
			client := &http.Client{Timeout: time.Minute, Transport: Ours(Stub(func(req *http.Request) (*http.Response, error) {
				if attempts++; attempts == 1 {
					return Answer(503), nil
				}
				select {
				case <-req.Cancel: //nolint:staticcheck // net/http still obeys it.
					return nil, errors.New("net/http: request canceled")
				case <-req.Context().Done():
					return nil, context.Cause(req.Context())
				}
			}))}
			if err := Send(t.Context(), client, "GET", "http://host/", nil).Err; !os.IsTimeout(err) || !strings.Contains(err.Error(), "503") {
				t.Fatalf("got %v, want a timeout that names the 503", err)
			}
		})
	}
}
