package bench

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"
)

const never = time.Duration(math.MaxInt64)

// An outage is a service that is down from a client's first call, and that client's deadline.
type outage struct{ lasts, deadline, callTakes time.Duration }

// ride returns when each call began, and whether one succeeded. It needs synctest's clock.
func (o outage) ride(t *testing.T, c contender) (calls []time.Duration, ok bool) {
	ctx, cancel := context.WithTimeout(t.Context(), o.deadline)
	defer cancel()
	start := time.Now()
	err := c.build(ctx, defaults, func() error {
		at := time.Since(start)
		calls = append(calls, at)
		select {
		case <-time.After(o.callTakes):
		case <-ctx.Done():
			return ctx.Err()
		}
		if at < o.lasts {
			return errDown
		}
		return nil
	})()
	return calls, err == nil
}

func TestMissedRecoveries(t *testing.T) {
	const trials = 50_000
	table("Missed recoveries", "", "Missed", "Calls", "Missed, if a call takes 50 ms", "Calls")
	for _, c := range contenders {
		fmt.Printf("| %s |", c.name)
		for _, callTakes := range []time.Duration{0, 50 * time.Millisecond} {
			random := rand.New(rand.NewPCG(1, 2)) //nolint:gosec // Seeded, so that all face the same outages.
			var missed, total float64
			for range trials {
				deadline := float64(300*time.Millisecond) * math.Pow(100, random.Float64())
				o := outage{time.Duration(deadline * random.Float64()), time.Duration(deadline), callTakes}
				synctest.Test(t, func(t *testing.T) {
					calls, ok := o.ride(t, c)
					if total += float64(len(calls)); !ok {
						missed++
					}
				})
			}
			fmt.Printf(" %.1f%% | %.2f |", 100*missed/trials, total/trials)
		}
		fmt.Println()
	}
}

// The clients share nothing but the clock, so each is run alone and their calls are laid over each other.
func TestHerd(t *testing.T) {
	const clients = 10_000
	outages := []time.Duration{time.Second, 3 * time.Second, 10 * time.Second, 20 * time.Second}
	table("Herd: peak in 100 ms / all calls / mean lag", "", "Down 1 s", "Down 3 s", "Down 10 s", "Down 20 s")
	for _, c := range contenders {
		fmt.Printf("| %s |", c.name)
		for _, lasts := range outages {
			var back []time.Duration
			var total int
			var lag time.Duration
			synctest.Test(t, func(t *testing.T) {
				for range clients {
					calls, ok := outage{lasts: lasts, deadline: time.Hour}.ride(t, c)
					if !ok {
						t.Fatalf("%s gave up on an outage of %v", c.name, lasts)
					}
					last := calls[len(calls)-1]
					back, total, lag = append(back, last), total+len(calls), lag+last-lasts
				}
			})
			fmt.Printf(" %d / %dk / %.2f s |", peak(back), (total+500)/1000, lag.Seconds()/clients)
		}
		fmt.Println()
	}
}

// peak returns the most calls in any 100 ms.
func peak(calls []time.Duration) (most int) {
	slices.Sort(calls)
	for i, at := range calls {
		end, _ := slices.BinarySearch(calls, at+100*time.Millisecond)
		most = max(most, end-i)
	}
	return most
}
