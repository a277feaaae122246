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

	"retry-toolbox/checks/snippets"
)

const never = time.Duration(math.MaxInt64)

// An outage is a service that is down from a client's first call, and that client's deadline.
type outage struct {
	lasts, deadline time.Duration
	callTakes       func() time.Duration // nil means that a call takes no time
}

// ride returns when each call began, and whether one succeeded. It needs synctest's clock.
func (o outage) ride(t *testing.T, c contender, m mode) (calls []time.Duration, ok bool) {
	ctx, cancel := context.WithTimeout(t.Context(), o.deadline)
	defer cancel()
	start := time.Now()
	err := c.build(ctx, m, func() error {
		at := time.Since(start)
		calls = append(calls, at)
		if o.callTakes != nil {
			select {
			case <-time.After(o.callTakes()):
			case <-ctx.Done():
				return ctx.Err()
			}
		}
		if at < o.lasts {
			return errDown
		}
		return nil
	})()
	return calls, err == nil
}

// A trial is a column of missed recoveries. A call's time is log-normal, with a median of 50 ms.
type trial struct {
	name              string
	shortest, longest time.Duration // deadline
	sigma             float64
	mode              mode
}

// run returns the percentage of recoveries missed, and a cell that also has the mean number of calls.
func (tr trial) run(t *testing.T, c contender) (percent float64, cell string) {
	const trials = 50_000
	var misses, total float64
	for seed := range uint64(trials) {
		random := rand.New(rand.NewPCG(1, seed)) //nolint:gosec // Seeded, so that all face the same outages and calls.
		deadline := float64(tr.shortest) * math.Pow(float64(tr.longest/tr.shortest), random.Float64())
		o := outage{time.Duration(deadline * random.Float64()), time.Duration(deadline), func() time.Duration {
			return time.Duration(float64(50*time.Millisecond) * math.Exp(tr.sigma*random.NormFloat64()))
		}}
		synctest.Test(t, func(t *testing.T) {
			calls, ok := o.ride(t, c, tr.mode)
			if total += float64(len(calls)); !ok {
				misses++
			}
		})
	}
	percent = 100 * misses / trials
	return percent, fmt.Sprintf("%.1f%% missed, %.1f calls", percent, total/trials)
}

// toldTheDeadline gives failsafe the margin that is best for it in this trial.
func (tr trial) toldTheDeadline(t *testing.T) (best string) {
	fewest := math.Inf(1)
	for _, ms := range []time.Duration{51, 60, 80, 100, 120, 150, 200, 300, 500} {
		margin := ms * time.Millisecond
		if percent, cell := tr.run(t, contender{build: buildFailsafe(margin)}); percent < fewest {
			fewest, best = percent, fmt.Sprintf("%s, margin %d ms", cell, ms)
		}
	}
	return best
}

var avastDefaults = contender{name: "avast, defaults", build: buildAvast()}

// A hiddenDeadline ends as its context does, but Do cannot fit its waits to it.
type hiddenDeadline struct{ context.Context }

func (hiddenDeadline) Deadline() (time.Time, bool) { return time.Time{}, false }

// tableOrFitting tells what is due to the table, and what to fitting the waits to the deadline.
func tableOrFitting(t *testing.T, tr trial) {
	var doubling []time.Duration
	for n := range 12 {
		doubling = append(doubling, min(100*time.Millisecond<<n, 10*time.Second))
	}
	missed := func(delays []time.Duration, fitted bool) float64 {
		percent, _ := tr.run(t, contender{build: func(ctx context.Context, _ mode, f func() error) func() error {
			if !fitted {
				ctx = hiddenDeadline{ctx}
			}
			return func() error {
				return snippets.Retrier{Delays: delays}.Do(ctx, func(context.Context) error { return f() })
			}
		}})
		return percent
	}
	fmt.Printf("\nIn the first column, Do misses %.1f%% with doubling waits. With the deadline hidden, it misses %.1f%% with the table and %.1f%% with doubling.\n",
		missed(doubling, true), missed(nil, false), missed(doubling, false))
}

func TestMissedRecoveries(t *testing.T) {
	const s = time.Second
	trials := []trial{
		{"Deadline of 0.3 to 30 s", 3 * s / 10, 30 * s, 0.5, usual},
		{"The same, and every call takes 50 ms", 3 * s / 10, 30 * s, 0, usual},
		{"Deadline of 30 to 300 s", 30 * s, 300 * s, 0.5, usual},
		{"The same, set up for it", 30 * s, 300 * s, 0.5, patient},
	}
	cells := func(name string, cell func(trial) string) []string {
		all := []string{name}
		for _, tr := range trials {
			all = append(all, cell(tr))
		}
		return all
	}
	table("Missed recoveries", cells("", func(tr trial) string { return tr.name })...)
	for _, c := range append(contenders, avastDefaults) {
		row(cells(c.name, func(tr trial) string { _, cell := tr.run(t, c); return cell })...)
	}
	row(cells("failsafe, told the deadline", func(tr trial) string { return tr.toldTheDeadline(t) })...)
	tableOrFitting(t, trials[0])
}

// herd runs each client alone and lays their calls over each other, as they share nothing but the clock.
func herd(t *testing.T, c contender, lasts time.Duration) string {
	const clients = 10_000
	var back []time.Duration
	var total int
	var lag time.Duration
	synctest.Test(t, func(t *testing.T) {
		for range clients {
			calls, ok := outage{lasts: lasts, deadline: time.Hour}.ride(t, c, usual)
			if !ok {
				t.Fatalf("%s gave up on an outage of %v", c.name, lasts)
			}
			last := calls[len(calls)-1]
			back, total, lag = append(back, last), total+len(calls), lag+last-lasts
		}
	})
	return fmt.Sprintf("peak %d, back in %.1f s, %dk calls", peak(back), lag.Seconds()/clients, (total+500)/1000)
}

func TestHerd(t *testing.T) {
	const s = time.Second
	table("Herd", "", "Down 1 s", "Down 3 s", "Down 10 s", "Down 20 s")
	for _, c := range append(contenders, avastDefaults) {
		row(c.name, herd(t, c, s), herd(t, c, 3*s), herd(t, c, 10*s), herd(t, c, 20*s))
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
