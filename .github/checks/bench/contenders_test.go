package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	avast "github.com/avast/retry-go/v5"
	cenkalti "github.com/cenkalti/backoff/v6"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	sethvargo "github.com/sethvargo/go-retry"

	"retry-toolbox/checks/snippets"
)

// A mode is what a measurement needs beyond a contender's default settings.
type mode int

const (
	defaults mode = iota
	forever       // no limit on attempts, and 1 ms between them
	shared        // one policy value for all calls, even where the default is a new one each
	marked        // f returns errors made by permanent or retryAfter
)

// A contender is a way to retry.
type contender struct {
	name string
	// build does all that can be done once, and returns a function that retries f.
	build      func(ctx context.Context, m mode, f func() error) func() error
	permanent  func(error) error
	retryAfter func(time.Duration) error // nil if the library has no way
}

var (
	errDown      = errors.New("503")
	errPermanent = errors.New("permanent")
)

// Libraries with no mark of their own look for these, in the hooks that they offer.
func markPermanent(err error) error        { return fmt.Errorf("%w: %w", errPermanent, err) }
func markRetryAfter(d time.Duration) error { return hintError(d) }

type hintError time.Duration

func (hintError) Error() string { return "429" }

var contenders = []contender{
	{"`Do`", buildOurs, snippets.NoRetry, func(d time.Duration) error { return snippets.RetryAfter(errDown, d) }},
	{"cenkalti", buildCenkalti, cenkalti.Permanent, func(d time.Duration) error { return cenkalti.RetryAfter(int(d.Seconds())) }},
	{"avast", buildAvast, avast.Unrecoverable, markRetryAfter},
	{"sethvargo", buildSethvargo, markPermanent, nil},
	{"failsafe", buildFailsafe, markPermanent, markRetryAfter},
}

func buildOurs(ctx context.Context, m mode, f func() error) func() error {
	var r snippets.Retrier
	if m == forever {
		r = snippets.Retrier{Delays: []time.Duration{time.Millisecond}, MaxAttempts: math.MaxInt}
	}
	call := func(context.Context) error { return f() }
	return func() error { return r.Do(ctx, call) }
}

func buildCenkalti(ctx context.Context, m mode, f func() error) func() error {
	opts := map[mode][]cenkalti.RetryOption{
		forever: {cenkalti.WithBackOff(cenkalti.NewConstantBackOff(time.Millisecond)), cenkalti.WithMaxElapsedTime(0)},
		shared:  {cenkalti.WithBackOff(cenkalti.NewExponentialBackOff())},
	}[m]
	call := func() (struct{}, error) { return struct{}{}, f() }
	return func() error {
		_, err := cenkalti.Retry(ctx, call, opts...)
		return err
	}
}

func buildAvast(ctx context.Context, m mode, f func() error) func() error {
	opts := map[mode][]avast.Option{
		forever: {avast.UntilSucceeded(), avast.Delay(time.Millisecond), avast.DelayType(avast.FixedDelay)},
		marked: {avast.DelayType(func(n uint, err error, config avast.DelayContext) time.Duration {
			if hint, ok := errors.AsType[hintError](err); ok {
				return time.Duration(hint)
			}
			return avast.BackOffDelay(n, err, config)
		})},
	}[m]
	r := avast.New(append(opts, avast.Context(ctx))...)
	return func() error { return r.Do(f) }
}

// sethvargo has no default backoff, and retries only errors that are marked for it.
func buildSethvargo(ctx context.Context, m mode, f func() error) func() error {
	backoff := sethvargo.NewFibonacci(100 * time.Millisecond)
	if m == forever {
		backoff = sethvargo.NewConstant(time.Millisecond)
	}
	call := func(context.Context) error {
		err := f()
		if m == marked && errors.Is(err, errPermanent) {
			return err
		}
		return sethvargo.RetryableError(err)
	}
	return func() error { return sethvargo.Do(ctx, backoff, call) }
}

// failsafe's default is three calls with no wait, so it is given a backoff with the range of our table.
func buildFailsafe(ctx context.Context, m mode, f func() error) func() error {
	b := retrypolicy.NewBuilder[struct{}]().WithMaxAttempts(13).WithBackoff(100*time.Millisecond, 10*time.Second).WithJitterFactor(0.25)
	switch m {
	case forever:
		b = retrypolicy.NewBuilder[struct{}]().WithMaxAttempts(-1).WithDelay(time.Millisecond)
	case marked:
		b = b.AbortOnErrors(errPermanent).WithDelayFunc(func(exec failsafe.ExecutionAttempt[struct{}]) time.Duration {
			if hint, ok := errors.AsType[hintError](exec.LastError()); ok {
				return time.Duration(hint)
			}
			return -1 // the backoff's own delay
		})
	}
	executor := failsafe.With(b.Build()).WithContext(ctx)
	return func() error { return executor.Run(f) }
}
