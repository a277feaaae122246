//go:build go1.25

// Tests for retry-toolbox/retry_ctx. They run the real table on
// testing/synctest's clock, where a wait takes no time.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// If you tailor the table, its unit, the longest RetryAfter or the jitter,
// change these to match.
var wantRetrierWaits = []time.Duration{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

const (
	wantRetrierUnit   = 100 * time.Millisecond
	wantMaxRetryAfter = 5 * time.Minute
	wantRetrierJitter = true
)

var errRetrier503 = errors.New("503")

// A retrierRun is all that one Do did.
type retrierRun struct {
	err   error
	calls int
	waits []time.Duration // between calls
	took  time.Duration
}

// runRetrier retries f, which is told the number of each call. It needs synctest's clock.
func runRetrier(ctx context.Context, r Retrier, f func(ctx context.Context, call int) error) (run retrierRun) {
	start, last := time.Now(), time.Now()
	run.err = r.Do(ctx, func(ctx context.Context) error {
		if run.calls++; run.calls > 1 {
			run.waits = append(run.waits, time.Since(last))
		}
		defer func() { last = time.Now() }()
		return f(ctx, run.calls)
	})
	run.took = time.Since(start)
	return run
}

// retrierReturns returns an f that goes through errs, and repeats the last.
func retrierReturns(errs ...error) func(context.Context, int) error {
	return func(_ context.Context, call int) error { return errs[min(call, len(errs))-1] }
}

// retrierDeadline returns a context that ends after timeout; 0 means never.
func retrierDeadline(t *testing.T, timeout time.Duration) context.Context {
	if timeout == 0 {
		return t.Context()
	}
	ctx, cancel := context.WithTimeout(t.Context(), timeout)
	t.Cleanup(cancel)
	return ctx
}

// wantFailure checks for an error with this text that matches each target, and
// no reason to stop but those among the targets.
func (run retrierRun) wantFailure(t *testing.T, calls int, text string, targets ...error) {
	t.Helper()
	if run.calls != calls || fmt.Sprint(run.err) != text {
		t.Errorf("got %q after %d calls, want %q after %d", run.err, run.calls, text, calls)
	}
	for _, target := range append(targets, ErrNotRetryable, ErrRetriesExhausted, context.Canceled, context.DeadlineExceeded) {
		if want := slices.Contains(targets, target); errors.Is(run.err, target) != want {
			t.Errorf("errors.Is(%q, %q) is not %v", run.err, target, want)
		}
	}
}

// runRetrierCrowd has 1,000 goroutines share one Retrier and fail together.
// Give it no waits of 0: in Go 1.26, synctest timers that fire on several
// threads at once can crash the race detector.
func runRetrierCrowd(ctx context.Context, r Retrier, errs ...error) []retrierRun {
	runs := make([]retrierRun, 1000)
	var wg sync.WaitGroup
	for i := range runs {
		wg.Go(func() { runs[i] = runRetrier(ctx, r, retrierReturns(errs...)) })
	}
	wg.Wait()
	return runs
}

// wantRetrierSpread checks that wait number n of the runs stays within low to
// high and comes within a tenth of both ends. Chance fails that once in 10^45.
func wantRetrierSpread(t *testing.T, runs []retrierRun, n int, low, high time.Duration) {
	t.Helper()
	if !wantRetrierJitter {
		high = low
	}
	least, most := time.Duration(math.MaxInt64), time.Duration(0)
	for _, run := range runs {
		if len(run.waits) <= n {
			t.Fatalf("stopped after %d calls with %q", run.calls, run.err)
		}
		least, most = min(least, run.waits[n]), max(most, run.waits[n])
	}
	if slack := (high - low) / 10; least < low || least > low+slack || most > high || most < high-slack {
		t.Errorf("wait %d runs from %v to %v, want %v to %v", n+1, least, most, low, high)
	}
}

func TestRetrierGivesEveryGoroutineTheWholeTable(t *testing.T) {
	// A RetryAfter of nothing neither shortens a wait nor starts the table over.
	for _, err := range []error{errRetrier503, RetryAfter(errRetrier503, 0), RetryAfter(errRetrier503, -time.Hour)} {
		synctest.Test(t, func(t *testing.T) {
			runs := runRetrierCrowd(t.Context(), Retrier{}, err)
			for n, units := range wantRetrierWaits {
				wantRetrierSpread(t, runs, n, units*wantRetrierUnit, 2*units*wantRetrierUnit)
			}
			calls := len(wantRetrierWaits) + 1
			for _, run := range runs {
				run.wantFailure(t, calls, fmt.Sprintf("retries exhausted on attempt %d: 503", calls), ErrRetriesExhausted, errRetrier503)
			}
		})
	}
}

func TestRetrierChoosesAWait(t *testing.T) {
	const ms, s, h = time.Millisecond, time.Second, time.Hour
	for _, c := range []struct {
		name                             string
		entry, deadline, hint, low, high time.Duration
	}{
		{"the entry and up to as much again", s, 0, 0, s, 2 * s},
		{"a far deadline changes nothing", s, h, 0, s, 2 * s},
		{"jitter takes half of what would remain", s, 2 * s, 0, s, 1500 * ms},
		{"a shortened wait is still spread", s, 300 * ms, 0, 150 * ms, 225 * ms},
		{"a wait that barely fits is shortened too", s, 1002 * ms, 0, 501 * ms, 751500 * time.Microsecond},
		{"no less than a tenth of the entry", s, 120 * ms, 0, 100 * ms, 110 * ms},
		{"RetryAfter and up to a quarter more", s, 0, 4 * s, 4 * s, 5 * s},
		{"RetryAfter no longer than the entry changes nothing", s, 0, s, s, 2 * s},
		{"RetryAfter outranks the deadline's half", s, 10 * s, 9 * s, 9 * s, 9500 * ms},
		{"RetryAfter at the limit", s, 0, wantMaxRetryAfter, wantMaxRetryAfter, wantMaxRetryAfter * 5 / 4},
		{"RetryAfter over the limit but within the entry", 48 * h, 0, 24 * h, 48 * h, 96 * h},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				err := fmt.Errorf("load: %w", RetryAfter(errRetrier503, c.hint))
				runs := runRetrierCrowd(retrierDeadline(t, c.deadline), Retrier{Delays: []time.Duration{c.entry}}, err, nil)
				wantRetrierSpread(t, runs, 0, c.low, c.high)
			})
		})
	}
}

