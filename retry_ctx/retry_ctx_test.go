//go:build go1.25

// Tests for retry-toolbox/retry_ctx. They run the real table on
// testing/synctest's clock, where a wait takes no time.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// When you tailor the snippet, change these lines to match.

var wantRetrierWaits = []time.Duration{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

const (
	// The unit of wantRetrierWaits.
	wantRetrierUnit = 100 * time.Millisecond

	// The longest RetryAfter that Do waits for.
	wantMaxRetryAfter = 5 * time.Minute

	// Whether a wait has a random part.
	wantRetrierJitter = true
)

// The numbers in the rule of a RetryGate.
const (
	wantRetryGateTimesUsual      = 2    // how many times usual may be running when a retry starts
	wantRetryGateFirstsPerRetry  = 8    // how many first attempts make room for one more retry
	wantRetryGateMemory          = 1000 // how many call durations usual covers
	wantRetryGateSuccessWeight   = 2    // what a success subtracts from the count
	wantRetryGateFailuresToClose = 10   // the count from which only one retry runs
	wantRetryGateMostFailures    = 20   // the highest count

	wantRetryGateQuiet = 3 * time.Second        // the time with no failure that clears the count
	wantRetryGatePause = 100 * time.Millisecond // the time with no retry after a failed one
)

var (
	errRetrier503   = errors.New("503")
	errRetrierCause = errors.New("shutting down")
)

// A retrierRun is one use of Do: first its inputs, then what it did.
type retrierRun struct {
	retrier  Retrier
	errs     []error       // f returns these in turn, and then repeats the last
	deadline time.Duration // of the context; 0 means none
	cancelIn int           // the call during which the context is cancelled, with errRetrierCause

	err     error
	calls   int
	waits   []time.Duration // between calls
	after   time.Duration   // from the last call to the return
	planned []time.Duration // the waits that OnError was told
}

// do needs synctest's clock. It also checks what OnError is told.
func (run retrierRun) do(t *testing.T) retrierRun {
	ctx, cancel := context.WithCancelCause(t.Context())
	defer cancel(nil)
	if run.deadline != 0 {
		var stop func()
		ctx, stop = context.WithTimeout(ctx, run.deadline)
		defer stop()
	}
	var lastErr error
	skips := 0
	run.retrier.OnError = func(attempt int, err error, wait time.Duration) {
		run.planned = append(run.planned, wait)
		isLastErr := errors.Is(lastErr, err)
		if errors.Is(err, ErrRetrySkipped) {
			skips++
			isLastErr = errors.Is(err, lastErr)
		}
		if attempt != run.calls+skips || !isLastErr {
			t.Errorf("call %d failed with %q, but OnError got %d, %q", run.calls, lastErr, attempt, err)
		}
	}
	last := time.Now()
	run.err = run.retrier.Do(ctx, func(context.Context) error {
		run.calls++
		if run.calls > 1 {
			run.waits = append(run.waits, time.Since(last))
			last = time.Now()
		}
		if run.calls == run.cancelIn {
			cancel(errRetrierCause)
		}
		lastErr = run.errs[min(run.calls, len(run.errs))-1]
		return lastErr
	})
	run.after = time.Since(last)
	return run
}

func runRetrier(t *testing.T, run retrierRun) retrierRun {
	synctest.Test(t, func(t *testing.T) { run = run.do(t) })
	return run
}

// runRetrierCrowd makes the same run on 1,000 goroutines at once. Use no wait of 0 here,
// or after another wait: in Go 1.26, that can crash the race detector under synctest.
func runRetrierCrowd(t *testing.T, run retrierRun) []retrierRun {
	runs := make([]retrierRun, 1000)
	synctest.Test(t, func(t *testing.T) {
		var wg sync.WaitGroup
		for i := range runs {
			wg.Go(func() { runs[i] = run.do(t) })
		}
		wg.Wait()
	})
	return runs
}

// wantFailure checks for an error that has this text and matches each target.
// It must match no other reason to stop.
func (run retrierRun) wantFailure(t *testing.T, calls int, text string, targets ...error) {
	t.Helper()
	if run.calls != calls || fmt.Sprint(run.err) != text {
		t.Fatalf("got %q after %d calls, want %q after %d", run.err, run.calls, text, calls)
	}
	reasons := []error{ErrNotRetryable, ErrRetriesExhausted, context.Canceled, context.DeadlineExceeded}
	for _, target := range append(reasons, targets...) {
		if want := slices.Contains(targets, target); errors.Is(run.err, target) != want {
			t.Fatalf("errors.Is(%q, %q) is not %v", run.err, target, want)
		}
	}
}

// wantStop is wantFailure for a run that must not wait after its last call.
func (run retrierRun) wantStop(t *testing.T, calls int, text string, targets ...error) {
	t.Helper()
	run.wantFailure(t, calls, text, targets...)
	if want := append(run.waits, 0); run.after != 0 || !slices.Equal(run.planned, want) {
		t.Fatalf("returned %v after the last call; OnError was told of waits %v, want %v", run.after, run.planned, want)
	}
}

func (run retrierRun) wantExhausted(t *testing.T, calls int, last error) {
	t.Helper()
	run.wantStop(t, calls, fmt.Sprintf("retries exhausted on attempt %d: %v", calls, last), ErrRetriesExhausted, last)
}

// wantRetrierSpread checks that wait number n of the runs stays between low and high,
// and comes within a tenth of both. The chance that this fails by bad luck is 1 in 10^45.
func wantRetrierSpread(t *testing.T, runs []retrierRun, n int, low, high time.Duration) {
	t.Helper()
	if !wantRetrierJitter {
		high = low
	}
	least := time.Duration(math.MaxInt64)
	most := time.Duration(0)
	for _, run := range runs {
		if len(run.waits) <= n {
			t.Fatalf("stopped after %d calls with %q", run.calls, run.err)
		}
		least = min(least, run.waits[n])
		most = max(most, run.waits[n])
	}
	if slack := (high - low) / 10; least < low || least > low+slack || most > high || most < high-slack {
		t.Fatalf("wait %d runs from %v to %v, want %v to %v", n+1, least, most, low, high)
	}
}

func TestRetrierGivesEveryGoroutineTheWholeTable(t *testing.T) {
	// A RetryAfter of 0 or less must not shorten a wait, or start the table again.
	for _, err := range []error{errRetrier503, RetryAfter(errRetrier503, 0), RetryAfter(errRetrier503, -time.Hour)} {
		runs := runRetrierCrowd(t, retrierRun{errs: []error{err}})
		for n, units := range wantRetrierWaits {
			wantRetrierSpread(t, runs, n, units*wantRetrierUnit, 2*units*wantRetrierUnit)
		}
		for _, run := range runs {
			run.wantExhausted(t, len(wantRetrierWaits)+1, errRetrier503)
		}
	}
}

func TestRetrierChoosesAWait(t *testing.T) {
	const (
		ms    = time.Millisecond
		s     = time.Second
		limit = wantMaxRetryAfter
	)
	for _, c := range []struct {
		name                              string
		entry, deadline, asked, low, high time.Duration
	}{
		{name: "a far deadline changes nothing", entry: s, deadline: time.Hour, low: s, high: 2 * s},
		{name: "jitter takes half of what would remain", entry: s, deadline: 2 * s, low: s, high: 1500 * ms},
		{name: "a shortened wait has jitter too", entry: s, deadline: 300 * ms, low: 150 * ms, high: 225 * ms},
		{name: "a wait that only just fits is shortened", entry: s, deadline: 1004 * ms, low: 502 * ms, high: 753 * ms},
		{name: "at least a tenth of the entry", entry: s, deadline: 120 * ms, low: 100 * ms, high: 110 * ms},
		{name: "RetryAfter and up to a quarter more", entry: s, asked: 4 * s, low: 4 * s, high: 5 * s},
		{name: "RetryAfter within the entry changes nothing", entry: s, asked: s, low: s, high: 2 * s},
		{name: "RetryAfter is not shortened", entry: s, deadline: 10 * s, asked: 9 * s, low: 9 * s, high: 9500 * ms},
		{name: "RetryAfter at the limit", entry: s, asked: limit, low: limit, high: limit * 5 / 4},
		{name: "RetryAfter over the limit but within the entry", entry: 3 * limit, asked: 2 * limit,
			low: 3 * limit, high: 6 * limit},
	} {
		t.Run(c.name, func(t *testing.T) {
			errs := []error{fmt.Errorf("load: %w", RetryAfter(errRetrier503, c.asked)), nil}
			r := Retrier{Delays: []time.Duration{c.entry}}
			runs := runRetrierCrowd(t, retrierRun{retrier: r, errs: errs, deadline: c.deadline})
			wantRetrierSpread(t, runs, 0, c.low, c.high)
		})
	}
}

func TestRetrierCountsAttemptsAndRepeatsTheLastDelay(t *testing.T) {
	delays := []time.Duration{-time.Second, time.Minute} // a negative delay is 0
	last := fmt.Errorf("load: %w", errRetrier503)
	for maxAttempts, calls := range map[int]int{0: 3, 1: 1, 2: 2, 5: 5} {
		r := Retrier{Delays: delays, MaxAttempts: maxAttempts}
		run := runRetrier(t, retrierRun{retrier: r, errs: []error{last}})
		run.wantExhausted(t, calls, last)
		for n, wait := range run.waits {
			if entry := max(delays[min(n, 1)], 0); wait < entry || wait > 2*entry {
				t.Fatalf("wait %d is %v, want %v or up to twice that", n+1, wait, entry)
			}
		}
	}
}

func TestRetrierRefusesNegativeMaxAttempts(t *testing.T) {
	run := runRetrier(t, retrierRun{retrier: Retrier{MaxAttempts: -1}, errs: []error{nil}})
	run.wantFailure(t, 0, "invalid Retrier: MaxAttempts is -1, and must be 0 or more")
}

func TestRetrierRetriesACallThatTimesOut(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Retrier{Delays: []time.Duration{1, 1}, AttemptTimeout: time.Second}
		start := time.Now()
		err := r.Do(t.Context(), func(ctx context.Context) error {
			<-ctx.Done()
			return ctx.Err()
		})
		took := time.Since(start)
		if !errors.Is(err, ErrRetriesExhausted) || took.Round(time.Millisecond) != 3*time.Second {
			t.Fatalf("got %q after %v, want three calls of a second each", err, took)
		}
	})
}

