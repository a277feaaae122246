package bench

import (
	"context"
	"fmt"
	"io"
	"log/slog"
	"math"
	"testing"
	"testing/synctest"
	"time"

	avast "github.com/avast/retry-go/v5"
	cenkalti "github.com/cenkalti/backoff/v6"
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

// floor is the least that a retry can do, if it makes no call on an ended context.
func floor(ctx context.Context, f func(context.Context) error) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	return f(ctx)
}

// perCall returns the nanoseconds that f takes, over about 5 ms.
//
//go:noinline
func perCall(f func()) float64 {
	start, calls := time.Now(), 0
	for ; time.Since(start) < 5*time.Millisecond; calls += 5000 {
		for range 5000 {
			f()
		}
	}
	return float64(time.Since(start)) / float64(calls)
}

// At a few nanoseconds an adapter would be most of the cost, so each is called directly.
func TestFirstCallSucceeds(t *testing.T) {
	ctx := t.Context()
	var retrier snippets.Retrier
	avastPlain, avastValue := avast.New(avast.Context(ctx)), avast.NewWithData[int](avast.Context(ctx))
	fibonacci := sethvargo.NewFibonacci(100 * time.Millisecond)
	executor := failsafe.With(retrypolicy.NewWithDefaults[int]()).WithContext(ctx)

	cases := []struct {
		name string
		peer bool
		call func()
	}{
		{"a direct call", false, func() { _ = withCtx(ctx) }},
		{"a function that only asks `ctx.Err()` and calls", false, func() { _ = floor(ctx, withCtx) }},
		{"`Retry`", false, func() { _ = snippets.Retry("job", plain) }},
		{"`RetryValue`", false, func() { _, _ = snippets.RetryValue(ctx, "job", nil, valueWithCtx) }},
		{"`RetryBusy`", false, func() { _ = snippets.RetryBusy(ctx, time.Second, snippets.IsSQLiteBusy, withCtx) }},
		{"`Do`", false, func() { _ = retrier.Do(ctx, withCtx) }},
		{"cenkalti `Retry`", true, func() { _, _ = cenkalti.Retry(ctx, value) }},
		{"avast `Do`", true, func() { _ = avastPlain.Do(plain) }},
		{"avast `Do`, with data", true, func() { _, _ = avastValue.Do(value) }},
		{"sethvargo `Do`", true, func() { _ = sethvargo.Do(ctx, fibonacci, withCtx) }},
		{"sethvargo `DoValue`", true, func() { _, _ = sethvargo.DoValue(ctx, fibonacci, valueWithCtx) }},
		{"failsafe `Get`", true, func() { _, _ = executor.Get(value) }},
	}
	// The cases take turns, so that a busy spell on the machine hits them all.
	samples := make([][]float64, len(cases))
	for range 201 {
		for i, c := range cases {
			samples[i] = append(samples[i], perCall(c.call))
		}
	}
	extra := func(i int) float64 { return quantile(samples[i], 0.5) - quantile(samples[0], 0.5) }
	best := math.Inf(1)
	for i, c := range cases {
		if c.peer {
			best = min(best, extra(i))
		}
	}
	table("The first call succeeds", "", "ns above a direct call", "Of the fastest library", "Allocations")
	for i, c := range cases[1:] {
		fmt.Printf("| %s | %.1f | %.2f | %.0f |\n", c.name, extra(i+1), extra(i+1)/best, testing.AllocsPerRun(100, c.call))
	}
}

func TestFiveFailuresThenSuccess(t *testing.T) {
	// The log lines are written in full, but to nowhere.
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	calls := 0
	fail := func(err error) error {
		if calls++; calls%6 != 0 {
			return err
		}
		return nil
	}
	table("Five failures, then success", "", "Allocations", "µs, less the waits")
	report := func(name string, build func(context.Context) func() error) {
		const runs = 2000
		var allocs float64
		var times []float64
		for range 9 {
			start := time.Now()
			synctest.Test(t, func(t *testing.T) {
				retry := build(t.Context())
				allocs = testing.AllocsPerRun(runs, func() {
					if err := retry(); err != nil {
						t.Fatal(name, err)
					}
				})
			})
			times = append(times, time.Since(start).Seconds()*1e6/runs)
		}
		fmt.Printf("| %s | %.0f | %.1f |\n", name, allocs, quantile(times, 0.5))
	}
	for _, c := range contenders {
		report(c.name, func(ctx context.Context) func() error {
			return c.build(ctx, defaults, func() error { return fail(errDown) })
		})
	}
	fibonacci, premade := sethvargo.NewFibonacci(100*time.Millisecond), sethvargo.RetryableError(errDown)
	for _, c := range []struct {
		name  string
		retry func(context.Context) error
	}{
		{"sethvargo, with one error marked in advance", func(ctx context.Context) error {
			return sethvargo.Do(ctx, fibonacci, func(context.Context) error { return fail(premade) })
		}},
		{"`RetryBusy`", func(ctx context.Context) error {
			return snippets.RetryBusy(ctx, time.Second, func(error) bool { return true }, func(context.Context) error { return fail(errDown) })
		}},
		{"`RetryValue`, which logs", func(ctx context.Context) error {
			_, err := snippets.RetryValue(ctx, "job", nil, func(context.Context) (int, error) { return 1, fail(errDown) })
			return err
		}},
		{"`Retry`, which logs", func(context.Context) error {
			return snippets.Retry("job", func() error { return fail(errDown) })
		}},
	} {
		report(c.name, func(ctx context.Context) func() error { return func() error { return c.retry(ctx) } })
	}
}
