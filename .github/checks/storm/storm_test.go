package storm

import (
	"cmp"
	"testing"

	"retry-toolbox/checks/web"
)

func loopsOf(setup Setup) map[string]Client {
	return map[string]Client{"Do": setup.Do, "RoundTrip": setup.RoundTrip, "Download": setup.Download}
}

// wantAtMost and wantAtLeast log each figure beside its bound, so that many runs with -v show its spread.
func wantAtMost(t *testing.T, what string, got, most float64) {
	t.Helper()
	t.Logf("%s: %.3f, want at most %.3f", what, got, most)
	if got > most {
		t.Errorf("%s: too many", what)
	}
}

func wantAtLeast(t *testing.T, what string, got, least float64) {
	t.Helper()
	t.Logf("%s: %.3f, want at least %.3f", what, got, least)
	if got < least {
		t.Errorf("%s: too few", what)
	}
}

// wantNoHarm compares the clients with no retry. If the server has room, it also compares them with no gate.
func wantNoHarm(t *testing.T, sc Scenario, runs int, clients map[string]Client) {
	t.Parallel()
	limit := sc.Mean(t, runs, web.Get).Failed
	if sc.Workers == 0 {
		noGate := sc.Mean(t, runs, sc.NoGate().Do).Failed
		limit = min(limit, noGate+cmp.Or(sc.Loses, 1))
	}
	for name, client := range clients {
		wantAtMost(t, "% that fail with "+name, sc.Mean(t, runs, client).Failed, limit)
	}
}

func TestAGateDoesNoHarmOutsideItsLimits(t *testing.T) {
	for _, sc := range Scenarios {
		runs := 1
		if sc.Workers > 0 {
			runs = 3 // near a server's limit, one run can differ from the next by 3 points
		}
		if !sc.Limit {
			t.Run(sc.Name, func(t *testing.T) { wantNoHarm(t, sc, runs, loopsOf(sc.Gate(0))) })
		}
	}
}

// These keep the gate from being tuned to the sizes of the scenarios.
func TestAGateDoesNoHarmUnderSeededLoads(t *testing.T) {
	for seed := range uint64(30) {
		for _, sc := range SeededLoads(seed) {
			t.Run(sc.Name, func(t *testing.T) { wantNoHarm(t, sc, 1, map[string]Client{"Do": sc.Gate(0).Do}) })
		}
	}
}

// At 70% the time to leave the overload varies widely, and about one run in 1,000 still fails
// calls after second 200. So this counts such runs. With 1 s for retryGateQuiet, one in five does.
func TestAClientThatStartsInAnOverloadAlmostAlwaysLeavesIt(t *testing.T) {
	t.Parallel()
	sc := startsInAnOverload(70)
	stuck := 0.0
	for seed := range uint64(20) {
		if sc.run(t, seed, sc.Gate(0).Do).Failed > 0 {
			stuck++
		}
	}
	wantAtMost(t, "runs in 20 that still fail calls", stuck, 2)
}

func TestSlotsSaveTheCallsWhereAGateCannotLearnTheSize(t *testing.T) {
	for _, sc := range Scenarios {
		if sc.Slots == 0 {
			continue
		}
		t.Run(sc.Name, func(t *testing.T) {
			wantAtMost(t, "% that fail", sc.Mean(t, 1, sc.Gate(sc.Slots).Do).Failed, 1)
		})
	}
}

func TestAGateSavesTheCallsOfAnOutageForFewRequests(t *testing.T) {
	t.Parallel()
	plain := Outage.Mean(t, 1, web.Get)
	for name, client := range loopsOf(Outage.Gate(0)) {
		got := Outage.Mean(t, 1, client)
		wantAtMost(t, "% that fail with "+name, got.Failed, plain.Failed/10)
		wantAtMost(t, "requests for each call with "+name, got.Requests, 1.2)
	}
}

// Otherwise the checks above would prove nothing about the gate.
func TestWithoutAGateTheServerNeverRecovers(t *testing.T) {
	t.Parallel()
	for name, client := range loopsOf(Outage.NoGate()) {
		wantAtLeast(t, "% that fail with "+name, Outage.Mean(t, 1, client).Failed, 80)
	}
}
