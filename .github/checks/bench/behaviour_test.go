package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func yesIf(ok bool) string { return map[bool]string{true: "yes", false: "no"}[ok] }

// withHint has a server answer 100 calls with a Retry-After, and says what followed.
func withHint(hint time.Duration) func(context.Context, func(), contender) string {
	return func(ctx context.Context, cancel func(), c contender) string {
		if c.retryAfter == nil {
			return "has no way"
		}
		start, calls := time.Now(), 0
		_ = c.build(ctx, marked, func() error {
			if calls++; calls == 100 {
				cancel()
			}
			return c.retryAfter(hint)
		})()
		switch took := time.Since(start); {
		case calls == 1 && took == 0:
			return "gives up at once"
		case calls == 100 && took == 0:
			return "spins without end"
		case took == 0:
			return fmt.Sprint(calls, " calls, no wait")
		case took > 24*time.Hour:
			return "sleeps for days"
		}
		return "keeps backing off"
	}
}

var scenarios = []struct {
	name string
	run  func(ctx context.Context, cancel func(), c contender) string
}{
	{"The last error survives a cancel", func(ctx context.Context, cancel func(), c contender) string {
		time.AfterFunc(time.Millisecond, cancel)
		err := c.build(ctx, defaults, func() error { return errDown })()
		return yesIf(errors.Is(err, errDown) && errors.Is(err, context.Canceled))
	}},
	{"It survives a call that the cancel cut short", func(ctx context.Context, cancel func(), c contender) string {
		calls := 0
		err := c.build(ctx, defaults, func() error {
			if calls++; calls == 1 {
				return errDown
			}
			cancel()
			return ctx.Err()
		})()
		return yesIf(errors.Is(err, errDown) && errors.Is(err, context.Canceled))
	}},
	{"No call on a context that has ended", func(ctx context.Context, cancel func(), c contender) string {
		cancel()
		called := false
		_ = c.build(ctx, defaults, func() error { called = true; return errDown })()
		return yesIf(!called)
	}},
	{"A success survives a late cancel", func(ctx context.Context, cancel func(), c contender) string {
		return yesIf(c.build(ctx, defaults, func() error { cancel(); return nil })() == nil)
	}},
	{"A Retry-After of 24 hours", withHint(24 * time.Hour)},
	{"A Retry-After of 0", withHint(0)},
	{"Wrapping around a permanent error survives", func(ctx context.Context, _ func(), c contender) string {
		calls := 0
		err := c.build(ctx, marked, func() error { calls++; return fmt.Errorf("load user: %w", c.permanent(errDown)) })()
		return yesIf(calls == 1 && errors.Is(err, errDown) && strings.Contains(err.Error(), "load user"))
	}},
	{"Goroutines can share one policy", func(ctx context.Context, cancel func(), c contender) string {
		// 100 callers fail for 10 s. Sharing must not change how often they call.
		var together, apart atomic.Int32
		retry := c.build(ctx, shared, func() error { together.Add(1); return errDown })
		var wg sync.WaitGroup
		for range 100 {
			wg.Go(func() { _ = retry() })
			wg.Go(func() { _ = c.build(ctx, shared, func() error { apart.Add(1); return errDown })() })
			time.Sleep(time.Millisecond)
		}
		time.AfterFunc(10*time.Second, cancel)
		wg.Wait()
		ratio := float64(together.Load()) / float64(apart.Load())
		return yesIf(0.9 < ratio && ratio < 1.1)
	}},
}

func TestBehaviour(t *testing.T) {
	columns := []string{""}
	for _, c := range contenders {
		columns = append(columns, c.name)
	}
	table("Behaviour", columns...)
	for _, scenario := range scenarios {
		fmt.Printf("| %s |", scenario.name)
		for _, c := range contenders {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				fmt.Printf(" %s |", scenario.run(ctx, cancel, c))
			})
		}
		fmt.Println()
	}
}
