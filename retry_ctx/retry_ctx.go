// Retry for a service: deadlines, jitter, Retry-After, and errors that say why it stopped.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_ctx, revision 6
//
// The waits are tenths of a second, plus a random part (jitter): 13 calls, with
// 33 to 66 s of waiting in all.
//
//	var dbGate RetryGate // one for each service, shared by all of its callers
//
//	r := Retrier{Gate: &dbGate, AttemptTimeout: 5 * time.Second}
//	err := r.Do(ctx, func(ctx context.Context) error {
//		return db.PingContext(ctx) // or NoRetry(err), or RetryAfter(err, wait)
//	})
//
// Nothing is logged. This copy is yours: see "Tailor it" at the end.
//
// For an *http.Client, add retry-toolbox/retry_ctx/retry_http.go. For a script,
// take retry-toolbox/retry. For a lock, take retry-toolbox/retry_sqlite_delays.
// There is no circuit breaker here, and Do never runs two calls of f at once.
//
// Do not retry work that is unsafe to do twice, such as a payment with no
// idempotency key: a call that timed out may still have succeeded. If f retries
// too, 13 calls become 169, unless f returns NoRetry(inner.Do(...)). If new calls
// keep arriving, retries can keep a server overloaded: see RetryGate. It is the last
// part of this file, and you need not read it if you use no gate.

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"time"
)

// retrierDelays is the wait after each failed call, in units of retrierUnit. It is
// a table and not a formula, so that you can read it and change one wait. The numbers
// are from SQLite's busy handler, and using them in a retry is Bill Mill's idea.
// The shape of Retrier follows ynori7/trytryagain.
var retrierDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

// Running total:         1  3  8  18  33  53  78 103 128 178 228  328

const retrierUnit = 100 * time.Millisecond

// maxRetryAfter is the longest [RetryAfter] that Do waits for. That wait comes
// from a server, and a caller with no deadline should not be blocked for a day.
const maxRetryAfter = 5 * time.Minute

// ErrNotRetryable is in every error made by [NoRetry].
var ErrNotRetryable error = noRetryError{}

// ErrRetriesExhausted is in the error that [Retrier.Do] returns when it has no
// attempts left, or was asked to wait longer than it can.
var ErrRetriesExhausted = errors.New("retries exhausted")

// A Retrier says how to retry. Its zero value is ready to use. Do changes
// nothing in it but its Gate, so many goroutines can share one Retrier.
type Retrier struct {
	// Delays is the wait after each failed call. Empty means the table above.
	// Give each entry its unit, because {1, 2, 5} would be nanoseconds:
	//
	//	[]time.Duration{time.Second, 2 * time.Second, 5 * time.Second}
	//
	// Do adds a random 0 to 100%. An entry is not a minimum: Do shortens it
	// when ctx's deadline is near. For a minimum, return [RetryAfter] from f.
	Delays []time.Duration

	// MaxAttempts is the total number of calls, including any that Gate skips.
	// 0 means one more than the number of delays. With more, the last delay
	// repeats. A negative number is an error.
	//
	// math.MaxInt means "until ctx ends". Set it if your deadline is longer
	// than 30 s, or the default 13 calls can end long before the deadline. But in a
	// service under steady load, more attempts make an overload worse.
	MaxAttempts int

	// AttemptTimeout, if positive, is a deadline on the context of each call.
	// A call that times out is retried. f must obey that context, because Do
	// always waits for f to return. The context ends when f returns, so read
	// and close an HTTP response's body inside f.
	AttemptTimeout time.Duration

	// OnError, if set, is called after every attempt that failed or was skipped,
	// including the last. attempt counts from 1. wait is the wait that is planned
	// next, or 0 if there is none. ctx may end during that wait, so only Do's
	// result tells you that Do gave up.
	//
	// OnError runs on Do's goroutine. Be careful when you log err: net/http
	// puts the whole URL in its errors, with any key in the path or the query.
	OnError func(attempt int, err error, wait time.Duration)

	// Gate, if set, limits the retries of all the callers that share it.
	Gate *RetryGate
}

