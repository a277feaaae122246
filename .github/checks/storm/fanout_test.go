package storm

import (
	"fmt"
	"testing"
	"time"

	"retry-toolbox/checks/web"
)

// These checks follow the first and the third row of the README's table of gates.

// fanOut is calls that start at once, on a server that is down for the first second.
// The deadline is the Timeout of the README's client.
func fanOut(calls int, takes time.Duration) Scenario {
	return Scenario{Burst: calls, Usual: Phase{Takes: takes}, Trouble: []Phase{{Lasts: s, Refuses: 1}},
		Until: 60 * s, Deadline: 120 * s, Runs: 3}
}

// wantHarm checks a percentage that is either close to base, or well above it.
func wantHarm(t *testing.T, what string, got, base float64, isHarmed bool) {
	t.Helper()
	const almostNone, many = 0.5, 10
	if isHarmed {
		wantAtLeast(t, what, got, base+many)
	} else {
		wantAtMost(t, what, got, base+almostNone)
	}
}

func TestAFanOutNeedsSlotsAndTenFinishAbout300SecondsOfCalls(t *testing.T) {
	for _, c := range []struct {
		calls  int
		takes  time.Duration
		atOnce int // 0 means all

		failsWithNoSlots, failsWithTen bool
	}{
		{calls: 300, takes: 300 * ms, failsWithNoSlots: true},
		{calls: 1000, takes: 300 * ms, failsWithNoSlots: true},
		{calls: 300, takes: 2 * s, failsWithNoSlots: true, failsWithTen: true},
		{calls: 1000, takes: s, failsWithNoSlots: true, failsWithTen: true},
		{calls: 1000, takes: s, atOnce: 200},
	} {
		t.Run(fmt.Sprintf("%d calls of %v, limit %d", c.calls, c.takes, c.atOnce), func(t *testing.T) {
			t.Parallel()
			sc := fanOut(c.calls, c.takes)
			sc.Pool = c.atOnce
			failed := func(setup Setup) float64 { return sc.Mean(t, 1, setup.RoundTrip).Failed }
			wantHarm(t, "% that fail with no gate", failed(sc.NoGate()), 0, false)
			wantHarm(t, "% that fail with no Slots", failed(sc.Gate(0)), 0, c.failsWithNoSlots)
			wantHarm(t, "% that fail with Slots: 10", failed(sc.Gate(10)), 0, c.failsWithTen)
		})
	}
}

// The timeout is so long that the rule of thumb allows all of these slots.
func TestMoreSlotsThanIdleWorkersFailTheServersOtherCallers(t *testing.T) {
	const workers = 20
	for _, idle := range []int{12, 6} {
		t.Run(fmt.Sprint(idle, " idle workers"), func(t *testing.T) {
			t.Parallel()
			sc := fanOut(300, 2*s)
			sc.Workers = workers
			sc.Timeout = 30 * s
			sc.Neighbours = Phase{Rate: float64(workers-idle) * 10, Takes: 100 * ms}
			failed := func(client Client) float64 { return sc.Mean(t, 1, client).NeighboursFailed }

			plain := failed(web.Get)
			wantHarm(t, "% of the others that fail with no gate", failed(sc.NoGate().RoundTrip), plain, true)
			for _, slots := range []int{5, 10, 30} {
				what := fmt.Sprint("% of the others that fail with Slots: ", slots)
				wantHarm(t, what, failed(sc.Gate(slots).RoundTrip), plain, slots > idle)
			}
		})
	}
}

// This is the example in the comment on RetryGate, where the rule allows 15.
func TestEachWorkerWithNoGateCountsInTheRuleOfThumb(t *testing.T) {
	const allowed = 15
	for _, workers := range []int{allowed, 50} {
		t.Run(fmt.Sprint(workers, " workers"), func(t *testing.T) {
			t.Parallel()
			sc := fanOut(3000, 100*ms)
			sc.Pool = workers
			sc.Workers = 10
			sc.Timeout = s
			sc.Neighbours = Phase{Rate: 70, Takes: 100 * ms}

			plain := sc.Mean(t, 1, web.Get)
			got := sc.Mean(t, 1, sc.NoGate().RoundTrip)
			wantHarm(t, "% of the others that fail", got.NeighboursFailed, plain.NeighboursFailed, workers > allowed)
			wantHarm(t, "% of the workers' calls that fail", got.Failed, 0, false)
		})
	}
}
