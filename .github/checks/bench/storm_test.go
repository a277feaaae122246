package bench

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"testing"
	"time"

	avast "github.com/avast/retry-go/v5"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/adaptivelimiter"
	"github.com/failsafe-go/failsafe-go/adaptivethrottler"
	"github.com/failsafe-go/failsafe-go/budget"
	"github.com/failsafe-go/failsafe-go/bulkhead"
	"github.com/failsafe-go/failsafe-go/circuitbreaker"
	"github.com/failsafe-go/failsafe-go/failsafehttp"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	"github.com/hashicorp/go-retryablehttp"

	"retry-toolbox/checks/snippets"
	"retry-toolbox/checks/storm"
	"retry-toolbox/checks/web"
)

type (
	policy       = failsafe.Policy[*http.Response]
	retryBuilder = retrypolicy.Builder[*http.Response]
)

// failsafeWith gives each process its own policies. build gets the retry policy, which goes outside the others.
func failsafeWith(sc storm.Scenario, build func(retryBuilder) []policy) storm.Client {
	return func(server http.RoundTripper) func(context.Context, string) bool {
		retry := failsafeBackoff().WithMaxAttempts(cmp.Or(sc.MaxAttempts, 13))
		return web.Get(failsafehttp.NewRoundTripper(server, build(retry)...))
	}
}

// A retryChange adapts the retry policy to the policy inside it.
type retryChange func(retryBuilder) retryBuilder

func asItIs(b retryBuilder) retryBuilder        { return b }
func threeAttempts(b retryBuilder) retryBuilder { return b.WithMaxAttempts(3) }

func failsafeAround(sc storm.Scenario, change retryChange, inner func() policy) storm.Client {
	return failsafeWith(sc, func(retry retryBuilder) []policy { return []policy{change(retry).Build(), inner()} })
}

func isServerFailure(resp *http.Response, err error) bool {
	return err != nil || resp.StatusCode >= 500
}

// With room, the budget has its default. Near the limit, that fails almost every call, and 5% does better.
func withBudget(sc storm.Scenario) []storm.Client {
	of := func(settings budget.Builder) storm.Client {
		return failsafeWith(sc, func(retry retryBuilder) []policy { return []policy{retry.WithBudget(settings.Build()).Build()} })
	}
	if sc.Workers == 0 {
		return []storm.Client{of(budget.NewBuilder())}
	}
	return []storm.Client{of(budget.NewBuilder().WithMaxRate(0.05)), of(budget.NewBuilder().WithMaxRate(0.05).WithMinConcurrency(1))}
}

// Queueing helped no row much, so it is off. A limit that starts at 2,000 suits many slow calls.
func withLimiter(sc storm.Scenario) []storm.Client {
	defaults := func() policy { return adaptivelimiter.NewWithDefaults[*http.Response]() }
	clients := []storm.Client{failsafeAround(sc, asItIs, defaults), failsafeAround(sc, threeAttempts, defaults)}
	for _, start := range []uint{200, 2000} {
		large := func() policy { return adaptivelimiter.NewBuilder[*http.Response]().WithLimits(1, 2000, start).Build() }
		clients = append(clients, failsafeAround(sc, asItIs, large))
	}
	return clients
}

// Over all the scenarios, a period of 10 s fails fewer calls than the default minute, or a threshold of 50%.
func withThrottler(sc storm.Scenario) (clients []storm.Client) {
	throttler := func() policy {
		return adaptivethrottler.NewBuilder[*http.Response]().HandleIf(isServerFailure).WithFailureRateThreshold(0.1, 0, 10*time.Second).Build()
	}
	stopIfThrottled := func(b retryBuilder) retryBuilder { return b.AbortOnErrors(adaptivethrottler.ErrExceeded) }
	for _, change := range []retryChange{asItIs, threeAttempts, stopIfThrottled} {
		clients = append(clients, failsafeAround(sc, change, throttler))
	}
	return clients
}

func withBreaker(sc storm.Scenario) storm.Client {
	return failsafeAround(sc, asItIs, func() policy {
		return circuitbreaker.NewBuilder[*http.Response]().HandleIf(isServerFailure).
			WithFailureThreshold(5).WithDelay(time.Second).WithSuccessThreshold(2).Build()
	})
}