func TestRetrierEndsACallsContextOnlyUnderAttemptTimeout(t *testing.T) {
	for timeout, want := range map[time.Duration]error{-1: nil, 0: nil, 1: context.Canceled} {
		synctest.Test(t, func(t *testing.T) {
			var kept context.Context
			r := Retrier{AttemptTimeout: timeout}
			err := r.Do(t.Context(), func(ctx context.Context) error {
				kept = ctx
				return nil
			})
			if err != nil || !errors.Is(kept.Err(), want) {
				t.Fatalf("AttemptTimeout %v: got %v, and the call's context has %v; want nil and %v",
					timeout, err, kept.Err(), want)
			}
		})
	}
}

func TestRetrierGivesTheCallersContextToTheCall(t *testing.T) {
	type key struct{}
	for _, timeout := range []time.Duration{0, time.Hour} {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithCancel(context.WithValue(t.Context(), key{}, true))
			_ = Retrier{AttemptTimeout: timeout}.Do(ctx, func(callCtx context.Context) error {
				cancel()
				if callCtx.Err() == nil {
					t.Fatalf("AttemptTimeout %v: the caller cancelled, and the call's context did not end", timeout)
				}
				if callCtx.Value(key{}) == nil {
					t.Fatalf("AttemptTimeout %v: the call did not get the context's values", timeout)
				}
				return nil
			})
		})
	}
}

