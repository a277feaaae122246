//go:build go1.25

package main

import (
	"context"
	"errors"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

// To test your own retrying code, change nothing in it. Inside synctest.Test the
// clock jumps ahead whenever every goroutine is waiting, so hours take no time.
// Use fakes there: a goroutine that reads a real socket keeps the clock still.
//
// This is a Test and not an Example, because synctest needs a *testing.T. The
// code under test is stayConnected, from example_reconnect_test.go.
func TestOnlyAHealthyConnectionStartsTheTableOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		// Each connection lasts this long, and then drops.
		lives := []time.Duration{0, 0, 0, time.Hour, 0, 0}
		var waits []time.Duration
		lastDrop := time.Now()

		dial := func(context.Context) (int, error) {
			waits = append(waits, time.Since(lastDrop))
			return len(waits) - 1, nil
		}
		serve := func(_ context.Context, n int) error {
			if n == len(lives) {
				return nil
			}
			time.Sleep(lives[n])
			lastDrop = time.Now()
			return errors.New("dropped")
		}
		err := stayConnected(t.Context(), Retrier{}, time.Minute, dial, serve)

		// Jitter may double a wait, so allow for that.
		const ms = time.Millisecond
		want := []time.Duration{0, 100 * ms, 200 * ms, 500 * ms, 100 * ms, 200 * ms, 500 * ms}
		near := func(got, want time.Duration) bool { return want <= got && got <= 2*want }
		if err != nil || !slices.EqualFunc(waits, want, near) {
			t.Errorf("got %v after waits of %v, want nil after %v or up to twice that", err, waits, want)
		}
	})
}