// The bulkheads of all processes together hold what the server can answer in half of its
// timeout, or what its queue takes, and the calls that need no worker. With room, there are none.
func withBulkhead(sc storm.Scenario) storm.Client {
	if sc.Workers == 0 {
		return failsafeWith(sc, func(retry retryBuilder) []policy { return []policy{retry.Build()} })
	}
	holds := float64(sc.Workers)*float64(cmp.Or(sc.Queue, sc.Timeout/2))/float64(sc.Usual.Takes) + sc.Others.Rate*sc.Others.Takes.Seconds()
	size := max(uint(holds/float64(max(sc.Processes, 1))), 1)
	return failsafeAround(sc, asItIs, func() policy {
		return bulkhead.NewBuilder[*http.Response](size).WithMaxWaitTime(time.Second).Build()
	})
}

// Each process shares one bucket of this many tokens; 0 means the default. It runs with
// avast's own waits, and with those that do best in the other simulations.
func withAvastThrottle(sc storm.Scenario, tokens int64) (clients []storm.Client) {
	for _, settings := range [][]avast.Option{nil, avastAtItsBest} {
		clients = append(clients, func(server http.RoundTripper) func(context.Context, string) bool {
			bucket := avast.NewFixedTokenBucketThrottle(avast.FixedTokenBucketThrottleConfig{MaxCapacity: tokens})
			attempts, try := avast.Attempts(uint(cmp.Or(sc.MaxAttempts, 13))), storm.Attempt(server)
			return func(ctx context.Context, url string) bool {
				r := avast.New(slices.Concat(settings, []avast.Option{attempts, avast.WithThrottle(bucket), avast.Context(ctx)})...)
				return nil == r.Do(func() error {
					if err := try(ctx, url); !errors.Is(err, snippets.ErrNotRetryable) {
						return err
					}
					return nil // a 404 is an answer, and earns tokens
				})
			}
		})
	}
	return clients
}

func retryableHTTPDefaults(sc storm.Scenario) storm.Client {
	wrap := retryableHTTP(func(c *retryablehttp.Client) { c.RetryMax = cmp.Or(sc.MaxAttempts, c.RetryMax+1) - 1 })
	return func(server http.RoundTripper) func(context.Context, string) bool { return web.Get(wrap(server)) }
}

// stormCell is the mean of three runs, for the client that fails the fewest calls.
func stormCell(t *testing.T, sc storm.Scenario, clients ...storm.Client) string {
	var outcomes []storm.Outcome
	for _, client := range clients {
		outcomes = append(outcomes, sc.Mean(t, 3, client))
	}
	best := slices.MinFunc(outcomes, func(a, b storm.Outcome) int { return cmp.Compare(a.Failed, b.Failed) })
	cell := fmt.Sprintf("%.1f%%, %.1f", best.Failed, best.Requests)
	if sc.Timed {
		cell += fmt.Sprintf(", %.1f s", best.P99.Seconds())
	}
	return cell
}

func stormRow(t *testing.T, sc storm.Scenario) []string {
	name, gate := sc.Name, stormCell(t, sc, sc.Gate(0).RoundTrip)
	if sc.Limit {
		name = "**Limit:** " + name
	}
	if sc.Slots != 0 {
		gate += fmt.Sprintf(" (`Slots: %d`: %s)", sc.Slots, stormCell(t, sc, sc.Gate(sc.Slots).RoundTrip))
	}
	return []string{
		name, stormCell(t, sc, web.Get), stormCell(t, sc, sc.NoGate().RoundTrip), gate,
		stormCell(t, sc, withBudget(sc)...), stormCell(t, sc, withLimiter(sc)...), stormCell(t, sc, withThrottler(sc)...),
		stormCell(t, sc, withBulkhead(sc)), stormCell(t, sc, withBreaker(sc)), stormCell(t, sc, retryableHTTPDefaults(sc)),
		stormCell(t, sc, withAvastThrottle(sc, 0)...), stormCell(t, sc, withAvastThrottle(sc, 20_000)...),
	}
}

func TestStorm(t *testing.T) {
	rows := make([][]string, len(storm.Scenarios))
	t.Run("rows", func(t *testing.T) {
		for i, sc := range storm.Scenarios {
			t.Run(sc.Name, func(t *testing.T) {
				t.Parallel()
				rows[i] = stormRow(t, sc)
			})
		}
	})
	table("Retry storms", "", "No retry", "Ours, no gate", "Ours, with a gate", "failsafe, budget", "failsafe, limiter",
		"failsafe, throttler", "failsafe, bulkhead", "failsafe, breaker", "go-retryablehttp",
		"avast, throttle", "avast, 20,000 tokens")
	for _, cells := range rows {
		row(cells...)
	}
}