func TestRetrierRetriesOrdinaryFailuresAndKeepsASuccessAfterACancel(t *testing.T) {
	// These context errors come from some other context.
	for _, err := range []error{
		context.Canceled, context.DeadlineExceeded, errors.New("context canceled"), (*net.ParseError)(nil),
	} {
		run := runRetrier(t, retrierRun{errs: []error{err, NoRetry(nil)}, cancelIn: 2})
		if run.err != nil || run.calls != 2 {
			t.Fatalf("%v: got %+v, want success on call 2", err, run)
		}
	}
}

func TestNoRetryStopsAtOnceAndStopsAnOuterRetrier(t *testing.T) {
	err := fmt.Errorf("load user: %w", RetryAfter(NoRetry(errRetrier503), time.Second))
	for _, r := range []Retrier{{MaxAttempts: 1}, {}} { // the second gets the first one's result
		run := runRetrier(t, retrierRun{retrier: r, errs: []error{err}})
		run.wantStop(t, 1, "load user: not retryable: 503", ErrNotRetryable, errRetrier503)
		err = run.err
	}
}

func TestOneNoRetryAmongJoinedErrorsStops(t *testing.T) {
	err := errors.Join(errRetrier503, NoRetry(errRetrierCause))
	runRetrier(t, retrierRun{errs: []error{err}}).wantStop(t, 1, err.Error(), ErrNotRetryable)
}

