// Package storm is a model of a server in trouble, with calls that keep arriving
// whatever the answers. It runs real clients on synctest's clock.
package storm

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/web"
)

// A Scenario is a server, its callers, and what happens to them.
type Scenario struct {
	Name  string
	Limit bool    // a gate does badly here, and the docs say so
	Slots int     // if set, a gate of this size removes that limit
	Loses float64 // with room, the points that a gate may fail beyond no gate; 0 means 1
	Timed bool    // the figures also give the time of its slowest calls
	Runs  int     // if few calls count, the runs that a sound mean needs

	Usual       Phase         // before the trouble for Usual.Lasts, and after it
	Trouble     []Phase       // a Rate or a Takes of 0 means the usual one
	From, Until time.Duration // the calls that count arrive between these, from the start of the trouble
	After       time.Duration // calls keep arriving for this long after Until
	Doomed      int           // this many calls, the very first ones, get 503 on every attempt
	Broken      float64       // this share of all calls gets 503 after its work on every attempt, and does not count
	NotFound    float64       // the share of answers that are a 404, which is no failure
	Burst       int           // calls that arrive together as the trouble starts
	Neighbours  Phase         // another program's calls, which need workers, are never retried and are counted apart
	Others      Phase         // calls that share the clients, need no worker, never fail and do not count
	Uneven      bool          // work takes a log-normal time, and calls go to the processes at random, not in turn

	Workers int           // 0 means that the server has room for any load
	Timeout time.Duration // a proxy answers 504 after this long, and the server still does the work; with room, only if it hangs
	Backlog time.Duration // the work that each worker has queued when the first call arrives
	Queue   time.Duration // a request that would wait longer gets 503, at a fifth of its cost; 0 means no limit

	Processes   int           // each has its own client; 0 means 1
	AtOnce      int           // the caller fails a call that finds this many running; 0 means no limit
	Pool        int           // a call waits while this many are running, and its deadline starts after that; 0 means no limit
	MaxAttempts int           // 0 means each client's own
	WrongSlots  int           // if set, each gate has this size, which is too large
	Deadline    time.Duration // of each call; 0 means 30 s
}

// neighboursDeadline is the deadline of each of Scenario.Neighbours.
const neighboursDeadline = time.Second

// A Phase is a time in which the load and the server's health stay the same.
type Phase struct {
	Lasts   time.Duration
	Rate    float64       // calls a second
	Takes   time.Duration // the mean time that the work of a request takes
	Fails   float64       // the share of requests that get 503 after their work
	Refuses float64       // the share that get 503 at once, at no cost
	Hangs   float64       // the share that get no answer until Scenario.Timeout, at no cost
}

func (sc Scenario) deadline() time.Duration { return cmp.Or(sc.Deadline, 30*time.Second) }

// at returns the phase at a time from the start of the trouble.
func (sc Scenario) at(now time.Duration) Phase {
	for _, p := range sc.Trouble {
		if 0 <= now && now < p.Lasts {
			p.Rate, p.Takes = cmp.Or(p.Rate, sc.Usual.Rate), cmp.Or(p.Takes, sc.Usual.Takes)
			return p
		}
		now -= p.Lasts
	}
	return sc.Usual
}

// A Client is one process. The function that it returns GETs a URL through server,
// with any retries, and reports success. [web.Get] is the Client with no retry.
type Client func(server http.RoundTripper) func(ctx context.Context, url string) bool

// An Outcome is what became of the calls that count.
type Outcome struct {
	Failed   float64       // percent
	Requests float64       // for each call
	P99      time.Duration // one call in 100 takes longer

	NeighboursFailed float64 // percent of Scenario.Neighbours
}

// Mean returns the mean of runs with the seeds from 0, or of sc.Runs if that is more.
func (sc Scenario) Mean(t *testing.T, runs int, client Client) (mean Outcome) {
	runs = max(runs, sc.Runs)
	for seed := range runs {
		got := sc.run(t, uint64(seed), client)
		mean.Failed += got.Failed / float64(runs)
		mean.Requests += got.Requests / float64(runs)
		mean.NeighboursFailed += got.NeighboursFailed / float64(runs)
		mean.P99 += got.P99 / time.Duration(runs)
	}
	return mean
}

// run gives every client the same calls for the same seed.
func (sc Scenario) run(t *testing.T, seed uint64, client Client) (got Outcome) {
	synctest.Test(t, func(t *testing.T) {
		server := newServer(sc, sc.calls(seed))
		processes := make([]func(context.Context, string) bool, max(sc.Processes, 1))
		for i := range processes {
			processes[i] = client(server)
		}
		places := make(chan bool, cmp.Or(sc.AtOnce, len(server.calls)))
		pool := make(chan bool, cmp.Or(sc.Pool, len(server.calls)))
		neighbour := web.Get(server)
		var all sync.WaitGroup
		for i := range server.calls {
			c := &server.calls[i]
			time.Sleep(c.at - server.now())
			url := fmt.Sprint("http://host/?", i)
			if c.isNeighbour {
				all.Go(func() {
					ctx, cancel := context.WithTimeout(t.Context(), neighboursDeadline)
					defer cancel()
					c.succeeded = neighbour(ctx, url)
				})
				continue
			}
			all.Go(func() {
				pool <- true
				defer func() { <-pool }()
				ctx, cancel := context.WithTimeout(t.Context(), sc.deadline())
				defer cancel()
				select {
				case places <- true:
					c.succeeded = processes[c.process%len(processes)](ctx, url)
					c.took = server.now() - c.at
					<-places
				default:
				}
			})
		}
		all.Wait()
		got = sc.outcomeOf(server.calls)
	})
	return got
}
