package bench

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	avast "github.com/avast/retry-go/v5"
	cenkalti "github.com/cenkalti/backoff/v7"
	"github.com/failsafe-go/failsafe-go"
	"github.com/failsafe-go/failsafe-go/retrypolicy"
	sethvargo "github.com/sethvargo/go-retry"

	"retry-toolbox/checks/snippets"
)

// A mode is what a measurement needs beyond a contender's usual settings.
type mode int

const (
	usual   mode = iota
	patient      // for a long deadline: no limit on attempts, and waits that stop growing at 10 s, as ours do
	marked       // f returns errors made by permanent or retryAfter
)

// A builder does all that can be done once, and returns a function that retries f.
type builder func(ctx context.Context, m mode, f func() error) func() error

// A contender is a way to retry.
type contender struct {
	name       string
	build      builder
	permanent  func(error) error
	retryAfter func(time.Duration) error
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
	{"cenkalti", buildCenkalti, cenkalti.Permanent, func(d time.Duration) error { return cenkalti.RetryAfter(d, errDown) }},
	{"avast", buildAvast(avastAtItsBest...), avast.Unrecoverable, markRetryAfter},
	{"sethvargo", buildSethvargo, markPermanent, markRetryAfter},
	{"failsafe", buildFailsafe(0), markPermanent, markRetryAfter},
}

func buildOurs(ctx context.Context, m mode, f func() error) func() error {
	var r snippets.Retrier
	if m == patient {
		r.MaxAttempts = math.MaxInt
	}
	call := func(context.Context) error { return f() }
	return func() error { return r.Do(ctx, call) }
}

func buildCenkalti(ctx context.Context, m mode, f func() error) func() error {
	var opts []cenkalti.RetryOption
	if m == patient {
		capped := cenkalti.NewExponentialBackOff()
		capped.MaxInterval = 10 * time.Second
		opts = append(opts, cenkalti.WithBackOff(capped))
	}
	call := func() (struct{}, error) { return struct{}{}, f() }
	return func() error {
		_, err := cenkalti.Retry(ctx, call, opts...)
		return err
	}
}

// avast's defaults are 10 calls and little jitter. These options spread a herd, and keep the last error.
var avastAtItsBest = []avast.Option{
	avast.DelayType(avast.FullJitterBackoffDelay), avast.MaxDelay(10 * time.Second),
	avast.UntilSucceeded(), avast.WrapContextErrorWithLastError(true),
}

func buildAvast(settings ...avast.Option) builder {
	return func(ctx context.Context, m mode, f func() error) func() error {
		opts := append([]avast.Option{avast.Context(ctx)}, settings...)
		if m == marked {
			opts = append(opts, avast.MaxDelay(0), avast.DelayType(func(n uint, err error, config avast.DelayContext) time.Duration {
				hint, _ := errors.AsType[hintError](err)
				return max(time.Duration(hint), avast.BackOffDelay(n, err, config))
			}))
		}
		r := avast.New(opts...)
		return func() error { return r.Do(f) }
	}
}

// sethvargo has no default backoff. This one is made of the parts that its README shows.
// Less jitter gives it a higher peak in a herd. More jitter, or a base of 1 s, misses more recoveries.
var sethvargoBackoff = sethvargo.WithJitterPercent(50, sethvargo.WithCappedDuration(10*time.Second, sethvargo.NewFibonacci(100*time.Millisecond)))

// sethvargo retries only errors that are marked for it.
func buildSethvargo(ctx context.Context, m mode, f func() error) func() error {
	backoff, call := sethvargoBackoff, func(context.Context) error { return sethvargo.RetryableError(f()) }
	if m == marked {
		var hint hintError
		backoff = func(attempt uint64) (time.Duration, bool) {
			wait, stop := sethvargoBackoff(attempt)
			return max(wait, time.Duration(hint)), stop
		}
		call = func(context.Context) error {
			err := f()
			if hint, _ = errors.AsType[hintError](err); errors.Is(err, errPermanent) {
				return err
			}
			return sethvargo.RetryableError(err)
		}
	}
	return func() error { return sethvargo.Do(ctx, backoff, call) }
}

// failsafe's default is three calls with no wait, so it is given a backoff with the range of our table.
// With a margin, it is told to make its last call that long before the deadline.
func buildFailsafe(margin time.Duration) builder {
	return func(ctx context.Context, m mode, f func() error) func() error {
		b := retrypolicy.NewBuilder[struct{}]().WithMaxAttempts(-1).WithBackoff(100*time.Millisecond, 10*time.Second).WithJitterFactor(0.25)
		if m == marked {
			b = b.AbortOnErrors(errPermanent).WithDelayFunc(func(exec failsafe.ExecutionAttempt[struct{}]) time.Duration {
				if hint, _ := errors.AsType[hintError](exec.LastError()); hint > 0 {
					return time.Duration(hint) * 4 / 3 // its jitter may take a quarter off
				}
				return -1 // the backoff's own delay
			})
		}
		if deadline, ok := ctx.Deadline(); ok && margin > 0 {
			b = b.WithMaxDuration(time.Until(deadline) - margin)
		}
		executor := failsafe.With(b.Build()).WithContext(ctx)
		return func() error { return executor.Run(f) }
	}
}