func TestTheFirstRetryAfterAmongJoinedErrorsCounts(t *testing.T) {
	err := errors.Join(errRetrier503, RetryAfter(nil, time.Minute), RetryAfter(nil, 2*time.Minute))
	run := runRetrier(t, retrierRun{errs: []error{err, nil}})
	if wait := run.waits[0]; wait < time.Minute || wait >= 2*time.Minute {
		t.Fatalf("waited %v, want a minute and its jitter", wait)
	}
}

func TestNoRetryMatchesAnotherCopysErrNotRetryable(t *testing.T) {
	type otherCopy struct{ noRetryError }
	if !errors.Is(NoRetry(errRetrier503), otherCopy{}) || !errors.Is(otherCopy{}, ErrNotRetryable) {
		t.Fatal("the two copies do not match")
	}
}

func TestRetryAfterOfNilIsAFailure(t *testing.T) {
	err := RetryAfter(nil, 0)
	runRetrier(t, retrierRun{retrier: Retrier{MaxAttempts: 1}, errs: []error{err}}).wantExhausted(t, 1, err)
	if fmt.Sprint(err) != "retry requested" {
		t.Fatalf("got %q, want it to say that a retry was requested", err)
	}
}

// A retrierOwnError asks for a wait without RetryAfter, as a caller's own type can.
type retrierOwnError time.Duration

func (e retrierOwnError) Error() string             { return "429" }
func (e retrierOwnError) RetryAfter() time.Duration { return time.Duration(e) }

func TestRetryAfterThatIsTooLongStopsAtOnce(t *testing.T) {
	for _, c := range []struct {
		name            string
		asked, deadline time.Duration
		maxAttempts     int
	}{
		{name: "over the limit", asked: wantMaxRetryAfter + 1},
		{name: "over the limit, before the deadline", asked: wantMaxRetryAfter + 1, deadline: 2 * wantMaxRetryAfter},
		{name: "after the deadline", asked: 3 * time.Minute, deadline: 2 * time.Minute},
		{name: "at the deadline", asked: 2 * time.Minute, deadline: 2 * time.Minute, maxAttempts: math.MaxInt},
	} {
		t.Run(c.name, func(t *testing.T) {
			err := retrierOwnError(c.asked)
			r := Retrier{MaxAttempts: c.maxAttempts}
			run := runRetrier(t, retrierRun{retrier: r, errs: []error{err}, deadline: c.deadline})
			text := fmt.Sprintf("retries exhausted: asked to wait %v, which is too long: 429", c.asked)
			run.wantStop(t, 1, text, ErrRetriesExhausted, err)
		})
	}
}

