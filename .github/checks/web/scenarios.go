package web

import (
	"context"
	"crypto/tls"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"golang.org/x/oauth2"

	"retry-toolbox/checks/snippets"
)

// A Wrapper adds retries to a transport: 5 attempts, about 1 ms apart.
type Wrapper func(base http.RoundTripper) http.RoundTripper

// Ours is the Wrapper of retry_http.
func Ours(base http.RoundTripper) http.RoundTripper {
	return snippets.RetryTransport{Base: base, Retrier: snippets.Retrier{Delays: []time.Duration{time.Millisecond}, MaxAttempts: 5}}
}

// A Scenario is a case in which retry code goes wrong. Run says what happened.
type Scenario struct {
	Name, Want string
	Run        func(t *testing.T, protocol string, wrap Wrapper) string
}

// A script is a request, and what the server does with each attempt: it answers
// with a status, or does one of the things below. The last step repeats.
type script struct {
	method string
	header []string
	stream bool // the body has no GetBody
	steps  []int
	server func(*httptest.Server)
	client func(*testing.T, *Server) http.RoundTripper // changes the client's side, and returns its Base
}

const (
	reset     = iota // read the request, and reset the connection
	abort            // read the request, and drop the connection or HTTP/2 stream
	longPage         // 503 with a megabyte
	stuckPage        // 503 with a page that never ends
)

const payload = "pay 10"

var megabyte = strings.Repeat("x", 1<<20)

// run reports the caller's result and the number of attempts, and any body that was not whole.
func (sc script) run(t *testing.T, protocol string, wrap Wrapper) string {
	var requests, attempts atomic.Int32
	var damaged atomic.Bool
	var before []func(*httptest.Server)
	if sc.server != nil {
		before = append(before, sc.server)
	}
	s := NewServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
		if r.URL.Path == "/warm-up" {
			return
		}
		if body, _ := io.ReadAll(r.Body); r.Method != "GET" && string(body) != payload {
			damaged.Store(true)
		}
		switch step := sc.steps[min(int(requests.Add(1)), len(sc.steps))-1]; step {
		case reset:
			Reset(r)
		case abort:
			panic(http.ErrAbortHandler)
		case longPage:
			w.WriteHeader(http.StatusServiceUnavailable)
			_, _ = io.WriteString(w, megabyte)
		case stuckPage:
			w.WriteHeader(http.StatusServiceUnavailable)
			_ = http.NewResponseController(w).Flush()
			<-r.Context().Done()
		default:
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(step)
		}
	}, before...)
	var base http.RoundTripper = s.Transport
	if sc.client != nil {
		base = sc.client(t, s)
	}
	counted := Stub(func(req *http.Request) (*http.Response, error) { attempts.Add(1); return base.RoundTrip(req) })

	var body io.Reader
	if sc.stream {
		body = io.MultiReader(strings.NewReader(payload))
	} else if sc.method != "GET" {
		body = strings.NewReader(payload)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
	defer cancel()
	result := Send(ctx, &http.Client{Transport: wrap(counted)}, sc.method, s.URL, body, sc.header...)
	switch {
	case ctx.Err() != nil:
		return "hangs"
	case damaged.Load(), result.Err == nil && sc.steps[len(sc.steps)-1] == longPage && result.Page != megabyte:
		return "a damaged body"
	case sc.stream: // one attempt or several: either is right
		return "every body whole"
	}
	return fmt.Sprint(result, " after ", attempts.Load())
}

// with changes the transport, and uses it as Base.
func with(change func(*Server)) func(*testing.T, *Server) http.RoundTripper {
	return func(_ *testing.T, s *Server) http.RoundTripper { change(s); return s.Transport }
}

func refuseOnce(s *Server) {
	var dials atomic.Int32
	s.Refuse = func() bool { return dials.Add(1) == 1 }
}

// quickPings find a dead connection in about a second.
var quickPings = &http.HTTP2Config{SendPingTimeout: 200 * time.Millisecond, PingTimeout: time.Second}

