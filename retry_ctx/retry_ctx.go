// Retry for a service: deadlines, jitter, Retry-After, and errors that say why it stopped.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_ctx, revision 1
//
// The waits are tenths of a second, plus jitter: 13 calls, with 33 to 66 s of
// waiting in all.
//
//	r := Retrier{AttemptTimeout: 5 * time.Second}
//	err := r.Do(ctx, func(ctx context.Context) error {
//		return db.PingContext(ctx) // or NoRetry(err), or RetryAfter(err, wait)
//	})
//
// Nothing is logged. This copy is yours: see "Tailor it" at the end.
//
// For a script, retry-toolbox/retry is much shorter. For a lock, take
// retry-toolbox/retry_sqlite_delays. There is no circuit breaker or hedging here.
//
// Do not retry work that is unsafe to do twice, such as a payment with no
// idempotency key: a call that timed out may have gone through. If f retries
// too, the calls multiply, unless it returns NoRetry(inner.Do(...)).

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"strings"
	"time"
)

// retrierDelays is the wait after each failed call, in units of retrierUnit. It
// starts short, for a blip, and grows slowly, so that a recovery is noticed soon.
// The numbers are from SQLite's busy handler; using them in a retry is Bill
// Mill's idea. The shape of Retrier follows ynori7/trytryagain.
var retrierDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

// Running total:         1  3  8  18  33  53  78 103 128 178 228  328

const retrierUnit = 100 * time.Millisecond

// maxRetryAfter is the longest [RetryAfter] worth waiting for. The number comes
// from a server, and a caller with no deadline should not hang for a day on it.
const maxRetryAfter = 5 * time.Minute

// ErrNotRetryable is in every error made by [NoRetry].
var ErrNotRetryable = errors.New("not retryable")

// ErrRetriesExhausted is in the error that [Retrier.Do] returns when it has no
// attempts left, or was asked to wait longer than it can.
var ErrRetriesExhausted = errors.New("retries exhausted")

// A Retrier says how to retry. Its zero value is ready to use. Do changes
// nothing in it, so one Retrier serves any number of goroutines.
type Retrier struct {
	// Delays is the wait after each failed call; empty means the table above.
	// Do shortens a wait as ctx's deadline nears, and adds a random 0 to 100%.
	Delays []time.Duration

	// MaxAttempts is the number of calls in all. 0 means one more than there
	// are delays; beyond that, the last delay repeats. math.MaxInt means
	// "until the context ends". A negative number is an error.
	MaxAttempts int

	// AttemptTimeout, if positive, is a deadline on the context of each call.
	// A call that fails on it is retried. f must watch that context: Do never
	// walks away from a call, or two could be running at once. The context
	// ends when f returns, so read and close an HTTP response's body inside f.
	AttemptTimeout time.Duration

	// OnError, if set, hears of every failed call, the last one too. attempt
	// counts from 1, and wait is the pause planned next, 0 if none. It runs on
	// Do's goroutine. Before logging err, mind that net/http puts the whole
	// URL in its errors, with any API key in the query string.
	OnError func(attempt int, err error, wait time.Duration)
}

