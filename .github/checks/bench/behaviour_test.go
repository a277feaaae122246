package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	avast "github.com/avast/retry-go/v5"
)

func yesIf(ok bool) string { return map[bool]string{true: "yes", false: "no"}[ok] }

// withHint has a server answer every call with a Retry-After, in 100 ms, and says what followed.
func withHint(hint time.Duration) func(context.Context, func(), contender) string {
	return func(ctx context.Context, _ func(), c contender) string {
		if _, own := c.retryAfter(hint).(hintError); own { //nolint:errorlint // It asks which mark this is.
			return "your hook decides"
		}
		const callTakes = 100 * time.Millisecond
		start, calls := time.Now(), 0
		_ = c.build(ctx, marked, func() error { calls++; time.Sleep(callTakes); return c.retryAfter(hint) })()
		switch took := time.Since(start); {
		case took == callTakes:
			return "gives up at once"
		case took == time.Duration(calls)*callTakes:
			return fmt.Sprintf("no waits, for %.0f minutes", took.Minutes())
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
		err := c.build(ctx, usual, func() error { return errDown })()
		return yesIf(errors.Is(err, errDown) && errors.Is(err, context.Canceled))
	}},
	{"It survives a call that the cancel cut short", func(ctx context.Context, cancel func(), c contender) string {
		calls := 0
		err := c.build(ctx, usual, func() error {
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
		_ = c.build(ctx, usual, func() error { called = true; return errDown })()
		return yesIf(!called)
	}},
	{"A success survives a late cancel", func(ctx context.Context, cancel func(), c contender) string {
		return yesIf(c.build(ctx, usual, func() error { cancel(); return nil })() == nil)
	}},
	{"It can obey a Retry-After", func(ctx context.Context, _ func(), c contender) string {
		start, errs := time.Now(), []error{c.retryAfter(time.Minute), nil}
		err := c.build(ctx, marked, func() (err error) { err, errs = errs[0], errs[1:]; return err })()
		return yesIf(err == nil && time.Since(start) >= time.Minute)
	}},
	{"A Retry-After of 24 hours", withHint(24 * time.Hour)},
	{"A Retry-After of 0", withHint(0)},
	{"Wrapping around a permanent error survives", func(ctx context.Context, _ func(), c contender) string {
		calls := 0
		err := c.build(ctx, marked, func() error { calls++; return fmt.Errorf("load user: %w", c.permanent(errDown)) })()
		return yesIf(calls == 1 && errors.Is(err, errDown) && strings.Contains(err.Error(), "load user"))
	}},
}

func TestBehaviour(t *testing.T) {
	// What avast returns after a cancel depends on its options.
	columns, all := []string{""}, slices.Clone(contenders)
	for _, c := range []struct {
		name string
		opts []avast.Option
	}{{"avast, defaults", nil}, {"avast, only Attempts(0)", []avast.Option{avast.Attempts(0)}}} {
		all = append(all, contender{c.name, buildAvast(c.opts...), avast.Unrecoverable, markRetryAfter})
	}
	for _, c := range all {
		columns = append(columns, c.name)
	}
	table("Behaviour", columns...)
	for _, scenario := range scenarios {
		fmt.Printf("| %s |", scenario.name)
		for _, c := range all {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				fmt.Printf(" %s |", scenario.run(ctx, cancel, c))
			})
		}
		fmt.Println()
	}
}