// silentConn turns on pings, and leaves a dead connection in the pool, with a stuck upload on it.
func silentConn(t *testing.T, s *Server) http.RoundTripper {
	s.Transport.HTTP2 = quickPings
	Send(t.Context(), s.Client(), "GET", s.URL+"/warm-up", nil)
	s.Silence()
	neverEnds, w := io.Pipe()
	t.Cleanup(func() { _ = w.Close() })
	go Send(t.Context(), s.Client(), "PUT", s.URL+"/warm-up", neverEnds)
	_, _ = io.WriteString(w, "started")
	return s.Transport
}

func loopback(t *testing.T, status int) *httptest.Server {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(status) }))
	t.Cleanup(s.Close)
	return s
}

// rawServer answers each request with these bytes, and returns its address.
func rawServer(t *testing.T, answer string) string {
	s := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		conn, _, _ := http.NewResponseController(w).Hijack()
		_, _ = io.WriteString(conn, answer)
		_ = conn.Close()
	}))
	t.Cleanup(s.Close)
	return s.Listener.Addr().String()
}

func proxyThatAnswers(status string) func(*testing.T, *Server) http.RoundTripper {
	return func(t *testing.T, s *Server) http.RoundTripper {
		s.Transport.Proxy = http.ProxyURL(&url.URL{Scheme: "http", Host: rawServer(t, "HTTP/1.1 "+status+"\r\n\r\n")})
		return s.Transport
	}
}

func portThatIsNotHTTP(t *testing.T, s *Server) http.RoundTripper {
	address := &url.URL{Scheme: "http", Host: rawServer(t, "-ERR unknown command\r\n")}
	return Stub(func(req *http.Request) (*http.Response, error) {
		req = req.Clone(req.Context())
		req.URL = address
		return s.Transport.RoundTrip(req)
	})
}

func refusedToken(t *testing.T, s *Server) http.RoundTripper {
	config := oauth2.Config{Endpoint: oauth2.Endpoint{TokenURL: loopback(t, 401).URL}}
	return &oauth2.Transport{Base: s.Transport, Source: config.TokenSource(t.Context(), &oauth2.Token{RefreshToken: "old"})}
}

// asksToWait runs on synctest's clock. The server gives its answer for 2 minutes, and then a 200.
func asksToWait(status int, retryAfter string, timeout time.Duration) func(*testing.T, string, Wrapper) string {
	return func(t *testing.T, _ string, wrap Wrapper) (what string) {
		synctest.Test(t, func(t *testing.T) {
			start, attempts := time.Now(), 0
			client := &http.Client{Timeout: timeout, Transport: wrap(Stub(func(*http.Request) (*http.Response, error) {
				if attempts++; time.Since(start) < 2*time.Minute {
					return Answer(status, "Retry-After", retryAfter), nil
				}
				return Answer(200), nil
			}))}
			what = fmt.Sprint(Send(t.Context(), client, "GET", "http://host/", nil), " after ", attempts)
			if time.Since(start) > time.Hour {
				what = "sleeps for a day"
			}
		})
		return what
	}
}

var key = []string{"Idempotency-Key", "1"}