func TestRetrierTakesANegativeDelayAsZero(t *testing.T) {
	var planned []time.Duration
	r := Retrier{Delays: []time.Duration{-time.Second}, MaxAttempts: 50}
	r.OnError = func(_ int, _ error, wait time.Duration) { planned = append(planned, wait) }
	runRetrier(t.Context(), r, retrierReturns(errRetrier503, RetryAfter(errRetrier503, -time.Second)))
	if !slices.Equal(planned, make([]time.Duration, 50)) {
		t.Errorf("planned waits of %v, want 50 of 0", planned)
	}
}

func TestRetrierLeavesTimeForTheNextCall(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Retrier{Delays: []time.Duration{time.Second}}
		run := runRetrier(retrierDeadline(t, 1001*time.Millisecond), r, func(ctx context.Context, call int) error {
			if call == 1 {
				return errRetrier503
			}
			time.Sleep(50 * time.Millisecond)
			return ctx.Err()
		})
		if run.err != nil || run.calls != 2 {
			t.Errorf("got %+v, want success on call 2", run)
		}
	})
}

func TestRetrierCountsAttempts(t *testing.T) {
	delays := []time.Duration{time.Second, time.Minute}
	for maxAttempts, calls := range map[int]int{0: 3, 1: 1, 2: 2, 5: 5} {
		synctest.Test(t, func(t *testing.T) {
			run := runRetrier(t.Context(), Retrier{Delays: delays, MaxAttempts: maxAttempts}, func(_ context.Context, call int) error {
				return fmt.Errorf("call %d: %w", call, errRetrier503)
			})
			run.wantFailure(t, calls, fmt.Sprintf("retries exhausted on attempt %d: call %[1]d: 503", calls), ErrRetriesExhausted, errRetrier503)
			for n, wait := range run.waits {
				if entry := delays[min(n, 1)]; wait < entry || wait > 2*entry {
					t.Errorf("wait %d is %v, want %v or up to twice that", n+1, wait, entry)
				}
				run.took -= wait
			}
			if run.took != 0 {
				t.Errorf("waited %v after the last call", run.took)
			}
		})
	}
}