func TestRetryAfterHasNoLimitUnderMaxIntAndHoldsForOneWait(t *testing.T) {
	r := Retrier{Delays: []time.Duration{time.Second}, MaxAttempts: math.MaxInt}
	errs := []error{RetryAfter(nil, 2*wantMaxRetryAfter), errRetrier503, nil}
	run := runRetrier(t, retrierRun{retrier: r, errs: errs})
	if run.err != nil || run.waits[0] < 2*wantMaxRetryAfter || run.waits[1] > 2*time.Second {
		t.Fatalf("got %+v, want a long wait, then a short one, then success", run)
	}
}

func TestRetrierMakesNoCallOnAnEndedContext(t *testing.T) {
	run := runRetrier(t, retrierRun{errs: []error{nil}, deadline: -1})
	run.wantFailure(t, 0, "context deadline exceeded", context.DeadlineExceeded)
}

func TestRetrierEndsAWaitWithTheContext(t *testing.T) {
	dnsErr := &net.DNSError{Name: "host", Err: "no answer"}
	r := Retrier{Delays: []time.Duration{time.Hour}}
	run := runRetrier(t, retrierRun{retrier: r, errs: []error{dnsErr}, deadline: time.Second})
	run.wantFailure(t, 1, "lookup host: no answer; context deadline exceeded", context.DeadlineExceeded, dnsErr)
	var found net.Error // DeadlineExceeded is a net.Error too, and must not be found first
	if run.after != run.deadline || !errors.As(run.err, &found) || !errors.Is(found, dnsErr) {
		t.Fatalf("errors.As found %v after %v, want f's error at the deadline", found, run.after)
	}
}

func TestRetrierReportsTheCauseOfACancelDuringAWait(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	r := Retrier{OnError: func(int, error, time.Duration) { cancel(errRetrierCause) }}
	if err := r.Do(ctx, func(context.Context) error { return errRetrier503 }); !errors.Is(err, errRetrierCause) {
		t.Fatalf("got %q, want it to match the cause", err)
	}
}

func TestRetrierReportsACancelItsCauseAndTheFailureBeforeIt(t *testing.T) {
	unknown := fmt.Errorf("outcome unknown: %w", context.Canceled)
	for _, c := range []struct {
		name, text string
		err, also  error
	}{
		{name: "ctx.Err", err: context.Canceled, text: "context canceled; 503; shutting down"},
		{name: "the cause", err: errRetrierCause, text: "shutting down; 503; context canceled"},
		{name: "NoRetry", err: NoRetry(unknown), also: ErrNotRetryable,
			text: "not retryable: outcome unknown: context canceled; 503; shutting down"},
		{name: "two lines", err: errors.Join(unknown, errRetrierCause),
			text: "outcome unknown: context canceled; shutting down; 503"},
		{name: "a nil pointer", err: (*net.ParseError)(nil), text: "<nil>; 503; shutting down; context canceled"},
	} {
		t.Run(c.name, func(t *testing.T) {
			errs := []error{errors.New("long ago"), errRetrier503, c.err}
			run := runRetrier(t, retrierRun{retrier: Retrier{MaxAttempts: 3}, errs: errs, cancelIn: 3})
			run.wantStop(t, 3, c.text, context.Canceled, errRetrierCause, errRetrier503, c.err, cmp.Or(c.also, c.err))
		})
	}
}

// holdRetryGate starts callers whose retry hangs until ctx ends, and returns how
// many of those retries the gate let start. It needs synctest's clock, as do the helpers below.
func holdRetryGate(ctx context.Context, gate *RetryGate, callers int) int {
	holding := make(chan bool, callers)
	r := Retrier{Gate: gate, Delays: []time.Duration{time.Nanosecond}}
	for range callers {
		isRetry := false
		go r.Do(ctx, func(ctx context.Context) error { //nolint:errcheck // It always fails.
			if isRetry {
				holding <- true
				<-ctx.Done()
			}
			isRetry = true
			return errRetrier503
		})
	}
	time.Sleep(time.Millisecond)
	return len(holding)
}

// wantRetryGateRoom checks how many retries can run at once, and then cancels them.
func wantRetryGateRoom(t *testing.T, gate *RetryGate, least, most int) {
	t.Helper()
	ctx, cancel := context.WithCancel(t.Context())
	got := holdRetryGate(ctx, gate, most+10)
	cancel()
	synctest.Wait()
	if got < least || got > most {
		t.Fatalf("%d retries ran at once, want %d to %d", got, least, most)
	}
}

