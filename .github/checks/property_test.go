package checks

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"os"
	"testing"
	"time"

	"pgregory.net/rapid"

	"retry-toolbox/checks/snippets"
)

// These are defaults: the same flags on the command line win.
func TestMain(m *testing.M) {
	err := errors.Join(flag.Set("rapid.seed", "1"), flag.Set("rapid.checks", "3000"), flag.Set("rapid.nofailfile", "true"))
	if err != nil {
		panic(err)
	}
	os.Exit(m.Run())
}

var (
	ordinary = rapid.OneOf(
		rapid.Map(rapid.IntRange(0, 2000), func(n int) time.Duration { return time.Duration(n) * time.Millisecond }),
		rapid.Map(rapid.Int64Range(0, int64(20*time.Minute)), func(n int64) time.Duration { return time.Duration(n) }),
	)
	extreme = rapid.OneOf(ordinary, ordinary, rapid.SampledFrom([]time.Duration{math.MinInt64, -1, 0, 1, math.MaxInt64}))
)

// A step is what one call of f does.
type step struct {
	Kind  string
	Takes time.Duration
	Hint  time.Duration
}

// A script is a random f, and the random context that it runs under. Once the
// steps are used up, f succeeds.
type script struct {
	Steps            []step
	Deadline, Cancel time.Duration
}

var scripts = rapid.Custom(func(t *rapid.T) script {
	kinds := []string{"fail", "fail", "fail", "fail", "hint", "hint", "foreign", "permanent", "cancel"}
	steps := rapid.Custom(func(t *rapid.T) step {
		takes := rapid.OneOf(rapid.Just(time.Duration(0)), ordinary)
		return step{rapid.SampledFrom(kinds).Draw(t, "kind"), takes.Draw(t, "takes"), extreme.Draw(t, "hint")}
	})
	// A day stands for never: even the longest wait has to end on synctest's clock.
	day := rapid.Just(24 * time.Hour)
	return script{
		Steps:    rapid.SliceOfN(steps, 0, 20).Draw(t, "steps"),
		Deadline: rapid.OneOf(rapid.Just(time.Duration(-1)), day, ordinary).Draw(t, "deadline"),
		Cancel:   rapid.OneOf(day, ordinary).Draw(t, "cancel"),
	}
})

// A call is what one call of f did.
type call struct {
	step
	start, end time.Time
	err        error
}

// check runs the script through retry, checks the rules that Do and RetryBusy
// share, and hands the rest to more. synctest fails it if a goroutine is left.
func (s script) check(t *rapid.T, retry func(context.Context, func(context.Context) error) error, more func([]call, error)) {
	rapid.SyncTest(t, func(t *rapid.T) {
		ctx, cancel := context.WithCancel(context.Background())
		defer cancel()
		defer time.AfterFunc(s.Cancel, cancel).Stop()
		end := time.Now().Add(s.Cancel)
		if s.Deadline >= 0 {
			var stop context.CancelFunc
			ctx, stop = context.WithTimeout(ctx, s.Deadline)
			defer stop()
			end = time.Now().Add(min(s.Cancel, s.Deadline))
		}

		var calls []call
		var endedInCall bool
		err := retry(ctx, func(callCtx context.Context) error {
			// At the very instant of the end, either order is right.
			if time.Now().After(end) || endedInCall {
				t.Fatalf("call %d came after the context's end", len(calls)+1)
			}
			c := call{start: time.Now()}
			if n := len(calls); n < len(s.Steps) {
				c.step = s.Steps[n]
				c.err = c.do(callCtx, n, cancel)
			}
			c.end, endedInCall = time.Now(), ctx.Err() != nil
			calls = append(calls, c)
			return c.err
		})

		last := call{err: ctx.Err()}
		if len(calls) > 0 {
			last = calls[len(calls)-1]
		}
		switch {
		case len(calls) == 0 && err == nil:
			t.Fatal("nil without a call")
		case !errors.Is(err, last.err): // for nil, only nil will do
			t.Fatalf("got %v, but the last call returned %v", err, last.err)
		case err != nil && endedInCall && !errors.Is(err, ctx.Err()):
			t.Fatalf("got %v, but the context says %v", err, ctx.Err())
		case time.Now().After(end):
			t.Fatalf("returned %v after the context's end", time.Since(end))
		}
		for i := 1; i < len(calls); i++ {
			if before := calls[i-1]; before.err == nil || before.Kind == "permanent" {
				t.Fatalf("a call followed %+v", before)
			}
		}
		more(calls, err)
	})
}

