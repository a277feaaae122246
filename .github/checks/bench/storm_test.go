package bench

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/hashicorp/go-retryablehttp"

	"retry-toolbox/checks/storm"
)

type policies = []failsafe.Policy[*http.Response]

// failsafeWith gives each process its own policies.
func failsafeWith(build func() policies) storm.Client {
	return func(server http.RoundTripper) func(context.Context) bool {
		return storm.NoRetry(failsafehttp.NewRoundTripper(server, build()...))
	}
}

// Over all the scenarios, a rate of 5% fails fewer calls than 2%, 10% or the default of 20%.
func withBudget(rate float64) storm.Client {
	return failsafeWith(func() policies {
		return policies{failsafeBackoff().WithBudget(budget.NewBuilder().WithMaxRate(rate).Build()).Build()}
	})
}

// Over all the scenarios, this fails fewer calls than a breaker that opens for 2, 5 or 30 s, or at a failure rate of 50%.
func withBreaker() policies {
	failed := func(resp *http.Response, err error) bool { return err != nil || resp.StatusCode >= 500 }
	breaker := circuitbreaker.NewBuilder[*http.Response]().HandleIf(failed).
		WithFailureThreshold(5).WithDelay(time.Second).WithSuccessThreshold(2)
	return policies{failsafeBackoff().Build(), breaker.Build()}
}

// The bulkheads of all processes together hold what the server can: up to 1 s of work.
func withBulkhead(sc storm.Scenario) storm.Client {
	holds := min(cmp.Or(sc.Queue, time.Second), time.Second) + sc.Latency
	size := uint(holds.Seconds() * storm.Capacity / float64(max(sc.Processes, 1)))
	return failsafeWith(func() policies {
		limit := bulkhead.NewBuilder[*http.Response](size).WithMaxWaitTime(time.Second)
		return policies{failsafeBackoff().Build(), limit.Build()}
	})
}

func retryableHTTPDefaults(server http.RoundTripper) func(context.Context) bool {
	return storm.NoRetry(retryableHTTP(func(*retryablehttp.Client) {})(server))
}

// stormCell is the mean of three runs.
func stormCell(t *testing.T, sc storm.Scenario, client storm.Client) string {
	const runs = 3
	var failed, requests float64
	for seed := range uint64(runs) {
		got := sc.Run(t, seed, client)
		failed, requests = failed+got.Failed/runs, requests+got.Requests/runs
	}
	return fmt.Sprintf("%.1f%%, %.1f", failed, requests)
}

func TestStorm(t *testing.T) {
	table("Retry storms", "", "No retry", "Ours, no gate", "Ours, with a gate", "go-retryablehttp",
		"failsafe, budget", "failsafe, breaker", "failsafe, bulkhead")
	for _, sc := range storm.Scenarios {
		cells := []string{sc.Name}
		for _, client := range []storm.Client{
			storm.NoRetry, storm.Setup(storm.NoGate).RoundTrip, storm.Gate(0).RoundTrip, retryableHTTPDefaults,
			withBudget(0.05), failsafeWith(withBreaker), withBulkhead(sc),
		} {
			cells = append(cells, stormCell(t, sc, client))
		}
		if sc.Slots != 0 {
			cells[0] = "**Limit:** " + cells[0]
			cells[3] += fmt.Sprintf(" (`Slots: %d`: %s)", sc.Slots, stormCell(t, sc, storm.Gate(sc.Slots).RoundTrip))
		}
		row(cells...)
	}
	fmt.Printf("\nfailsafe's default budget gives %s in the first row, and one of 10%% gives %s in the second.\n",
		stormCell(t, storm.Scenarios[0], withBudget(0.2)), stormCell(t, storm.Scenarios[1], withBudget(0.1)))
}