// teachRetryGate keeps a number of calls running, for some rounds. Each call succeeds.
func teachRetryGate(gate *RetryGate, atOnce, rounds int) {
	work := func(context.Context) error {
		time.Sleep(time.Second)
		return nil
	}
	var callers sync.WaitGroup
	for range atOnce {
		time.Sleep(time.Millisecond) // so that no two calls end at the same instant
		callers.Go(func() {
			for range rounds {
				_ = Retrier{Gate: gate}.Do(context.Background(), work)
			}
		})
	}
	callers.Wait()
}

// hangRetryGateFirsts starts first attempts that run until the test ends.
func hangRetryGateFirsts(t *testing.T, gate *RetryGate, count int) {
	hang := func(ctx context.Context) error {
		<-ctx.Done()
		return ctx.Err()
	}
	for range count {
		go Retrier{Gate: gate}.Do(t.Context(), hang) //nolint:errcheck // It always fails.
	}
	synctest.Wait()
}

// endRetryGateRetries makes some retries, one after another, that each return err.
func endRetryGateRetries(t *testing.T, gate *RetryGate, count int, err error) {
	r := Retrier{Gate: gate, Delays: []time.Duration{time.Nanosecond}}
	for range count {
		retrierRun{retrier: r, errs: []error{errRetrier503, err}}.do(t)
		time.Sleep(wantRetryGatePause)
	}
}

func TestRetryGateRunsOnlyItsSlotsAtOnceAndGetsThemBack(t *testing.T) {
	for _, slots := range []int{1, 3, 100} {
		synctest.Test(t, func(t *testing.T) {
			gate := &RetryGate{Slots: slots}
			teachRetryGate(gate, 10, 10) // neither the traffic nor the failures may matter
			endRetryGateRetries(t, gate, wantRetryGateMostFailures, errRetrier503)
			wantRetryGateRoom(t, gate, slots, slots)
			wantRetryGateRoom(t, gate, slots, slots)
		})
	}
}

func TestRetryGateSizesItselfByTheCallsThatUsuallyRun(t *testing.T) {
	const usual = 20
	const room = wantRetryGateTimesUsual * usual
	for _, c := range []struct {
		name        string
		then        func(*testing.T, *RetryGate)
		least, most int
	}{
		{name: "steady traffic", then: func(*testing.T, *RetryGate) {}, least: room, most: room},
		{name: "first attempts take up room", least: room / 2, most: room / 2,
			then: func(t *testing.T, gate *RetryGate) { hangRetryGateFirsts(t, gate, room/2) }},
		{name: "a short pile-up hardly counts", least: room, most: room * 11 / 10,
			then: func(_ *testing.T, gate *RetryGate) { teachRetryGate(gate, 20*usual, 1) }},
		{name: "old traffic is forgotten", least: 1, most: room / 10,
			then: func(_ *testing.T, gate *RetryGate) { teachRetryGate(gate, 1, 3*wantRetryGateMemory) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gate := new(RetryGate)
				teachRetryGate(gate, usual+1, wantRetryGateMemory) // each call sees usual others
				c.then(t, gate)
				wantRetryGateRoom(t, gate, c.least, c.most)
			})
		})
	}
}

func TestRetryGateMakesRoomForNewTrafficUntilARetryFails(t *testing.T) {
	const each = wantRetryGateFirstsPerRetry
	for _, c := range []struct {
		name                   string
		firsts, failures, want int
	}{
		{name: "no traffic", want: 1},
		{name: "a little traffic", firsts: each - 1, want: 1},
		{name: "much traffic", firsts: 5 * each, want: 6},
		{name: "much traffic, after a retry failed", firsts: 5 * each, failures: 1, want: 1},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gate := new(RetryGate)
				endRetryGateRetries(t, gate, c.failures, errRetrier503)
				hangRetryGateFirsts(t, gate, c.firsts)
				wantRetryGateRoom(t, gate, c.want, c.want)
			})
		})
	}
}

