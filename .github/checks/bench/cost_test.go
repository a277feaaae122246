package bench

import (
	"context"
	"fmt"
	"testing"
	"testing/synctest"
	"time"

	avast "github.com/avast/retry-go/v5"
	cenkalti "github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	sethvargo "github.com/sethvargo/go-retry"

	"retry-toolbox/checks/snippets"
)

// These are variables, so that no call of them is inlined away.
var (
	plain        = func() error { return nil }
	withCtx      = func(context.Context) error { return nil }
	value        = func() (int, error) { return 1, nil }
	valueWithCtx = func(context.Context) (int, error) { return 1, nil }
)

// perCall returns the nanoseconds that f takes, over about 5 ms.
//
//go:noinline
func perCall(f func(), batch int) float64 {
	start, calls := time.Now(), 0
	for ; time.Since(start) < 5*time.Millisecond; calls += batch {
		for range batch {
			f()
		}
	}
	return float64(time.Since(start)) / float64(calls)
}

// addedNanoseconds returns the median time of each of calls, less that of bare.
// They take turns, so that a busy spell on the machine hits them all.
func addedNanoseconds(batch int, bare func(), calls ...func()) (added []float64) {
	samples := make([][]float64, len(calls)+1)
	for range 201 {
		for i, call := range append([]func(){bare}, calls...) {
			samples[i] = append(samples[i], perCall(call, batch))
		}
	}
	for _, times := range samples[1:] {
		added = append(added, quantile(times, 0.5)-quantile(samples[0], 0.5))
	}
	return added
}

// fiveFailures returns the time, less the waits, and the allocations of a call that works the sixth time.
func fiveFailures(t *testing.T, c contender) string {
	const runs = 2000
	var allocs float64
	var times []float64
	for range 9 {
		start, calls := time.Now(), 0
		synctest.Test(t, func(t *testing.T) {
			retry := c.build(t.Context(), usual, func() error {
				if calls++; calls%6 != 0 {
					return errDown
				}
				return nil
			})
			allocs = testing.AllocsPerRun(runs, func() {
				if err := retry(); err != nil {
					t.Fatal(c.name, err)
				}
			})
		})
		times = append(times, time.Since(start).Seconds()*1e6/runs)
	}
	return fmt.Sprintf("%.0f µs, %.0f allocations", quantile(times, 0.5), allocs)
}

func TestCost(t *testing.T) {
	ctx := t.Context()
	var retrier snippets.Retrier
	gated := snippets.Retrier{Gate: new(snippets.RetryGate)}
	avastValue := avast.NewWithData[int](avast.Context(ctx))
	executor := failsafe.With(retrypolicy.NewWithDefaults[int]()).WithContext(ctx)

	// At a few nanoseconds an adapter would be most of the cost, so each is called
	// directly, in its fastest form. The first five are in the order of contenders.
	first := []func(){
		func() { _ = retrier.Do(ctx, withCtx) },
		func() { _, _ = cenkalti.Retry(ctx, value) },
		func() { _, _ = avastValue.Do(value) },
		func() { _, _ = sethvargo.DoValue(ctx, sethvargoBackoff, valueWithCtx) },
		func() { _, _ = executor.Get(value) },
		func() { _ = snippets.Retry("job", plain) },
		func() { _, _ = snippets.RetryValue(ctx, "job", nil, valueWithCtx) },
		func() { _ = snippets.RetryBusy(ctx, time.Second, snippets.IsSQLiteBusy, withCtx) },
		func() { _ = gated.Do(ctx, withCtx) },
	}
	added := addedNanoseconds(5000, func() { _ = withCtx(ctx) }, first...)

	table("Cost", "", "A success", "Five failures", "KB a waiting call")
	for i, c := range contenders {
		row(c.name, fmt.Sprintf("%.1f ns, %.0f allocations", added[i], testing.AllocsPerRun(100, first[i])),
			fiveFailures(t, c), waiterKB(t, i))
	}
	fmt.Printf("\nOn success, Retry adds %.1f ns, RetryValue %.1f, RetryBusy %.1f and Do with a gate %.1f.\n",
		added[5], added[6], added[7], added[8])
}