// Do calls f until it returns nil. It stops sooner when
//   - f returns [NoRetry]: the error matches [ErrNotRetryable];
//   - the attempts run out, or a [RetryAfter] is too long: it matches [ErrRetriesExhausted];
//   - ctx ends: it matches ctx.Err() and [context.Cause].
//
// Whatever the reason, [errors.Is] and [errors.As] find f's last error too. It
// may be a DeadlineExceeded of its own, so to know whether ctx ended, ask ctx.
// A success counts even if ctx has just ended: a caller told otherwise would do
// the work again. A panic in f is not recovered.
//
// Each call of f must start from scratch. Open files and build requests inside
// f: a reader made outside it is used up by the first call.
func (r Retrier) Do(ctx context.Context, f func(context.Context) error) error {
	if r.MaxAttempts < 0 {
		return fmt.Errorf("invalid Retrier: MaxAttempts is %d, and must be 0 or more", r.MaxAttempts)
	}
	// A caller who has given up would never learn that the work was done.
	if ctx.Err() != nil {
		return newRetrierEndedError(ctx)
	}

	// Each call's timeout has a function to itself, so that defer releases it
	// when the call returns or panics, and not when the last retry is over.
	call := f
	if r.AttemptTimeout > 0 {
		call = func(ctx context.Context) error {
			ctx, cancel := context.WithTimeout(ctx, r.AttemptTimeout)
			defer cancel()
			return f(ctx)
		}
	}

	// Most calls work the first time. The loop is a function apart, so that
	// they pay for none of its setup.
	if err := call(ctx); err != nil {
		return r.retry(ctx, call, err)
	}
	return nil
}

// retry takes over from Do once the first call has failed with err. It and its
// helpers take a pointer to Do's own copy of the Retrier: more copies would
// double the stack of every goroutine that is waiting here.
func (r *Retrier) retry(ctx context.Context, call func(context.Context) error, err error) error {
	// The timer and the target for errors.As are made once, to keep the loop
	// from allocating. The timer does not fire until it is Reset.
	timer := time.NewTimer(math.MaxInt64)
	defer timer.Stop()
	var mark *retryAfterError

	// Only two failures are kept. A list of them all would grow for as long as
	// an outage lasts.
	before := err
	for attempt := 1; err != nil; attempt++ {
		var asked time.Duration
		if errors.As(err, &mark) {
			asked = mark.wait
		}
		wait, stop := r.plan(ctx, attempt, err, before, asked)
		if r.OnError != nil {
			r.OnError(attempt, err, wait)
		}
		if stop != nil {
			return stop
		}

		timer.Reset(wait)
		select {
		case <-timer.C:
		case <-ctx.Done():
		}
		// Not inside the select: when the timer and the context are both
		// ready, select picks at random. Asked here, a cancel always wins.
		if ctx.Err() != nil {
			return newRetrierEndedError(ctx, err)
		}
		before, err = err, call(ctx)
	}
	return nil
}

// plan decides what follows a call that failed with err: a wait, or the error
// to stop with. before is the previous call's error, or err if there was none.
// asked is the wait that err asks for through RetryAfter, or 0.
func (r *Retrier) plan(ctx context.Context, attempt int, err, before error, asked time.Duration) (wait time.Duration, stop error) {
	entry, entries := r.delay(attempt)
	switch {
	case ctx.Err() != nil:
		// Ask ctx, not err. A call that was cut short can return anything, and
		// a DeadlineExceeded may come from some shorter timeout. Keep before
		// too, or "deadline exceeded" would hide the 503 that led to it.
		return 0, newRetrierEndedError(ctx, err, before)
	case errors.Is(err, ErrNotRetryable):
		// As it is: taking the mark off would lose the caller's wrapping
		// around it, and let an outer Do retry.
		return 0, err
	case attempt >= cmp.Or(r.MaxAttempts, entries+1):
		return 0, fmt.Errorf("%w on attempt %d: %w", ErrRetriesExhausted, attempt, err)
	}

	// Sleeping through the deadline wastes the time in which the service may
	// come back, so take at most half of what is left. Halving alone would end
	// in a burst of calls, so take at least a tenth of the entry. For an entry
	// of 10 s:
	//
	//	time left   60   20    8    4    2   0.5
	//	wait        10   10    4    2    1    1, cut short by the deadline
	wait = entry
	left := time.Duration(math.MaxInt64) // with no deadline, all that a Duration holds
	deadline, hasDeadline := ctx.Deadline()
	if hasDeadline {
		left = time.Until(deadline)
		wait = max(min(entry, left/2), entry/10)
	}
	jitter := wait

	// A RetryAfter can only lengthen the wait, so "Retry-After: 0" cannot make
	// the loop spin. One that cannot be sat out is reported now, and not as a
	// deadline: the context is still good for the caller's other work.
	if asked > wait {
		wait, jitter = asked, asked/4 // the server named a time, so stay near it
		if (hasDeadline && wait >= left) || (wait > maxRetryAfter && r.MaxAttempts != math.MaxInt) {
			return 0, fmt.Errorf("%w: asked to wait %v, which is too long: %w", ErrRetriesExhausted, wait, err)
		}
	}

	// Jitter brings clients that failed together back apart. It comes last, so
	// that a shortened wait gets it too, and only adds, so that no call comes
	// sooner than asked. It takes at most half of what would be left, so there
	// is room for the next call, and the sum cannot overflow.
	jitter = max(min(jitter, (left-wait)/2), 0)
	return wait + rand.N(jitter+1), nil //nolint:gosec // Jitter is no secret.
}