func TestRetryGateRunsOneRetryAtATimeWhileRetriesKeepFailing(t *testing.T) {
	const (
		usual   = 3
		toClose = wantRetryGateFailuresToClose
		quiet   = wantRetryGateQuiet - wantRetryGatePause
	)
	const room = wantRetryGateTimesUsual * usual
	const toOpen = (wantRetryGateMostFailures-toClose)/wantRetryGateSuccessWeight + 1
	for _, c := range []struct {
		name                          string
		before, failures, after, want int           // before and after are retries that return answer
		answer, first                 error         // first is the result of a first attempt that follows them all
		wait                          time.Duration // after that, and after the pause
	}{
		{name: "a few failures", failures: toClose - 1, want: room},
		{name: "many failures", failures: toClose, want: 1},
		{name: "old successes are not saved up", before: 100, failures: toClose, want: 1},
		{name: "too few successes after an outage", failures: 100, after: toOpen - 1, want: 1},
		{name: "enough successes after an outage", failures: 100, after: toOpen, want: room},
		{name: "NoRetry is a success", failures: 100, after: toOpen, answer: NoRetry(errRetrier503), want: room},
		{name: "but not from a first attempt", failures: toClose, first: NoRetry(errRetrier503), want: 1},
		{name: "too soon after the last failure", failures: 100, wait: quiet - 1, want: 1},
		{name: "long after the last failure", failures: 100, wait: quiet, want: room},
		{name: "a first attempt's failure counts", failures: 100, first: errRetrier503, wait: quiet, want: 1},
		{name: "NoRetry is no failure", failures: 100, first: NoRetry(errRetrier503), wait: quiet, want: room},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				gate := new(RetryGate)
				teachRetryGate(gate, usual+1, wantRetryGateMemory)
				endRetryGateRetries(t, gate, c.before, c.answer)
				endRetryGateRetries(t, gate, c.failures, errRetrier503)
				endRetryGateRetries(t, gate, c.after, c.answer)
				retrierRun{retrier: Retrier{Gate: gate, MaxAttempts: 1}, errs: []error{c.first}}.do(t)
				time.Sleep(c.wait)
				wantRetryGateRoom(t, gate, c.want, c.want)
			})
		})
	}
}

func TestRetryGateClosesForAMomentAfterARetryFails(t *testing.T) {
	const pause = wantRetryGatePause
	retryFails := retrierRun{errs: []error{errRetrier503}}
	for _, c := range []struct {
		name      string
		others    []retrierRun // what other callers did first, each with two attempts
		after     time.Duration
		wantCalls int
	}{
		{name: "in the pause", others: []retrierRun{retryFails}, after: pause - 1, wantCalls: 1},
		{name: "after the pause", others: []retrierRun{retryFails}, after: pause, wantCalls: 2},
		{name: "a success ends the pause", others: []retrierRun{retryFails, {errs: []error{nil}}}, wantCalls: 2},
		{name: "a permanent error", others: []retrierRun{{errs: []error{errRetrier503, NoRetry(errRetrier503)}}},
			wantCalls: 2},
		{name: "a caller's cancel", others: []retrierRun{{errs: []error{errRetrier503}, cancelIn: 2}}, wantCalls: 2},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := Retrier{Gate: new(RetryGate), Delays: []time.Duration{0}}
				for _, other := range c.others {
					other.retrier = r
					other.do(t)
				}
				time.Sleep(c.after)
				if run := (retrierRun{retrier: r, errs: []error{errRetrier503, nil}}).do(t); run.calls != c.wantCalls {
					t.Fatalf("got %v after %d calls, want %d", run.err, run.calls, c.wantCalls)
				}
			})
		})
	}
}

func TestRetryGateTakesARetryThatReachesTheDeadlineAsAFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := new(RetryGate)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		holdRetryGate(ctx, gate, 1)
		time.Sleep(time.Second)
		wantRetryGateRoom(t, gate, 0, 0)
	})
}

