// Package storm is a model of a server of limited capacity, with calls that keep
// arriving whatever the answers. It runs real clients on synctest's clock.
package storm

import (
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// Capacity is the number of requests that the server completes in a second.
const Capacity = 100

const (
	arrivalsLast = 120 * time.Second
	troubleAt    = 10 * time.Second
	deadline     = 30 * time.Second
	proxyTimeout = 2 * time.Second
)

// A Scenario is a server, its load, and the trouble that starts at troubleAt.
type Scenario struct {
	Name      string
	Slots     int     // if set, this is a limit: a gate of the default size does badly, and one of this size does well
	Load      float64 // new calls, as a share of the capacity
	Burst     int     // calls that arrive together as the trouble starts
	Processes int     // each has its own client; 0 means 1

	Down       time.Duration // the server answers 503 for this long, at no cost
	Spike      float64       // the Load for SpikeLasts
	SpikeLasts time.Duration
	Flaky      float64       // the share of requests that get 503 at random
	Queue      time.Duration // with more work than this waiting, a request gets 503; 0 means no limit
	ShedCost   float64       // of such a 503, as a share of a request
	Latency    time.Duration // added to each answer that is not a refusal; it uses no capacity
}

const s = time.Second

// Outage is the scenario that the gate was made for.
var Outage = Scenario{Name: "Down for 10 s", Load: 0.7, Down: 10 * s}

// Scenarios are what the checks and the figures run.
var Scenarios = []Scenario{
	Outage,
	{Name: "The same, at 90% load", Load: 0.9, Down: 10 * s},
	{Name: "Down for 10 s; 10 processes", Load: 0.7, Down: 10 * s, Processes: 10},
	{Name: "200% load for 10 s; the queue holds 5 s", Load: 0.7, Spike: 2, SpikeLasts: 10 * s, Queue: 5 * s},
	{Name: "120% load for 30 s; costly 503s", Load: 0.7, Spike: 1.2, SpikeLasts: 30 * s, Queue: s / 5, ShedCost: 0.2},
	{Name: "30% fail at random, at 50% load", Load: 0.5, Flaky: 0.3},
	{Name: "500 calls at once; down for 3 s", Burst: 500, Down: 3 * s},
	{Name: "Down for 10 s; 30 processes", Slots: 1, Load: 0.7, Down: 10 * s, Processes: 30},
	{Name: "Costly 503s; 10 processes", Slots: 1, Processes: 10,
		Load: 0.7, Spike: 1.2, SpikeLasts: 30 * s, Queue: s / 5, ShedCost: 0.2},
	{Name: "Down for 10 s, at 30% load; a call takes 2 s", Slots: 30, Load: 0.3, Down: 10 * s, Latency: 2 * s},
}

// A Client is one process. The function that it returns makes a call through
// server, with any retries, and reports success.
type Client func(server http.RoundTripper) func(context.Context) bool

// An Outcome is what became of all the calls.
type Outcome struct {
	Failed   float64 // percent
	Requests float64 // for each call
}

// Run gives every client the same arrivals for the same seed.
func (sc Scenario) Run(t *testing.T, seed uint64, client Client) (got Outcome) {
	synctest.Test(t, func(t *testing.T) {
		server := &server{Scenario: sc, start: time.Now(), random: seeded(seed, 1)}
		processes := make([]func(context.Context) bool, max(sc.Processes, 1))
		for i := range processes {
			processes[i] = client(server)
		}
		var failed atomic.Int64
		var calls sync.WaitGroup
		arrivals := sc.arrivals(seeded(seed, 2))
		for i, at := range arrivals {
			time.Sleep(at - time.Since(server.start))
			calls.Go(func() {
				ctx, cancel := context.WithTimeout(t.Context(), deadline)
				defer cancel()
				if !processes[i%len(processes)](ctx) {
					failed.Add(1)
				}
			})
		}
		calls.Wait()
		n := float64(len(arrivals))
		got = Outcome{Failed: 100 * float64(failed.Load()) / n, Requests: float64(server.requests) / n}
	})
	return got
}

func seeded(seed, stream uint64) *rand.Rand {
	return rand.New(rand.NewPCG(seed, stream)) //nolint:gosec // Seeded, to be repeatable.
}

// arrivals returns when each call starts: a burst, or a Poisson process.
func (sc Scenario) arrivals(random *rand.Rand) (times []time.Duration) {
	for range sc.Burst {
		times = append(times, troubleAt)
	}
	for at := time.Duration(0); sc.Load > 0 && at < arrivalsLast; {
		times = append(times, at)
		load := sc.Load
		if isTrouble(at, sc.SpikeLasts) {
			load = sc.Spike
		}
		at += time.Duration(random.ExpFloat64() / (load * Capacity) * float64(time.Second))
	}
	return times
}

func isTrouble(at, lasts time.Duration) bool { return troubleAt <= at && at < troubleAt+lasts }
