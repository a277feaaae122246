package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"testing/synctest"
)

// inUse returns the bytes of live heap and of goroutine stacks.
func inUse() float64 {
	var m runtime.MemStats
	runtime.GC()
	runtime.GC() // the first leaves sync.Pool's contents behind
	runtime.ReadMemStats(&m)
	return float64(m.HeapAlloc + m.StackInuse)
}

// The runtime keeps goroutines for reuse, so each figure comes from a new
// process: this test again, told by WAITERS what to measure.
func TestMemory(t *testing.T) {
	var index, waiters int
	if _, err := fmt.Sscan(os.Getenv("WAITERS"), &index, &waiters); err == nil {
		fmt.Printf("%.1f\n", perWaiter(t, contenders[index], waiters)/1000)
		return
	}
	table("Memory", "", "KB a waiter, of 10,000", "KB a waiter, of 100,000", "KB gained in 1,000,000 failures")
	for i, c := range contenders {
		fmt.Printf("| %s |", c.name)
		for _, waiters := range []int{10_000, 100_000} {
			cmd := exec.Command(os.Args[0], "-test.run=^TestMemory$")
			cmd.Env = append(os.Environ(), fmt.Sprint("WAITERS=", i, " ", waiters))
			out, err := cmd.Output()
			if err != nil {
				t.Fatalf("%v: %s", err, out)
			}
			fmt.Printf(" %s |", strings.Fields(string(out))[0])
		}
		fmt.Printf(" %.0f |\n", max(growth(t, c), 0)/1000)
	}
}

func perWaiter(t *testing.T, c contender, waiters int) (bytes float64) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		retry := c.build(ctx, defaults, func() error { return errDown })
		before := inUse()
		for range waiters {
			go func() { _ = retry() }()
		}
		synctest.Wait()
		bytes = (inUse() - before) / float64(waiters)
	})
	return bytes
}

// growth is the memory in use at call 1,000,001, less that at call 1,000.
func growth(t *testing.T, c contender) (bytes float64) {
	synctest.Test(t, func(t *testing.T) {
		calls := 0
		err := c.build(t.Context(), forever, func() error {
			switch calls++; calls {
			case 1000:
				bytes -= inUse()
			case 1_000_001:
				bytes += inUse()
				return nil
			}
			return fmt.Errorf("call %d: %w", calls, errDown)
		})()
		if err != nil {
			t.Fatal(c.name, err)
		}
	})
	return bytes
}