func TestRetrierRepeatsTheTablesLastEntry(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := len(wantRetrierWaits)
		last := wantRetrierWaits[n-1] * wantRetrierUnit
		runs := runRetrierCrowd(t.Context(), Retrier{Delays: []time.Duration{}, MaxAttempts: n + 2}, errRetrier503)
		wantRetrierSpread(t, runs, n, last, 2*last)
	})
}

func TestRetrierRefusesNegativeMaxAttempts(t *testing.T) {
	run := runRetrier(t.Context(), Retrier{MaxAttempts: -1}, retrierReturns(nil))
	run.wantFailure(t, 0, "invalid Retrier: MaxAttempts is -1, and must be 0 or more")
}

func TestRetrierTellsOnErrorOfEveryFailure(t *testing.T) {
	for _, last := range []error{errRetrier503, NoRetry(errRetrier503), RetryAfter(errRetrier503, math.MaxInt64)} {
		synctest.Test(t, func(t *testing.T) {
			errs := []error{errors.New("first"), errors.New("second"), last}
			var waits []time.Duration
			r := Retrier{MaxAttempts: 3, OnError: func(attempt int, err error, wait time.Duration) {
				if waits = append(waits, wait); attempt != len(waits) || !errors.Is(errs[attempt-1], err) {
					t.Errorf("failure %d was reported as attempt %d, %q", len(waits), attempt, err)
				}
			}}
			run := runRetrier(t.Context(), r, retrierReturns(errs...))
			if want := append(run.waits, 0); !slices.Equal(waits, want) {
				t.Errorf("OnError heard of waits %v, want %v", waits, want)
			}
		})
	}
}

func TestRetrierRetriesACallThatTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Retrier{Delays: []time.Duration{0, 0}, AttemptTimeout: time.Second}
		run := runRetrier(t.Context(), r, func(ctx context.Context, _ int) error {
			<-ctx.Done()
			return ctx.Err()
		})
		run.wantFailure(t, 3, "retries exhausted on attempt 3: context deadline exceeded", ErrRetriesExhausted, context.DeadlineExceeded)
		if run.took != 3*time.Second {
			t.Errorf("took %v, want a second for each call", run.took)
		}
	})
}

func TestRetrierEndsACallsContextOnlyUnderAttemptTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration]error{-1: nil, 0: nil, 1: context.Canceled, time.Hour: context.Canceled} {
		synctest.Test(t, func(t *testing.T) {
			var kept context.Context
			err := Retrier{AttemptTimeout: timeout}.Do(t.Context(), func(ctx context.Context) error { kept = ctx; return nil })
			if err != nil || !errors.Is(kept.Err(), want) {
				t.Errorf("AttemptTimeout %v: got %v, and the call's context says %v; want nil, %v", timeout, err, kept.Err(), want)
			}
		})
	}
}

func TestRetrierRetriesAnotherContextsError(t *testing.T) {
	for _, err := range []error{context.Canceled, context.DeadlineExceeded, errors.New("context canceled")} {
		synctest.Test(t, func(t *testing.T) {
			if run := runRetrier(t.Context(), Retrier{}, retrierReturns(err, nil)); run.err != nil || run.calls != 2 {
				t.Errorf("%v: got %+v, want success on call 2", err, run)
			}
		})
	}
}

func TestNoRetryStopsAtOnceHoweverWrapped(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		err := fmt.Errorf("load user: %w", RetryAfter(NoRetry(errRetrier503), time.Second))
		inner := func(ctx context.Context, _ int) error { return runRetrier(ctx, Retrier{}, retrierReturns(err)).err }
		for _, f := range []func(context.Context, int) error{retrierReturns(err), inner} {
			for _, r := range []Retrier{{}, {MaxAttempts: 1}} {
				run := runRetrier(t.Context(), r, f)
				run.wantFailure(t, 1, "load user: not retryable: 503", ErrNotRetryable, errRetrier503)
				if run.took != 0 {
					t.Errorf("took %v, want no wait", run.took)
				}
			}
		}
	})
}

func TestNoRetryOfNilIsSuccess(t *testing.T) {
	if err := NoRetry(nil); err != nil {
		t.Errorf("got %q, want nil", err)
	}
}