func (s step) do(ctx context.Context, n int, cancel func()) error {
	select {
	case <-time.After(s.Takes):
	case <-ctx.Done():
	}
	err := fmt.Errorf("call %d failed", n+1)
	switch s.Kind {
	case "hint":
		return fmt.Errorf("wrapped: %w", snippets.RetryAfter(err, s.Hint))
	case "foreign":
		return errors.Join(err, context.Canceled)
	case "permanent":
		return fmt.Errorf("wrapped: %w", snippets.NoRetry(err))
	case "cancel":
		cancel()
	}
	return err
}

func TestPropertiesOfDo(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		reported := 0
		r := snippets.Retrier{
			Delays:         rapid.SliceOfN(extreme, 0, 6).Draw(t, "delays"),
			MaxAttempts:    rapid.OneOf(rapid.IntRange(0, 15), rapid.Just(math.MaxInt)).Draw(t, "max"),
			AttemptTimeout: extreme.Draw(t, "timeout"),
			OnError: func(attempt int, _ error, wait time.Duration) {
				if reported++; attempt != reported || wait < 0 {
					t.Fatalf("failure %d was reported as attempt %d, with a wait of %v", reported, attempt, wait)
				}
			},
		}
		allowed := r.MaxAttempts
		if allowed == 0 && len(r.Delays) == 0 {
			allowed = 13
		} else if allowed == 0 {
			allowed = len(r.Delays) + 1
		}

		scripts.Draw(t, "script").check(t, r.Do, func(calls []call, err error) {
			failures := len(calls)
			if err == nil {
				failures--
			}
			if len(calls) > allowed || reported != failures {
				t.Fatalf("%d calls of %d allowed; OnError got %d", len(calls), allowed, reported)
			}
			for i := 1; i < len(calls); i++ {
				if before := calls[i-1]; before.Kind == "hint" && calls[i].start.Sub(before.end) < before.Hint {
					t.Fatalf("call %d came sooner than the %v asked for", i+1, before.Hint)
				}
			}
			if errors.Is(err, snippets.ErrRetriesExhausted) && len(calls) < allowed && calls[len(calls)-1].Kind != "hint" {
				t.Fatalf("gave up after %d calls of %d allowed", len(calls), allowed)
			}
		})
	})
}

func TestPropertiesOfRetryBusy(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		timeout := extreme.Draw(t, "timeout")
		retry := func(ctx context.Context, f func(context.Context) error) error {
			return snippets.RetryBusy(ctx, timeout, func(err error) bool { return !errors.Is(err, snippets.ErrNotRetryable) }, f)
		}
		scripts.Draw(t, "script").check(t, retry, func(calls []call, err error) {
			for i := 1; i < len(calls); i++ {
				wait, spent := calls[i].start.Sub(calls[i-1].end), calls[i].start.Sub(calls[0].end)
				if wait <= 0 || wait > 100*time.Millisecond || spent > timeout {
					t.Fatalf("call %d came after a wait of %v, %v into a timeout of %v", i+1, wait, spent, timeout)
				}
			}
			if errors.Is(err, snippets.ErrBusyTimeout) && time.Since(calls[0].end) < timeout {
				t.Fatalf("gave up %v into a timeout of %v", time.Since(calls[0].end), timeout)
			}
		})
	})
}
