package web

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// Callers is how many goroutines share the client in each Load.
const Callers = 300

// A Caller makes a client from base. The function that it returns GETs a URL,
// and reports success. If timeout is not 0, it is the limit for one attempt.
type Caller func(base *http.Transport, timeout time.Duration) func(ctx context.Context, url string) bool

// Get is a Caller's function for a transport.
func Get(transport http.RoundTripper) func(context.Context, string) bool {
	client := &http.Client{Transport: transport}
	return func(ctx context.Context, url string) bool {
		got := Send(ctx, client, "GET", url, nil)
		return got.Status == 200 && got.Err == nil
	}
}

// NoRetry is the Caller that the others are compared with. It waits for as long as the server takes.
func NoRetry(base *http.Transport, _ time.Duration) func(context.Context, string) bool {
	return Get(base)
}

// A Load is a server in some state of health. Each of the Callers makes one call to it, all at once.
type Load struct {
	Name    string
	timeout time.Duration
	handler func() http.HandlerFunc
}

// The loads.
var (
	Healthy    = Load{Name: "healthy", handler: answersAfter(0)}
	Slow       = Load{Name: "slow", handler: answersAfter(500 * time.Millisecond)}
	Stalled    = Load{Name: "stalled", handler: stallsFor(1500 * time.Millisecond), timeout: time.Second}
	Overloaded = Load{Name: "overloaded", handler: servesAtOnce(30, 20*time.Millisecond)}
)

func answersAfter(takes time.Duration) func() http.HandlerFunc {
	return func() http.HandlerFunc {
		return func(w http.ResponseWriter, _ *http.Request) { time.Sleep(takes); _, _ = io.WriteString(w, "ok") }
	}
}

// stallsFor answers nothing until some time after the first request. Its connections stay healthy.
func stallsFor(stall time.Duration) func() http.HandlerFunc {
	return func() http.HandlerFunc {
		end := sync.OnceValue(func() time.Time { return time.Now().Add(stall) })
		return func(w http.ResponseWriter, r *http.Request) { answersAfter(time.Until(end()))()(w, r) }
	}
}

// servesAtOnce has a fixed number of workers. A request that finds none free gets a 503 with a short body.
func servesAtOnce(workers int, takes time.Duration) func() http.HandlerFunc {
	return func() http.HandlerFunc {
		busy := make(chan bool, workers)
		return func(w http.ResponseWriter, r *http.Request) {
			select {
			case busy <- true:
				answersAfter(takes)()(w, r)
				<-busy
			default:
				http.Error(w, megabyte[:500], http.StatusServiceUnavailable)
			}
		}
	}
}

// An Outcome is what the callers got from a Load, and what it cost the server.
type Outcome struct {
	Succeeded, Requests int
	Conns               int // with those that were open at the start
}

// Run starts with a warm pool: a connection for each caller under HTTP/1.1, and one for all under HTTP/2.
func (l Load) Run(t *testing.T, newServer Starter, protocol string, caller Caller) Outcome {
	var requests, succeeded atomic.Int32
	var arrived sync.WaitGroup
	arrived.Add(Callers)
	handler, mux := l.handler(), http.NewServeMux()
	mux.HandleFunc("/first", func(http.ResponseWriter, *http.Request) {})
	mux.HandleFunc("/together", func(http.ResponseWriter, *http.Request) { arrived.Done(); arrived.Wait() })
	mux.HandleFunc("/load", func(w http.ResponseWriter, r *http.Request) { requests.Add(1); handler(w, r) })
	s := newServer(t, protocol, mux.ServeHTTP, func(s *httptest.Server) {
		s.Config.HTTP2 = &http.HTTP2Config{MaxConcurrentStreams: 3 * Callers}
	})
	s.Transport.MaxIdleConnsPerHost = Callers

	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
	defer cancel()
	all := func(call func()) {
		var callers sync.WaitGroup
		for range Callers {
			callers.Go(call)
		}
		callers.Wait()
	}
	Get(s.Transport)(ctx, s.URL+"/first")
	all(func() { Get(s.Transport)(ctx, s.URL+"/together") })

	get := caller(s.Transport, l.timeout)
	all(func() {
		if get(ctx, s.URL+"/load") {
			succeeded.Add(1)
		}
	})
	return Outcome{Succeeded: int(succeeded.Load()), Requests: int(requests.Load()), Conns: s.Dialed()}
}