func TestRetryAfterOfNilIsAFailure(t *testing.T) {
	run := runRetrier(t.Context(), Retrier{MaxAttempts: 1}, retrierReturns(RetryAfter(nil, 0)))
	run.wantFailure(t, 1, "retries exhausted on attempt 1: retry requested", ErrRetriesExhausted)
}

func TestRetryAfterThatIsTooLongStopsAtOnce(t *testing.T) {
	for _, c := range []struct {
		hint, deadline time.Duration
		maxAttempts    int
	}{
		{24 * time.Hour, 0, 0},
		{wantMaxRetryAfter + 1, 48 * time.Hour, 0},
		{math.MaxInt64, 0, 0},
		{3 * time.Minute, 2 * time.Minute, 0},
		{2 * time.Minute, 2 * time.Minute, math.MaxInt},
	} {
		synctest.Test(t, func(t *testing.T) {
			var planned []time.Duration
			r := Retrier{MaxAttempts: c.maxAttempts, OnError: func(_ int, _ error, wait time.Duration) { planned = append(planned, wait) }}
			run := runRetrier(retrierDeadline(t, c.deadline), r, retrierReturns(RetryAfter(errRetrier503, c.hint)))
			text := fmt.Sprintf("retries exhausted: asked to wait %v, which is too long: 503", c.hint)
			run.wantFailure(t, 1, text, ErrRetriesExhausted, errRetrier503)
			if run.took != 0 || !slices.Equal(planned, []time.Duration{0}) {
				t.Errorf("took %v and planned %v, want no wait", run.took, planned)
			}
		})
	}
}

func TestRetryAfterHoldsForOneWaitOnly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Retrier{Delays: []time.Duration{0}, MaxAttempts: math.MaxInt}
		run := runRetrier(t.Context(), r, retrierReturns(RetryAfter(nil, 24*time.Hour), errRetrier503, nil))
		if run.err != nil || run.waits[0] < 24*time.Hour || run.waits[1] != 0 {
			t.Errorf("got %+v, want a day's wait, then none, then success", run)
		}
	})
}

func TestRetrierDoesNotOverflowOnTheLongestWaits(t *testing.T) {
	for _, c := range []struct{ entry, hint time.Duration }{{math.MaxInt64, 0}, {math.MaxInt64 - 9, 0}, {math.MinInt64, math.MaxInt64}} {
		ctx, cancel := context.WithCancel(t.Context())
		var planned time.Duration
		r := Retrier{Delays: []time.Duration{c.entry}, MaxAttempts: math.MaxInt}
		r.OnError = func(_ int, _ error, wait time.Duration) { planned = wait; cancel() }
		run := runRetrier(ctx, r, retrierReturns(RetryAfter(errRetrier503, c.hint)))
		run.wantFailure(t, 1, "503; context canceled", context.Canceled, errRetrier503)
		if planned < max(c.entry, c.hint) {
			t.Errorf("%+v: planned a wait of %v", c, planned)
		}
	}
}

func TestRetrierMakesNoCallOnAnEndedContext(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	cause := errors.New("shutting down")
	cancel(cause)
	runRetrier(ctx, Retrier{}, retrierReturns(nil)).wantFailure(t, 0, "shutting down; context canceled", context.Canceled, cause)
}

func TestRetrierLetsACancelBeatAZeroWait(t *testing.T) {
	for range 100 { // select picks at random, so one try would prove little
		ctx, cancel := context.WithCancel(t.Context())
		r := Retrier{Delays: []time.Duration{0}, OnError: func(int, error, time.Duration) { cancel() }}
		runRetrier(ctx, r, retrierReturns(errRetrier503)).wantFailure(t, 1, "503; context canceled", context.Canceled, errRetrier503)
	}
}

func TestRetrierReportsADeadlineTheMomentItPasses(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dnsErr := &net.DNSError{Name: "host", Err: "no answer"}
		run := runRetrier(retrierDeadline(t, time.Second), Retrier{Delays: []time.Duration{time.Hour}}, retrierReturns(dnsErr))
		run.wantFailure(t, 1, "lookup host: no answer; context deadline exceeded", context.DeadlineExceeded, dnsErr)
		if run.took != time.Second {
			t.Errorf("took %v, want 1s", run.took)
		}
		// DeadlineExceeded is a net.Error too, and must not be found first.
		var found net.Error
		if !errors.As(run.err, &found) || !errors.Is(found, dnsErr) {
			t.Errorf("errors.As found %v, want f's error", found)
		}
	})
}

