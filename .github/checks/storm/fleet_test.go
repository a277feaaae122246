package storm

import (
	"fmt"
	"math"
	"testing"
	"time"

	"retry-toolbox/checks/web"
)

// The comment on RetryGate gives a rule of thumb for the retries that all processes may run together.
func TestTheRuleOfThumbForAFleet(t *testing.T) {
	// The calls that wait must be enough to start a storm. After only 10 s, the server
	// with 16 workers has so few that it escapes in 3% of the runs, whatever the slots.
	down20 := []Phase{{Lasts: 20 * s, Refuses: 1}}

	for _, c := range []struct {
		workers        int
		takes, timeout time.Duration
		load           float64
		runs           int // 0 means 1
	}{
		{workers: 10, takes: 100 * ms, timeout: s, load: 0.7},         // the comment's example
		{workers: 2, takes: 30 * ms, timeout: s, load: 0.75, runs: 3}, // its figure varies the most
		{workers: 16, takes: 400 * ms, timeout: 2 * s, load: 0.5},
		{workers: 20, takes: 200 * ms, timeout: 500 * ms, load: 0.6},
		{workers: 50, takes: 250 * ms, timeout: 2 * s, load: 0.8},
		{workers: 100, takes: 2 * s, timeout: 5 * s, load: 0.7},
	} {
		t.Run(fmt.Sprintf("%+v", c), func(t *testing.T) {
			t.Parallel()
			capacity := float64(c.workers) / c.takes.Seconds()
			allowed := int(math.Round(capacity * (1 - c.load) * c.timeout.Seconds() / 2))
			one := Scenario{Usual: steady(capacity*c.load, c.takes), Trouble: down20, Until: 160 * s,
				Workers: c.workers, Timeout: c.timeout, Uneven: true, Runs: c.runs}
			fleet := one
			fleet.Processes = allowed

			plain := one.Mean(t, 1, web.Get).Failed
			wantAtMost(t, "% that fail with as many processes as it allows", fleet.Mean(t, 1, fleet.Gate(0).Do).Failed, plain)
			wantAtMost(t, "% that fail with as many slots as it allows", one.Mean(t, 1, one.Gate(allowed).Do).Failed, plain)

			// Otherwise the rule is too strict.
			wantAtLeast(t, "% that fail with far more slots", one.Mean(t, 1, one.Gate(6*allowed).Do).Failed, 50)
		})
	}
}
