package checks

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math"
	"net/url"
	"runtime"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/loops"
	"retry-toolbox/checks/snippets"
)

// These would fail in a host package that is busy, or would only puzzle its reviewers.

var errDown = errors.New("503")

var doAtOnce loops.Loop = snippets.Retrier{Delays: []time.Duration{0}, MaxAttempts: math.MaxInt}.Do

func TestAFirstCallThatSucceedsAllocatesNothing(t *testing.T) {
	ctx := t.Context()
	var r snippets.Retrier
	gated := snippets.Retrier{Gate: new(snippets.RetryGate)}
	allocs := testing.AllocsPerRun(100, func() {
		calls := 0 // on the heap, if f escapes
		_ = snippets.Retry("job", func() error { calls++; return nil })
		_, _ = snippets.RetryValue(ctx, "job", nil, func(context.Context) (int, error) { calls++; return calls, nil })
		_ = snippets.RetryBusy(ctx, time.Second, nil, func(context.Context) error { calls++; return nil })
		_ = r.Do(ctx, func(context.Context) error { calls++; return nil })
		_ = gated.Do(ctx, func(context.Context) error { calls++; return nil })
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want none", allocs)
	}
}

func TestMemoryIsFlatForAMillionAttempts(t *testing.T) {
	const attempts = 1_000_000
	for name, retry := range map[string]loops.Loop{"Do": doAtOnce, "RetryBusy": loops.RetryBusy} {
		synctest.Test(t, func(t *testing.T) {
			var before, after runtime.MemStats
			runtime.GC()
			runtime.ReadMemStats(&before)
			calls := 0
			err := retry(t.Context(), func(context.Context) error {
				if calls++; calls < attempts {
					return errDown
				}
				runtime.GC()
				runtime.ReadMemStats(&after)
				return nil
			})
			if err != nil || after.HeapAlloc > before.HeapAlloc+attempts {
				t.Errorf("%s: got %v, and the heap went from %d to %d bytes", name, err, before.HeapAlloc, after.HeapAlloc)
			}
		})
	}
}

func TestTheLongestWaitsDoNotOverflow(t *testing.T) {
	for _, c := range []struct{ entry, asked time.Duration }{{math.MaxInt64, 0}, {math.MaxInt64 - 9, 0}, {math.MinInt64, math.MaxInt64}} {
		ctx, cancel := context.WithCancel(t.Context())
		var planned time.Duration
		r := snippets.Retrier{Delays: []time.Duration{c.entry}, MaxAttempts: math.MaxInt}
		r.OnError = func(_ int, _ error, wait time.Duration) { planned = wait; cancel() }
		err := r.Do(ctx, func(context.Context) error { return snippets.RetryAfter(errDown, c.asked) })
		if !errors.Is(err, context.Canceled) || planned < max(c.entry, c.asked) {
			t.Errorf("%+v: planned a wait of %v, then %v", c, planned, err)
		}
	}
}

// A listError panics if it is compared with ==.
type listError []string

func (e listError) Error() string { return e[0] }

func TestAnErrorThatHoldsASliceIsNeverCompared(t *testing.T) {
	list := listError{"shutting down"}
	for name, retry := range map[string]loops.Loop{"Do": doAtOnce, "RetryValue": loops.RetryValue, "RetryBusy": loops.RetryBusy} {
		for _, cause := range []error{list, snippets.NoRetry(list), snippets.RetryAfter(list, time.Second)} {
			ctx, cancel := context.WithCancelCause(t.Context())
			err := retry(ctx, func(ctx context.Context) error { cancel(cause); return context.Cause(ctx) })
			if !errors.Is(err, context.Canceled) || !errors.As(err, new(listError)) ||
				errors.Is(err, snippets.RetryAfter(list, time.Second)) || errors.Is(err, snippets.NoRetry(list)) {
				t.Errorf("%s: got %q, want it to match the cancel and its cause, and no other error", name, err)
			}
		}
	}
}

// Every method of a nil *url.Error panics, Unwrap too.
func TestRetryValueSurvivesANilPointerWithUnwrap(t *testing.T) {
	slog.SetDefault(slog.New(slog.NewTextHandler(io.Discard, nil)))
	synctest.Test(t, func(t *testing.T) {
		var failure *url.Error
		if err := loops.RetryValue(t.Context(), func(context.Context) error { return failure }); !errors.Is(err, snippets.ErrRetryLimit) {
			t.Errorf("got %q", err)
		}
	})
}
