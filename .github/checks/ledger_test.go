package checks

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"retry-toolbox/checks/ledger"
	"retry-toolbox/checks/snippets"
)

// A light load, far from where writers starve, so the machine's speed does not matter.
const transfersEach = 10

// eachLedger runs test on a new file for each driver and journal mode.
func eachLedger(t *testing.T, drivers []ledger.Driver, test func(*testing.T, ledger.Ledger)) {
	for _, driver := range drivers {
		for _, journal := range []string{"wal", "delete"} {
			t.Run(driver.Name+"/"+journal, func(t *testing.T) { test(t, ledger.Create(t, driver, journal)) })
		}
	}
}

var setups = map[string]struct {
	strategy    ledger.Strategy
	busyTimeout time.Duration
	fails       bool
}{
	"busy_timeout alone":          {ledger.Once, 5 * time.Second, true},
	"RetryTx":                     {ledger.RetryTx, 5 * time.Second, false},
	"RetryTx, short busy_timeout": {ledger.RetryTx, 100 * time.Millisecond, false},
}

// work makes one worker's transfers and returns how many failed. The workers
// meet after their first read, so they are sure to conflict.
func work(t *testing.T, l ledger.Ledger, setup string, worker int, meet func()) (failed int) {
	db := l.Open(t, setups[setup].busyTimeout, "deferred")
	meet = sync.OnceFunc(meet)
	defer meet()
	for n := range transfersEach {
		if err := setups[setup].strategy(t.Context(), db, transfer(worker*transfersEach+n, meet)); snippets.IsSQLiteBusy(err) {
			failed++
		} else if err != nil {
			t.Error(err)
		}
	}
	return failed
}

// checkLedger has run put its workers on a ledger, under each setup.
func checkLedger(t *testing.T, workers int, run func(t *testing.T, l ledger.Ledger, setup string) (failed int)) {
	for name, setup := range setups {
		t.Run(name, func(t *testing.T) {
			eachLedger(t, ledger.Drivers, func(t *testing.T, l ledger.Ledger) {
				failed := run(t, l, name)
				if (failed > 0) != setup.fails {
					t.Errorf("%d transfers failed", failed)
				}
				l.Audit(t, workers*transfersEach-failed)
			})
		})
	}
}

func TestLedgerWith16Goroutines(t *testing.T) {
	checkLedger(t, 16, func(t *testing.T, l ledger.Ledger, setup string) int {
		var failed atomic.Int64
		var met, done sync.WaitGroup
		met.Add(16)
		for worker := range 16 {
			done.Go(func() { failed.Add(int64(work(t, l, setup, worker, func() { met.Done(); met.Wait() }))) })
		}
		done.Wait()
		return int(failed.Load())
	})
}

// The second process is this test again, told by LEDGER what to work on.
func TestLedgerWithTwoProcesses(t *testing.T) {
	if job := os.Getenv("LEDGER"); job != "" {
		var l ledger.Ledger
		var setup string
		_, err := fmt.Sscanf(job, "%q %q %q %q", &l.Driver.Registered, &l.Driver.Settings, &l.Path, &setup)
		must(t, err)
		fmt.Println(work(t, l, setup, 1, func() {
			fmt.Println("I have read")
			_, _ = io.ReadAll(os.Stdin)
		}))
		return
	}

	checkLedger(t, 2, func(t *testing.T, l ledger.Ledger, setup string) int {
		other := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestLedgerWithTwoProcesses$")
		other.Env = append(os.Environ(), fmt.Sprintf("LEDGER=%q %q %q %q", l.Driver.Registered, l.Driver.Settings, l.Path, setup))
		stdin, err := other.StdinPipe()
		must(t, err)
		stdout, err := other.StdoutPipe()
		must(t, err)
		must(t, other.Start())

		said := bufio.NewReader(stdout)
		failed := work(t, l, setup, 0, func() {
			_, _ = said.ReadString('\n')
			_ = stdin.Close()
		})
		report, _ := io.ReadAll(said)
		var otherFailed int
		if _, err := fmt.Sscan(string(report), &otherFailed); other.Wait() != nil || err != nil {
			t.Fatalf("the other process said: %s", report)
		}
		return failed + otherFailed
	})
}
