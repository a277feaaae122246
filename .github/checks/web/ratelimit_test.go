package web

import (
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/snippets"
)

// arrive starts calls at random times, and waits for them.
func arrive(calls, perSecond int, call func(id string)) {
	random := rand.New(rand.NewPCG(1, 1)) //nolint:gosec // Seeded, to be repeatable.
	var all sync.WaitGroup
	for id := range calls {
		all.Go(func() { call(strconv.Itoa(id)) })
		time.Sleep(time.Duration(random.ExpFloat64() * float64(time.Second) / float64(perSecond)))
	}
	all.Wait()
}

func TestUnderSteady429sEachCallerGetsItsOwnDespiteTheGate(t *testing.T) {
	eachProtocolInMemory(t, func(t *testing.T, protocol string) {
		synctest.Test(t, func(t *testing.T) {
			s := NewMemoryServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
				w.Header().Set("Retry-After", "1")
				w.Header().Set("Request-Id", r.URL.RawQuery)
				http.Error(w, r.URL.RawQuery, http.StatusTooManyRequests)
			})
			var endedOnASkip atomic.Int32
			client := clientOf(s, snippets.Retrier{Gate: new(snippets.RetryGate), OnError: func(_ int, err error, wait time.Duration) {
				if wait == 0 && errors.Is(err, snippets.ErrRetrySkipped) {
					endedOnASkip.Add(1)
				}
			}})
			client.Timeout = 30 * time.Second
			const calls = 200
			arrive(calls, 50, func(id string) {
				resp, err := client.Get(s.URL + "?" + id)
				if err != nil {
					t.Errorf("caller %s got %v", id, err)
					return
				}
				defer resp.Body.Close() //nolint:errcheck // It was only read.
				body, err := io.ReadAll(resp.Body)
				if got := fmt.Sprintf("%d %s %s", resp.StatusCode, resp.Header.Get("Request-Id"), body); got != "429 "+id+" "+id+"\n" || err != nil {
					t.Errorf("caller %s got %q and %v", id, got, err)
				}
			})
			t.Logf("%d of %d calls ended on a skip", endedOnASkip.Load(), calls)
			if endedOnASkip.Load() < calls/2 {
				t.Errorf("only %d calls ended on a skip, so little was proved", endedOnASkip.Load())
			}
		})
	})
}

// limitedTo is a token bucket. It accepts a number of requests a second, and works on each for a second.
// It refuses the others in 5 ms. A request that it accepts is applied, even if its caller leaves.
func limitedTo(perSecond float64, applied *sync.Map) Stub {
	var mu sync.Mutex
	tokens, filledAt := 0.0, time.Now()
	return func(req *http.Request) (*http.Response, error) {
		mu.Lock()
		tokens, filledAt = min(tokens+perSecond*time.Since(filledAt).Seconds(), perSecond), time.Now()
		isAccepted := tokens >= 1
		if isAccepted {
			tokens--
		}
		mu.Unlock()
		status, takes := http.StatusTooManyRequests, 5*time.Millisecond
		if isAccepted {
			status, takes = http.StatusCreated, time.Second
			applied.Store(req.URL.RawQuery, true)
		}
		select {
		case <-time.After(takes):
			return Answer(status), nil
		case <-req.Context().Done():
			return nil, req.Context().Err()
		}
	}
}

func TestARateLimitedPostIsNeverAppliedWhileItsCallerGetsAnError(t *testing.T) {
	for name, gate := range map[string]*snippets.RetryGate{"no gate": nil, "a gate": {}} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var applied sync.Map
				var wrong atomic.Int32
				transport := snippets.RetryTransport{Base: limitedTo(20, &applied), Retrier: snippets.Retrier{Gate: gate}}
				client := &http.Client{Transport: transport, Timeout: 10 * time.Second}
				const calls = 3600
				arrive(calls, 30, func(id string) {
					got, want := Send(t.Context(), client, "POST", "http://host/?"+id, strings.NewReader("pay")), "429"
					if _, ok := applied.Load(id); ok {
						want = "201"
					}
					if got.String() != want {
						wrong.Add(1)
					}
				})
				if wrong.Load() > 0 {
					t.Errorf("%d of %d callers got no 201 for a POST that was applied, or no 429 for one that was not", wrong.Load(), calls)
				}
			})
		})
	}
}
