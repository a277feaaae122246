package storm

import (
	"math"
	"math/rand/v2"
	"net/http"
	"slices"
	"strconv"
	"sync"
	"time"

	"retry-toolbox/checks/web"
)

// A server gives each request, in order, to the worker that is free first.
type server struct {
	Scenario
	troubleAt time.Time

	mu     sync.Mutex
	calls  []call
	freeAt []time.Duration // for each worker
}

func newServer(sc Scenario, calls []call) *server {
	freeAt := slices.Repeat([]time.Duration{sc.Backlog - sc.Usual.Lasts}, sc.Workers)
	return &server{Scenario: sc, troubleAt: time.Now().Add(sc.Usual.Lasts), calls: calls, freeAt: freeAt}
}

func (s *server) now() time.Duration { return time.Since(s.troubleAt) }

// logNormal returns a time with this mean.
func logNormal(random *rand.Rand, mean time.Duration) time.Duration {
	const sigma = 0.5
	return time.Duration(float64(mean) * math.Exp(sigma*random.NormFloat64()-sigma*sigma/2))
}

// accept returns the answer to a request that arrives now, and how long it takes.
func (s *server) accept(c *call) (status int, takes time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.isOther {
		return http.StatusOK, s.Others.Takes
	}
	c.requests++
	now, random := s.now(), rand.New(&c.luck) //nolint:gosec // Seeded, to be repeatable.
	phase := s.at(now)
	if random.Float64() < phase.Refuses || c.isDoomed {
		return http.StatusServiceUnavailable, time.Millisecond
	}
	status, takes = http.StatusOK, phase.Takes
	if c.isNeighbour {
		takes = s.Neighbours.Takes
	}
	if s.Uneven {
		takes = logNormal(random, takes)
	}
	switch {
	case random.Float64() < phase.Fails, c.isBroken:
		status = http.StatusServiceUnavailable
	case random.Float64() < phase.Hangs:
		return http.StatusGatewayTimeout, s.Timeout
	case random.Float64() < s.NotFound:
		status = http.StatusNotFound
	}
	if s.Workers == 0 {
		return status, takes
	}

	freeAt := &s.freeAt[slices.Index(s.freeAt, slices.Min(s.freeAt))]
	waits := max(*freeAt-now, 0)
	if s.Queue > 0 && waits > s.Queue {
		*freeAt += takes / 5
		return http.StatusServiceUnavailable, time.Millisecond
	}
	*freeAt = now + waits + takes
	if waits+takes > s.Timeout {
		return http.StatusGatewayTimeout, s.Timeout
	}
	return status, waits + takes
}

// RoundTrip takes the call's number from the URL's query.
func (s *server) RoundTrip(req *http.Request) (*http.Response, error) {
	i, err := strconv.Atoi(req.URL.RawQuery)
	if err != nil {
		return nil, err
	}
	status, takes := s.accept(&s.calls[i])
	select {
	case <-time.After(takes):
		s.calls[i].notFound = status == http.StatusNotFound
		return web.Answer(status), nil
	case <-req.Context().Done():
		return nil, req.Context().Err()
	}
}