// Do calls f until it returns nil. It stops sooner when
//   - f returns [NoRetry]: the error matches [ErrNotRetryable];
//   - no attempt is left, or a [RetryAfter] is too long: it matches [ErrRetriesExhausted];
//   - ctx ends: it matches ctx.Err() and [context.Cause].
//
// In each case, [errors.Is] and [errors.As] also find f's last error. That error
// can be a DeadlineExceeded too, so check ctx.Err() to learn whether ctx ended.
// A panic in f is not recovered.
//
// Each call of f must start from the beginning. Open files and build requests
// inside f. A reader that was made outside f is empty after the first call, and
// a file or a buffer that was opened outside f keeps the output of a failed call.
func (r Retrier) Do(ctx context.Context, f func(context.Context) error) error {
	var previous error // a list of all failures would grow without limit
	for attempt := 1; ; attempt++ {
		// Check before every call. The select below is not enough: when the
		// timer and ctx are both ready, select picks one at random.
		if stop := r.checkStart(ctx, previous); stop != nil {
			return stop
		}
		err := r.Gate.pass(ctx, previous, func() error { return r.call(ctx, f) })
		if err == nil {
			// This is a success even if ctx has just ended. The work is done,
			// and a caller that got an error would do it again.
			return nil
		}

		wait, stop := r.plan(ctx, attempt, err, previous)
		if r.OnError != nil {
			r.OnError(attempt, err, wait)
		}
		if stop != nil {
			return stop
		}

		previous = err
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
}

// checkStart returns the reason why no call may start, or nil. previous is the last failure, or nil.
func (r Retrier) checkStart(ctx context.Context, previous error) error {
	switch {
	case r.MaxAttempts < 0:
		return fmt.Errorf("invalid Retrier: MaxAttempts is %d, and must be 0 or more", r.MaxAttempts)
	case r.Gate != nil && r.Gate.Slots < 0:
		return fmt.Errorf("invalid RetryGate: Slots is %d, and must be 0 or more", r.Gate.Slots)
	case ctx.Err() != nil:
		return &retrierEndedError{[]error{previous, context.Cause(ctx), ctx.Err()}}
	}
	return nil
}

// call runs f once. It is a separate function so that cancel runs after each
// call, and not only when Do returns.
func (r Retrier) call(ctx context.Context, f func(context.Context) error) error {
	if r.AttemptTimeout <= 0 {
		return f(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, r.AttemptTimeout)
	defer cancel()
	return f(ctx)
}

// plan decides what follows a call that failed with err: a wait, or the error to
// stop with. previous is the failure before err, or nil.
func (r Retrier) plan(ctx context.Context, attempt int, err, previous error) (wait time.Duration, stop error) {
	switch {
	case ctx.Err() != nil:
		// Check ctx.Err(), because an interrupted call can return any error.
		// Keep previous too, or "deadline exceeded" would hide the 503 before it.
		return 0, &retrierEndedError{[]error{err, previous, context.Cause(ctx), ctx.Err()}}
	case errors.Is(err, ErrNotRetryable):
		// Return all of err. Removing the NoRetry would also remove the
		// text that f wrapped around it, and an outer Do would retry.
		return 0, err
	case attempt >= cmp.Or(r.MaxAttempts, len(r.delays())+1):
		return 0, fmt.Errorf("%w on attempt %d: %w", ErrRetriesExhausted, attempt, err)
	}
	return r.nextWait(ctx, attempt, err)
}

// nextWait returns the wait after a call that failed with err. If err asks for
// a wait that is too long, it returns the error that Do stops with.
func (r Retrier) nextWait(ctx context.Context, attempt int, err error) (time.Duration, error) {
	// 1. Take the table's entry.
	delays := r.delays()
	wait := max(delays[min(attempt, len(delays))-1], 0)

	// 2. Under a deadline, take at most half of the time left. A wait that ends
	// after the deadline would miss a service that came back in time. Take at
	// least a tenth of the entry, or the last calls would come very close
	// together. For an entry of 10 s:
	//
	//	time left   60   20    8    4    2   0.5
	//	wait        10   10    4    2    1    1, and the deadline ends it
	left := time.Duration(math.MaxInt64)
	deadline, hasDeadline := ctx.Deadline()
	if hasDeadline {
		left = time.Until(deadline)
		wait = max(min(wait, left/2), wait/10)
	}
	jitter := wait

	// 3. Take at least the wait that err asks for. It can only make the wait
	// longer, so "Retry-After: 0" cannot cause a loop with no waits. If it is too
	// long, stop now: the caller can still use the time left for other work.
	var asked interface{ RetryAfter() time.Duration }
	if errors.As(err, &asked) && asked.RetryAfter() > wait {
		wait = asked.RetryAfter()
		jitter = wait / 4 // the server chose this time, so stay close to it
		reachesDeadline := hasDeadline && wait >= left
		isOverLimit := wait > maxRetryAfter && r.MaxAttempts != math.MaxInt
		if reachesDeadline || isOverLimit {
			return 0, fmt.Errorf("%w: asked to wait %v, which is too long: %w", ErrRetriesExhausted, wait, err)
		}
	}

	// 4. Add jitter, so that clients that failed together do not retry together.
	// It is never subtracted, so no call comes sooner than the server asked. It
	// takes at most half of the time that would remain. That leaves time for the
	// next call, and the sum cannot overflow.
	jitter = max(min(jitter, (left-wait)/2), 0)
	return wait + rand.N(jitter+1), nil //nolint:gosec // Jitter does not need secure random numbers.
}

// delays returns r.Delays, or the default table if r.Delays is empty.
func (r Retrier) delays() []time.Duration {
	if len(r.Delays) > 0 {
		return r.Delays
	}
	delays := make([]time.Duration, len(retrierDelays))
	for i, units := range retrierDelays {
		delays[i] = time.Duration(units) * retrierUnit
	}
	return delays
}

// NoRetry marks err as permanent, such as a 404. It stops Do at once, even when
// it is wrapped, or is only one of several joined errors. It stops any outer Do too.
// NoRetry(nil) is nil, so "return NoRetry(call())" works.
//
// The mark stays in the error that Do returns, so a library that returns that
// error stops its callers' loops too. To keep the mark inside, save the error
// before it is marked, and return that:
//
//	var last error
//	err := r.Do(ctx, func(ctx context.Context) error {
//		if last = call(ctx); isPermanent(last) {
//			return NoRetry(last)
//		}
//		return last
//	})
//	if isPermanent(last) {
//		return last
//	}
//	return err
func NoRetry(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotRetryable, err)
}

// noRetryError is the type of ErrNotRetryable. A program may have copies of this
// file in several packages, each with its own ErrNotRetryable. They match each
// other by the NoRetry method, so one copy's Do obeys another copy's NoRetry.
type noRetryError struct{}

func (noRetryError) Error() string { return "not retryable" }
func (noRetryError) NoRetry() bool { return true }

func (noRetryError) Is(target error) bool {
	other, ok := target.(interface{ NoRetry() bool })
	return ok && other.NoRetry()
}

// RetryAfter marks err with the shortest wait before the next call, as a
// Retry-After header does. Do gives up at once if that would extend its wait to
// ctx's deadline, or beyond maxRetryAfter. maxRetryAfter does not apply when
// MaxAttempts is math.MaxInt. RetryAfter(nil, wait) is a failure too.
//
// Do obeys any error with the method "RetryAfter() time.Duration", such as your
// own type or one from another copy of this file. The outermost one counts. Among
// joined errors, the first one counts, even if a later one asks for a longer wait.
func RetryAfter(err error, wait time.Duration) error {
	if err == nil {
		err = errors.New("retry requested")
	}
	return &retryAfterError{err, wait}
}

// A retryAfterError is always used as a pointer. errors.Is compares errors with
// ==, which would panic on this struct if the error inside it held a slice.
type retryAfterError struct {
	error
	wait time.Duration
}

func (e *retryAfterError) Unwrap() error             { return e.error }
func (e *retryAfterError) RetryAfter() time.Duration { return e.wait }

// A retrierEndedError joins f's failures with the reason why the context ended.
// The failures come first, so that errors.As finds them first. The cause and
// ctx.Err() are both kept, because they can differ.
type retrierEndedError struct{ errs []error }

func (e *retrierEndedError) Unwrap() error { return errors.Join(e.errs...) }

// Error returns one line, and leaves out any text that the line already has.
// errors.Join prints a line for each error, and most would say "context canceled".
func (e *retrierEndedError) Error() string {
	text := ""
	for _, err := range e.errs {
		if more := fmt.Sprint(err); err != nil && !strings.Contains(text, more) {
			text += more + "\n"
		}
	}
	return strings.ReplaceAll(strings.TrimSpace(text), "\n", "; ")
}

// A RetryGate prevents a retry storm. During an outage, callers that wait to retry
// pile up. When the server comes back, their retries and the new calls overload it, so
// more calls time out and are retried. Longer waits and jitter do not end this.
//
// A gate never limits a first attempt. It learns two numbers from the attempts that end.
//
// The first is the usual load (the field usual): how many other first attempts run beside
// one that succeeds. It is a slow mean, over about 1,000 call durations, and it starts at 0.
//
// The second is a count of failures, from 0 to 20:
//   - A retry that fails adds 1.
//   - A retry that succeeds, or returns [NoRetry], subtracts 2.
//   - After 3 s with no failure, the count goes back to 0 when the next attempt ends.
//   - NoRetry and a cancelled ctx are not failures.
//
// A retry may start if
//   - no other retry is running; or
//   - the count is under 10, and the running attempts are at most twice the usual load; or
//   - the count is 0, and at most one retry is running for each eight first attempts.
//
// But after a retry fails, none starts for 100 ms. A success, or a retry's NoRetry, ends that pause.
// The pause can skip even a lone caller, if a delay is under 100 ms or the deadline is under a second.
//
// A retry that may not start is skipped: it uses up an attempt, and its caller goes
// on to the next wait. Giving up would miss the recovery. A queue would start the
// retry too near its deadline, and waste the server's work.
//
// How to choose:
//   - Use no gate if the whole process has a fixed number of workers, from one to dozens. They
//     cannot pile up, and a gate only slows or fails them. Use none for long polls and open streams.
//   - Use a gate if new callers keep arriving, as in a server's handlers, even if each limits its
//     own calls. Give f a deadline, because an attempt counts as running until f returns.
//   - Set Slots to 10 if hundreds start at once, as in a fan-out or a wave of dials. Otherwise they
//     retry one at a time. Ten slots finish about 300 s of work (1,000 calls of 300 ms), and less
//     after a long outage or if the deadline is under a minute. For more, run fewer at once.
//   - Also set Slots if slow calls come rarely or in bursts, if first attempts usually fail
//     (a 202), or if some attempts hang. A gate cannot learn its limit then.
//   - Calls that always fail, such as those to one broken route, keep the count high,
//     and hold back all other retries. Give them their own gate, or set Slots.
//
// After an outage, a gate needs a few seconds plus a few call durations to serve all who
// wait. A caller with a shorter deadline can still fail.
//
// Each process may always run one retry, or its Slots, or with no gate one for each worker.
// Too many of these retries still cause a storm. As a rule of thumb, keep their total under this:
//
//	the server's spare requests a second * the timeout of an attempt in seconds / 2
//
// That timeout is how soon a slow attempt fails, by AttemptTimeout or by a proxy's 504.
// With 30 requests a second to spare and a timeout of 1 s, that allows 15 retries:
// 15 processes, or 3 with 5 Slots or workers each. With 40 processes, far more calls fail than with
// no retry. The server also needs room to run all slots at once, or its other callers fail.
//
// A server with more callers than the rule allows must refuse work itself. So must one with
// very little to spare and a short timeout, where even one process can do worse than no retry.
//
// The zero value is ready to use. Make one for each service, and a new one for each
// test. Do not copy or change a gate after its first use.
type RetryGate struct {
	// Slots, if positive, is the most retries that may run at once. It replaces the three
	// conditions above, and only the pause of 100 ms remains. Keep it within the rule of
	// thumb above. The server must also have room to run this many more requests at once.
	// A negative number is an error.
	Slots int

	firsts  atomic.Int64 // how many first attempts are running
	retries atomic.Int64 // how many retries are running

	mu       sync.Mutex // it guards the fields below; the method record updates them
	usual    float64    // the mean of firsts over time, as another call sees it
	seen     float64    // how much time usual covers, in units of one call's duration
	failures int        // the count of failed retries
	failedAt time.Time  // when any attempt last failed
	pausedAt time.Time  // when a retry last failed; zero once the pause has been ended
}

// The numbers in the rule of a [RetryGate].
const (
	// A retry may start while at most retryGateTimesUsual times the usual load is running.
	// More than that means that the server is falling behind.
	retryGateTimesUsual = 2

	// retryGateFirstsPerRetry is how many running first attempts make room for one more
	// retry. That room is for traffic that grows faster than the usual load does.
	retryGateFirstsPerRetry = 8

	// retryGateMemory is about how many call durations the usual load covers. It is long,
	// so that an overload does not soon look usual.
	retryGateMemory = 1000

	// retryGateSuccessWeight is what a successful retry subtracts from the count. With 2,
	// the count grows only if more than two retries in three fail.
	retryGateSuccessWeight = 2

	// retryGateFailuresToClose is the count from which only one retry runs at a time.
	// A few unlucky retries do not reach it.
	retryGateFailuresToClose = 10

	// retryGateMostFailures is the highest count. So a few successes open the gate again,
	// however long the outage was.
	retryGateMostFailures = 20

	// retryGateQuiet is the time with no failure after which the count goes to 0. With
	// less, a gate opens while the server's queue is still long.
	retryGateQuiet = 3 * time.Second

	// retryGatePause is how long no retry starts after one has failed. It equals the
	// table's first wait, so that a lone caller is normally not skipped.
	retryGatePause = 100 * time.Millisecond
)

// ErrRetrySkipped is in the error of an attempt that a [RetryGate] did not let
// run. That error also matches the last real failure.
var ErrRetrySkipped = errors.New("retry skipped")

// pass returns the result of try, unless g skips it. previous is the failure
// before this attempt, or nil for a first attempt. A nil g skips nothing.
func (g *RetryGate) pass(ctx context.Context, previous error, try func() error) error {
	switch {
	case g == nil:
		return try()
	case previous == nil:
		g.firsts.Add(1)
		defer g.firsts.Add(-1)
	case g.admitRetry():
		defer g.retries.Add(-1)
	default:
		return retryGateSkipped(previous)
	}
	err := try()
	g.record(ctx, previous != nil, err)
	return err
}

// admitRetry reports whether a retry may start. If it may, it now counts as running.
func (g *RetryGate) admitRetry() bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	firsts := g.firsts.Load()
	retries := g.retries.Load()

	// When a server falls behind, its answers come later, and so more attempts are running.
	serverKeepsUp := float64(firsts+retries) <= retryGateTimesUsual*g.usual

	// Retries that keep failing only add load. This also corrects a usual that is too high.
	retriesHelp := g.failures < retryGateFailuresToClose

	// Traffic can grow faster than usual does. So while retries succeed, a few more may run.
	fitsNewTraffic := g.failures == 0 && retries <= firsts/retryGateFirstsPerRetry

	// There is always room for one retry, so that the gate notices a recovery.
	hasRoom := retries == 0 || (serverKeepsUp && retriesHelp) || fitsNewTraffic
	if g.Slots > 0 {
		hasRoom = retries < int64(g.Slots)
	}

	// Retries that fail quickly do not pile up, so only a pause limits them.
	// Abs ignores a pausedAt that is far in the future, as it is when the clock goes back.
	isPaused := time.Since(g.pausedAt).Abs() < retryGatePause
	if isPaused || !hasRoom {
		return false
	}
	g.retries.Add(1)
	return true
}