// Scenarios has the right result of each case: what the caller gets, after how many attempts.
var Scenarios = []Scenario{
	{"A GET gets a reset, a drop, 503 and 522", "200 after 5", script{method: "GET", steps: []int{reset, abort, 503, 522, 200}}.run},
	{"A GET gets 408", "200 after 2", script{method: "GET", steps: []int{408, 200}}.run},
	{"A GET gets 302, and then 404", "404 after 2", script{method: "GET", steps: []int{302, 404}}.run},
	{"A POST gets 502", "502 after 1", script{method: "POST", steps: []int{502}}.run},
	{"A POST with an empty key gets 502", "502 after 1", script{method: "POST", header: []string{"Idempotency-Key", ""}, steps: []int{502}}.run},
	{"A POST loses its reply", "error after 1", script{method: "POST", steps: []int{reset, 200}}.run},
	{"A POST finds the port closed, and then gets 429", "200 after 3", script{method: "POST", steps: []int{429, 200}, client: with(refuseOnce)}.run},
	{"A POST with a key loses its reply, and its repeat gets 409", "201 after 3", script{method: "POST", header: key, steps: []int{abort, 409, 201}}.run},
	{"A POST with a key gets 409 at once", "409 after 1", script{method: "POST", header: key, steps: []int{409, 201}}.run},
	{"A POST with a key gets 429, and then 409", "409 after 2", script{method: "POST", header: key, steps: []int{429, 409, 201}}.run},
	{"A conditional PUT loses its reply", "error after 1", script{method: "PUT", header: []string{"If-None-Match", "*"}, steps: []int{abort, 412}}.run},
	{"A PUT of a stream gets 503", "every body whole", script{method: "PUT", stream: true, steps: []int{503, 200}}.run},
	{"Every attempt gets 503 with a long page, under `MaxConnsPerHost: 1`", "503 after 5", script{method: "GET", steps: []int{longPage},
		client: with(func(s *Server) { s.Transport.MaxConnsPerHost = 1 })}.run},
	{"A 503's page never ends", "200 after 2", script{method: "GET", steps: []int{stuckPage, 200}}.run},
	{"A shared HTTP/2 connection goes silent, with pings on", "200", func(t *testing.T, _ string, wrap Wrapper) string {
		return strings.Fields(script{method: "GET", steps: []int{200}, client: silentConn}.run(t, "HTTP2", wrap))[0]
	}},

	{"The certificate does not verify", "error after 1", script{method: "GET",
		client: with(func(s *Server) { s.Transport.TLSClientConfig.RootCAs = nil })}.run},
	{"No TLS version is in common", "error after 1", script{method: "GET",
		server: func(s *httptest.Server) { s.TLS = &tls.Config{MinVersion: tls.VersionTLS13} },
		client: with(func(s *Server) { s.Transport.TLSClientConfig.MaxVersion = tls.VersionTLS12 })}.run},
	{"A client certificate is missing", "error after 1", script{method: "GET", server: func(s *httptest.Server) {
		s.TLS = &tls.Config{MinVersion: tls.VersionTLS12, MaxVersion: tls.VersionTLS12, ClientAuth: tls.RequireAnyClientCert}
	}}.run},
	{"A header holds a newline", "error after 1", script{method: "GET", header: []string{"Token", "a\nb"}}.run},
	{"A proxy answers CONNECT with 407", "error after 1", script{method: "GET", client: proxyThatAnswers("407 Proxy Authentication Required")}.run},
	{"A proxy answers CONNECT with `500 Unable to connect`", "error after 5", script{method: "GET", client: proxyThatAnswers("500 Unable to connect")}.run},
	{"The port answers with something that is not HTTP", "error after 1", script{method: "GET", client: portThatIsNotHTTP}.run},
	{"An OAuth token is refused", "error after 1", script{method: "GET", client: refusedToken}.run},

	{"429 with `Retry-After: 120`", "200 after 2", asksToWait(429, "120", 0)},
	{"429 with `Retry-After: 120.500`", "200 after 2", asksToWait(429, "120.500", 0)},
	{"429 with `Retry-After: 120,300`", "200 after 2", asksToWait(429, "120,300", 0)},
	{"503 with a Retry-After date", "200 after 2", asksToWait(503, "Sat, 01 Jan 2000 00:02:00 GMT", 0)},
	{"403 with `Retry-After: 120`", "200 after 2", asksToWait(403, "120", 0)},
	{"503 with a Retry-After of a day", "503 after 1", asksToWait(503, "86400", 0)},
	{"503s until `Client.Timeout`", "503 after 2", asksToWait(503, "10", 15*time.Second)},
}
