package storm

import (
	"cmp"
	"testing"

	"retry-toolbox/checks/web"
)

func loopsOf(setup Setup) map[string]Client {
	return map[string]Client{"Do": setup.Do, "RoundTrip": setup.RoundTrip, "Download": setup.Download}
}

// wantNoHarm compares the clients with no retry. If the server has room, it also compares them with no gate.
func wantNoHarm(t *testing.T, sc Scenario, runs int, clients map[string]Client) {
	t.Parallel()
	plain := sc.Mean(t, runs, web.Get).Failed
	limit, reason := plain, "what fails with no retry"
	if sc.Workers == 0 {
		limit, reason = min(plain, sc.Mean(t, runs, sc.NoGate().Do).Failed+cmp.Or(sc.Loses, 1)), "a little more than with no gate"
	}
	for name, client := range clients {
		got := sc.Mean(t, runs, client).Failed
		if t.Logf("%s: %.1f%%, and the limit is %.1f%%", name, got, limit); got > limit {
			t.Errorf("%s: %.1f%% of calls failed, want at most %.1f%%, which is %s", name, got, limit, reason)
		}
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

func TestSlotsSaveTheCallsWhereAGateCannotLearnTheSize(t *testing.T) {
	for _, sc := range Scenarios {
		if sc.Slots == 0 {
			continue
		}
		if got := sc.Mean(t, 1, sc.Gate(sc.Slots).Do).Failed; got > 1 {
			t.Errorf("%s: %.1f%% of calls failed with %d slots", sc.Name, got, sc.Slots)
		}
	}
}

func TestAGateSavesTheCallsOfAnOutageForFewRequests(t *testing.T) {
	t.Parallel()
	plain := Outage.Mean(t, 1, web.Get)
	for name, client := range loopsOf(Outage.Gate(0)) {
		got := Outage.Mean(t, 1, client)
		if got.Failed > plain.Failed/10 {
			t.Errorf("%s: %.1f%% of calls failed, want at most a tenth of no retry's %.1f%%", name, got.Failed, plain.Failed)
		}
		if got.Requests > 1.2 {
			t.Errorf("%s: %.2f requests for each call, want at most 1.2", name, got.Requests)
		}
	}
}

// Otherwise the checks above would prove nothing about the gate.
func TestWithoutAGateTheServerNeverRecovers(t *testing.T) {
	t.Parallel()
	for name, client := range loopsOf(Outage.NoGate()) {
		if got := Outage.Mean(t, 1, client); got.Failed < 80 {
			t.Errorf("%s: only %.1f%% of calls failed", name, got.Failed)
		}
	}
}