func TestRetrierKeepsTheFailureBeforeACallCutShort(t *testing.T) {
	unknown := NoRetry(fmt.Errorf("sent, outcome unknown: %w", context.DeadlineExceeded))
	joined := errors.Join(errors.New("one"), errors.New("two"))
	for _, c := range []struct {
		err  error
		text string
		also error
	}{
		{context.DeadlineExceeded, "context deadline exceeded; 503", context.DeadlineExceeded},
		{unknown, "not retryable: sent, outcome unknown: context deadline exceeded; 503", ErrNotRetryable},
		{joined, "one; two; 503; context deadline exceeded", joined},
	} {
		synctest.Test(t, func(t *testing.T) {
			run := runRetrier(retrierDeadline(t, time.Hour), Retrier{MaxAttempts: 3}, func(ctx context.Context, call int) error {
				if call == 3 {
					<-ctx.Done()
				}
				return []error{errors.New("long ago"), errRetrier503, c.err}[call-1]
			})
			run.wantFailure(t, 3, c.text, context.DeadlineExceeded, errRetrier503, c.also)
		})
	}
}

// A retrierListError panics if it is compared with ==.
type retrierListError []string

func (e retrierListError) Error() string { return e[0] }

func TestRetrierReportsACancelWhateverTheCallReturned(t *testing.T) {
	list := retrierListError{"shutting down"}
	for _, cause := range []error{list, NoRetry(list), RetryAfter(list, time.Second)} {
		ctx, cancel := context.WithCancelCause(t.Context())
		planned := time.Duration(-1)
		r := Retrier{OnError: func(_ int, _ error, wait time.Duration) { planned = wait }}
		run := runRetrier(ctx, r, func(ctx context.Context, _ int) error {
			cancel(cause)
			return context.Cause(ctx) // as net/http does
		})
		if run.calls != 1 || planned != 0 || !errors.Is(run.err, context.Canceled) || !errors.As(run.err, new(retrierListError)) {
			t.Errorf("got %+v and planned %v, want the cancel and f's error at once", run, planned)
		}
		if strings.Count(run.err.Error(), "shutting down") != 1 {
			t.Errorf("got %q, want the cause named once", run.err)
		}
		if errors.Is(run.err, RetryAfter(list, time.Second)) || errors.Is(run.err, NoRetry(list)) {
			t.Errorf("%q matches an error that it does not hold", run.err)
		}
	}
}

func TestRetrierKeepsASuccessAfterACancel(t *testing.T) {
	for _, calls := range []int{1, 2} {
		ctx, cancel := context.WithCancel(t.Context())
		run := runRetrier(ctx, Retrier{Delays: []time.Duration{0}}, func(_ context.Context, call int) error {
			if call < calls {
				return errRetrier503
			}
			cancel()
			return nil
		})
		if run.err != nil || run.calls != calls {
			t.Errorf("got %+v, want success on call %d", run, calls)
		}
	}
}

func TestRetrierKeepsMemoryFlatForAMillionAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const attempts = 1_000_000
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		calls := 0
		err := Retrier{Delays: []time.Duration{0}, MaxAttempts: attempts}.Do(t.Context(), func(context.Context) error {
			if calls++; calls < attempts {
				return errRetrier503
			}
			runtime.GC()
			runtime.ReadMemStats(&after)
			return nil
		})
		if err != nil || after.HeapAlloc > before.HeapAlloc+attempts {
			t.Errorf("got %v, and the heap went from %d to %d bytes", err, before.HeapAlloc, after.HeapAlloc)
		}
	})
}

func TestRetrierLetsAPanicThrough(t *testing.T) {
	defer func() {
		if got := recover(); got != "boom" {
			t.Errorf("recovered %v, want boom", got)
		}
	}()
	_ = Retrier{AttemptTimeout: time.Hour}.Do(t.Context(), func(context.Context) error { panic("boom") })
}

func TestRetrierAllocatesNothingOnSuccess(t *testing.T) {
	allocs := testing.AllocsPerRun(100, func() {
		calls := 0 // on the heap, if f escapes
		_ = Retrier{}.Do(t.Context(), func(context.Context) error { calls++; return nil })
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want none", allocs)
	}
}