// record learns from an attempt that has returned err, and still counts as running.
func (g *RetryGate) record(ctx context.Context, isRetry bool, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()

	// Forget old failures. Time decides, because some first attempts succeed in an overload too.
	// Also forget a failure in the future: the clock goes back for each test under testing/synctest.
	if g.failures > 0 && (time.Since(g.failedAt) >= retryGateQuiet || g.failedAt.After(time.Now())) {
		g.failures = 0
		g.pausedAt = time.Time{}
	}

	switch {
	case isRetry && (err == nil || errors.Is(err, ErrNotRetryable)):
		// NoRetry counts as a success, because it is often an answer, such as a 404. RetryTransport
		// also returns it for a failed write that cannot be retried, so that counts as a success too.
		g.failures = max(g.failures-retryGateSuccessWeight, 0)
		g.pausedAt = time.Time{}
	case err == nil:
		// While n calls run at once, about n of them end in one call's duration. So this
		// one stands for 1/n of that time, and the mean needs no clock. If all had the
		// same weight, the many calls of a short pile-up would make it look usual.
		// The mean takes n - 1, because a call always sees itself, even on an idle server.
		n := float64(g.firsts.Load())
		g.seen = min(g.seen+1/n, retryGateMemory)
		g.usual += (n - 1 - g.usual) / n / g.seen
		g.pausedAt = time.Time{}
	case errors.Is(err, ErrNotRetryable), errors.Is(ctx.Err(), context.Canceled):
		// These do not count as failures of the server.
	case isRetry:
		g.failures = min(g.failures+1, retryGateMostFailures)
		g.failedAt = time.Now()
		g.pausedAt = time.Now()
	default:
		g.failedAt = time.Now()
	}
}

