package bench

import (
	"context"
	"fmt"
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
		{"`ctx.Err()`, then a direct call", false, func() { _ = ctx.Err(); _ = withCtx(ctx) }},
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
	slog.SetDefault(slog.New(slog.DiscardHandler))
	calls := 0
	fail := func(err error) error {
		if calls++; calls%6 != 0 {
			return err
		}
		return nil
	}
	table("Five failures, then success", "", "Allocations")
	synctest.Test(t, func(t *testing.T) {
		ctx := t.Context()
		report := func(name string, retry func() error) {
			fmt.Printf("| %s | %.0f |\n", name, testing.AllocsPerRun(1000, func() {
				if err := retry(); err != nil {
					t.Fatal(name, err)
				}
			}))
		}
		for _, c := range contenders {
			report(c.name, c.build(ctx, defaults, func() error { return fail(errDown) }))
		}
		fibonacci, premade := sethvargo.NewFibonacci(100*time.Millisecond), sethvargo.RetryableError(errDown)
		report("sethvargo, with one error marked in advance", func() error {
			return sethvargo.Do(ctx, fibonacci, func(context.Context) error { return fail(premade) })
		})
		report("`RetryBusy`", func() error {
			return snippets.RetryBusy(ctx, time.Second, func(error) bool { return true }, func(context.Context) error { return fail(errDown) })
		})
		report("`RetryValue`, which logs", func() error {
			_, err := snippets.RetryValue(ctx, "job", nil, func(context.Context) (int, error) { return 1, fail(errDown) })
			return err
		})
		report("`Retry`, which logs", func() error { return snippets.Retry("job", func() error { return fail(errDown) }) })
	})
}
