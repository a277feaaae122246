package storm

import (
	"math/rand/v2"
	"net/http"
	"sync"
	"time"

	"retry-toolbox/checks/web"
)

// A server works through its requests in order. A proxy in front of it answers 504
// when that takes too long, and the server still does the work.
type server struct {
	Scenario
	start time.Time

	mu        sync.Mutex
	random    *rand.Rand
	busyUntil time.Duration
	requests  int
}

// accept returns the answer to a request that arrives now, and how long it takes.
func (s *server) accept() (status int, takes time.Duration) {
	const work = time.Second / Capacity
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests++
	now := time.Since(s.start)
	s.busyUntil = max(s.busyUntil, now)
	switch {
	case isTrouble(now, s.Down):
		return http.StatusServiceUnavailable, time.Millisecond
	case s.Queue > 0 && s.busyUntil-now > s.Queue:
		s.busyUntil += time.Duration(s.ShedCost * float64(work))
		return http.StatusServiceUnavailable, time.Millisecond
	}
	s.busyUntil += work
	takes = s.busyUntil - now
	switch {
	case takes > proxyTimeout:
		return http.StatusGatewayTimeout, proxyTimeout + s.Latency
	case s.random.Float64() < s.Flaky:
		return http.StatusServiceUnavailable, takes + s.Latency
	}
	return http.StatusOK, takes + s.Latency
}

func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	status, takes := s.accept()
	select {
	case <-time.After(takes):
		return web.Answer(status), nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}