// retryGateSkipped returns the error for a skipped attempt.
func retryGateSkipped(previous error) error {
	if _, ok := previous.(*retrySkippedError); ok { //nolint:errorlint // A wrapped one is an inner loop's.
		return previous // so that the text does not grow with each skip
	}
	// If previous asked for a wait, that wait is over, so replace it. With 0 here,
	// a caller whose Delays are 0 would keep a CPU busy until the gate opens.
	err := fmt.Errorf("%w: %w", ErrRetrySkipped, previous)
	return &retrySkippedError{retryAfterError{err, time.Millisecond}}
}

// A retrySkippedError has a type of its own, so that a gate can tell its skip from an error of f.
type retrySkippedError struct{ retryAfterError }

// Tailor it: replace the lines marked - with the lines marked +.
//
// Wait in seconds, 328 to 656 s in all:
//
//	- const retrierUnit = 100 * time.Millisecond
//	+ const retrierUnit = time.Second
//
//	In the test:
//	- wantRetrierUnit = 100 * time.Millisecond
//	+ wantRetrierUnit = time.Second
//
// Obey a Retry-After of up to an hour:
//
//	- const maxRetryAfter = 5 * time.Minute
//	+ const maxRetryAfter = time.Hour
//
//	In the test:
//	- wantMaxRetryAfter = 5 * time.Minute
//	+ wantMaxRetryAfter = time.Hour
//
// Wait exactly, with no jitter, if there is only one client:
//
//	- jitter = max(min(jitter, (left-wait)/2), 0)
//	+ jitter = 0
//
//	In the test:
//	- wantRetrierJitter = true
//	+ wantRetrierJitter = false