// delay returns the table's entry for an attempt, and the table's length.
func (r *Retrier) delay(attempt int) (entry time.Duration, entries int) {
	if n := len(r.Delays); n > 0 {
		return max(r.Delays[min(attempt, n)-1], 0), n
	}
	n := len(retrierDelays)
	return time.Duration(retrierDelays[min(attempt, n)-1]) * retrierUnit, n
}

// NoRetry marks err as one that no retry will cure, such as a 404. It stops Do
// at once, however deeply it is wrapped, and any outer Do too.
// NoRetry(nil) is nil, so "return NoRetry(call())" works.
func NoRetry(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%w: %w", ErrNotRetryable, err)
}

// RetryAfter marks err as one to retry no sooner than wait, as a Retry-After
// header asks. Do gives up at once rather than stretch a wait to ctx's deadline,
// or past maxRetryAfter (unless MaxAttempts is math.MaxInt). In an error that is
// marked more than once, the outermost mark counts.
// RetryAfter(nil, wait) is a failure too: asking for a retry is never success.
func RetryAfter(err error, wait time.Duration) error {
	if err == nil {
		err = errors.New("retry requested")
	}
	return &retryAfterError{err, wait}
}

// A retryAfterError carries a wait from RetryAfter to Do. It is used as a
// pointer: errors.Is compares values with ==, and panics if err holds a slice.
type retryAfterError struct {
	error
	wait time.Duration
}

func (e *retryAfterError) Unwrap() error { return e.error }

// A retrierEndedError joins f's failures, newest first, with the reason that the
// context ended. errors.Join would match the same errors, but it prints a line
// for each, and most of them would say "context canceled".
type retrierEndedError struct{ errs []error }

// newRetrierEndedError puts the failures first, where errors.As looks first. A
// cause need not wrap ctx.Err(), so both are kept.
func newRetrierEndedError(ctx context.Context, failures ...error) error {
	return &retrierEndedError{append(failures, context.Cause(ctx), ctx.Err())}
}

func (e *retrierEndedError) Unwrap() []error { return e.errs }

// Error spots a repeat by its text. errors.Is would not do: it can panic when
// its target is a struct of the caller's, wrapping an error that holds a slice.
func (e *retrierEndedError) Error() string {
	text := e.errs[0].Error()
	for _, err := range e.errs[1:] {
		if !strings.Contains(text, err.Error()) {
			text += "; " + err.Error()
		}
	}
	return strings.ReplaceAll(text, "\n", "; ")
}

// Tailor it: swap the lines marked - for the lines marked +.
//
// Wait in seconds, 328 to 656 s in all:
//
//	- const retrierUnit = 100 * time.Millisecond
//	+ const retrierUnit = time.Second
//
// Sit out a Retry-After of up to an hour:
//
//	- const maxRetryAfter = 5 * time.Minute
//	+ const maxRetryAfter = time.Hour
//
// Wait exactly, with no jitter, where there is only one client:
//
//	- jitter = max(min(jitter, (left-wait)/2), 0)
//	+ jitter = 0