func TestRetryGateOpensWhenASlowRetrySucceeds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Retrier{Gate: &RetryGate{Slots: 2}, Delays: []time.Duration{time.Nanosecond}}
		calls := 0
		_ = r.Do(t.Context(), func(context.Context) error {
			calls++
			if calls == 1 {
				return errRetrier503
			}
			retrierRun{retrier: r, errs: []error{errRetrier503}}.do(t) // meanwhile, another retry fails
			return nil
		})
		wantRetryGateRoom(t, r.Gate, 2, 2)
	})
}

func TestRetryGateSkipsARetryAndItsCallerGoesOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := &RetryGate{Slots: 1}
		holdRetryGate(t.Context(), gate, 1)
		r := Retrier{Gate: gate, Delays: []time.Duration{time.Second}, MaxAttempts: 4}
		run := retrierRun{retrier: r, errs: []error{RetryAfter(errRetrier503, time.Minute)}}.do(t)
		const text = "retries exhausted on attempt 4: retry skipped: 503"
		run.wantFailure(t, 1, text, ErrRetriesExhausted, ErrRetrySkipped, errRetrier503)
		if len(run.planned) != 4 || run.after != run.planned[0]+run.planned[1]+run.planned[2] {
			t.Fatalf("returned after %v; OnError was told of waits %v", run.after, run.planned)
		}
		if run.planned[0] < time.Minute || run.planned[1] > 2*time.Second {
			t.Fatalf("waited %v, want the minute that was asked for once, and then the table", run.planned)
		}
	})
}

func TestRetryGateTakesAnInnerLoopsSkipAsAnOrdinaryFailure(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := Retrier{Gate: new(RetryGate), Delays: []time.Duration{time.Second}, MaxAttempts: 4}
		holdRetryGate(t.Context(), r.Gate, 1)
		inner := r.Do(t.Context(), func(context.Context) error { return errRetrier503 })
		start := time.Now()
		_ = r.Do(t.Context(), func(context.Context) error { return RetryAfter(inner, time.Minute) })
		if took := time.Since(start); took < time.Minute || took >= 2*time.Minute {
			t.Fatalf("took %v, want the minute that was asked for only once", took)
		}
	})
}

func TestRetryGateLetsASkippedCallerSucceedLater(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		gate := &RetryGate{Slots: 1}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		holdRetryGate(ctx, gate, 1)
		// With no wait at all between skips, this would use all its attempts at once.
		r := Retrier{Gate: gate, Delays: []time.Duration{0}, MaxAttempts: 10_000}
		if run := (retrierRun{retrier: r, errs: []error{errRetrier503, nil}}).do(t); run.err != nil || run.calls != 2 {
			t.Fatalf("got %v after %d calls, want success on call 2", run.err, run.calls)
		}
	})
}

func TestRetryGateNeverSkipsALoneCallerEvenIfTestsShareIt(t *testing.T) {
	gate := new(RetryGate)
	delays := []time.Duration{wantRetryGatePause}
	for _, r := range append(slices.Repeat([]Retrier{{Gate: gate, Delays: delays}}, 10), Retrier{Gate: gate}) {
		if run := runRetrier(t, retrierRun{retrier: r, errs: []error{errRetrier503}}); run.calls != len(run.planned) {
			t.Fatalf("%d of %d attempts ran", run.calls, len(run.planned))
		}
	}
}

func TestRetryGateRefusesNegativeSlots(t *testing.T) {
	run := runRetrier(t, retrierRun{retrier: Retrier{Gate: &RetryGate{Slots: -1}}, errs: []error{nil}})
	run.wantFailure(t, 0, "invalid RetryGate: Slots is -1, and must be 0 or more")
}

func TestRetrierLetsAPanicThrough(t *testing.T) {
	defer func() {
		if got := recover(); got != "boom" {
			t.Fatalf("recovered %v, want boom", got)
		}
	}()
	r := Retrier{AttemptTimeout: time.Hour}
	_ = r.Do(t.Context(), func(context.Context) error { panic("boom") })
}
