package checks

import (
	"context"
	"errors"
	"io"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"pgregory.net/rapid"

	"retry-toolbox/checks/loops"
	"retry-toolbox/checks/snippets"
	"retry-toolbox/checks/web"
)

// A gateCaller is one call through a shared gate. Once the steps are used up, f succeeds.
type gateCaller struct {
	Start, Deadline time.Duration
	ByTransport     bool
	Steps           []step
}

var gateCallers = rapid.Custom(func(t *rapid.T) gateCaller {
	// No time is 0: in Go 1.26, such a timer can crash the race detector under synctest.
	short := rapid.Map(rapid.IntRange(1, 400), func(n int) time.Duration { return time.Duration(n) * time.Millisecond })
	kinds := rapid.SampledFrom([]string{"fail", "fail", "fail", "hint", "permanent", "cancel", "panic"})
	steps := rapid.Custom(func(t *rapid.T) step {
		return step{Kind: kinds.Draw(t, "kind"), Takes: short.Draw(t, "takes"), Hint: short.Draw(t, "hint")}
	})
	return gateCaller{
		Start:       short.Draw(t, "start"),
		Deadline:    10 * short.Draw(t, "deadline"),
		ByTransport: rapid.Bool().Draw(t, "by transport"),
		Steps:       rapid.SliceOfN(steps, 1, 5).Draw(t, "steps"),
	}
})

// A gauge counts the retries that are running.
type gauge struct {
	mu        sync.Mutex
	now, most int
}

func (g *gauge) add(n int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.now += n
	g.most = max(g.most, g.now)
}

func (c gateCaller) run(t *rapid.T, gate *snippets.RetryGate, retries *gauge) {
	defer func() {
		if got := recover(); got != nil && got != "boom" {
			panic(got)
		}
	}()
	time.Sleep(c.Start)
	ctx, cancel := context.WithTimeout(context.Background(), c.Deadline)
	defer cancel()
	start, calls := time.Now(), 0
	var last error
	f := func(ctx context.Context) error {
		if calls++; calls > 1 {
			retries.add(1)
			defer retries.add(-1)
		} else if !time.Now().Equal(start) {
			t.Errorf("a first attempt was held for %v", time.Since(start))
		}
		if calls > len(c.Steps) {
			return nil
		}
		last = errors.Join(io.EOF, c.Steps[calls-1].do(ctx, calls, cancel)) // an EOF is the network's
		if c.Steps[calls-1].Kind == "panic" {
			panic("boom")
		}
		return last
	}
	r := snippets.Retrier{Gate: gate}
	retry := r.Do
	if c.ByTransport {
		retry = transportLoop(r)
	}
	if err := retry(ctx, f); err != nil && !errors.Is(err, last) {
		t.Errorf("got %q, which does not match the last real failure, %q", err, last)
	}
}

// transportLoop is RoundTrip, with f as its Base.
func transportLoop(r snippets.Retrier) loops.Loop {
	return func(ctx context.Context, f func(context.Context) error) error {
		base := web.Stub(func(req *http.Request) (*http.Response, error) {
			if err := f(req.Context()); err != nil {
				return nil, err
			}
			return web.Answer(200), nil
		})
		client := &http.Client{Transport: snippets.RetryTransport{Retrier: r, Base: base}}
		return web.Send(ctx, client, "GET", "http://host/", nil).Err
	}
}

func TestPropertiesOfAGate(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		gate := &snippets.RetryGate{Slots: rapid.IntRange(0, 4).Draw(t, "slots")}
		callers := rapid.SliceOfN(gateCallers, 5, 20).Draw(t, "callers")
		rapid.SyncTest(t, func(t *rapid.T) {
			crowd := func(callers []gateCaller) (most int) {
				var retries gauge
				var all sync.WaitGroup
				for _, c := range callers {
					all.Go(func() { c.run(t, gate, &retries) })
				}
				all.Wait()
				return retries.most
			}
			if most := crowd(callers); gate.Slots > 0 && most > gate.Slots {
				t.Fatalf("%d retries ran at once, with %d slots", most, gate.Slots)
			}

			// Retries that succeed make the gate forget the failures. They get through only if no retry still counts as running.
			for range 10 {
				crowd([]gateCaller{{Start: time.Second, Deadline: time.Second, Steps: []step{{Kind: "fail", Takes: 1}}}})
			}

			// Each of these retries keeps its slot, so together they count the free ones.
			holders := make([]gateCaller, gate.Slots+1)
			for i := range holders {
				steps := []step{{Kind: "fail", Takes: 1}, {Kind: "fail", Takes: time.Hour}}
				holders[i] = gateCaller{Start: time.Second, Deadline: time.Second, Steps: steps}
			}
			if free := crowd(holders); free != max(gate.Slots, 1) {
				t.Fatalf("%d slots of %d were free at the end", free, max(gate.Slots, 1))
			}
		})
	})
}

// Parallel tests have different clocks. Here the other one is the real clock, which is years ahead.
func TestAFailureOnAnotherClockDoesNotCloseASharedGate(t *testing.T) {
	gate := new(snippets.RetryGate)
	fail, failed := make(chan bool), make(chan bool)
	go func() {
		<-fail
		other := snippets.Retrier{Gate: gate, Delays: []time.Duration{0}}
		_ = other.Do(t.Context(), func(context.Context) error { return errDown })
		close(failed)
	}()
	synctest.Test(t, func(t *testing.T) {
		r, calls := snippets.Retrier{Gate: gate}, 0
		r.OnError = func(attempt int, _ error, _ time.Duration) {
			if attempt == 1 {
				close(fail)
				<-failed
			}
		}
		if err := r.Do(t.Context(), func(context.Context) error { calls++; return errDown }); calls != 13 {
			t.Errorf("got %v after %d calls, want 13", err, calls)
		}
	})
}
