package storm

import "testing"

const seed = 1

func loopsOf(setup Setup) map[string]Client {
	return map[string]Client{"Do": setup.Do, "RoundTrip": setup.RoundTrip, "Download": setup.Download}
}

// A scenario that is a limit gets a gate of the size that the docs advise for it.
func TestAGateNeverFailsMoreCallsThanNoRetry(t *testing.T) {
	for _, sc := range Scenarios {
		t.Run(sc.Name, func(t *testing.T) {
			t.Parallel()
			plain := sc.Run(t, seed, NoRetry)
			for name, client := range loopsOf(Gate(sc.Slots)) {
				if got := sc.Run(t, seed, client); got.Failed > plain.Failed {
					t.Errorf("%s: %.1f%% of calls failed, and %.1f%% with no retry", name, got.Failed, plain.Failed)
				}
			}
		})
	}
}

func TestAGateSavesTheCallsOfAnOutageForFewRequests(t *testing.T) {
	plain := Outage.Run(t, seed, NoRetry)
	for name, client := range loopsOf(Gate(0)) {
		got := Outage.Run(t, seed, client)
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
	for name, client := range loopsOf(NoGate) {
		if got := Outage.Run(t, seed, client); got.Failed < 80 {
			t.Errorf("%s: only %.1f%% of calls failed", name, got.Failed)
		}
	}
}
