package bench

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	cenkalti "github.com/cenkalti/backoff/v7"

	"retry-toolbox/checks/ledger"
	"retry-toolbox/checks/snippets"
)

type setup struct {
	name        string
	strategy    ledger.Strategy
	busyTimeout time.Duration
	txlock      string
	maxConns    int
}

var setups = []setup{
	{"`RetryTx`", ledger.RetryTx, 100 * time.Millisecond, "deferred", 0},
	{"`RetryTx`, immediate", ledger.RetryTx, 100 * time.Millisecond, "immediate", 0},
	{"`busy_timeout` alone", ledger.Once, 5 * time.Second, "deferred", 0},
	{"`busy_timeout`, immediate", ledger.Once, 5 * time.Second, "immediate", 0},
	{"one writer connection", ledger.Once, 5 * time.Second, "immediate", 1},
	{"cenkalti", cenkaltiTx, 100 * time.Millisecond, "deferred", 0},
}

func cenkaltiTx(ctx context.Context, db *sql.DB, fn func(*sql.Tx) error) error {
	_, err := cenkalti.Retry(ctx, func() (_ struct{}, err error) {
		if err = ledger.Once(ctx, db, fn); !snippets.IsSQLiteBusy(err) {
			err = cenkalti.Permanent(err)
		}
		return struct{}{}, err
	})
	return err
}

// A result is what 16 workers made of a ledger.
type result struct {
	failed    int
	perSecond float64
	latencies []time.Duration // of failures too
}

// work has each worker make transfers for as long as more says.
func (s setup) work(t *testing.T, driver ledger.Driver, more func(made int, spent time.Duration) bool) (r result) {
	l := ledger.Create(t, driver, "wal")
	db := l.Open(t, s.busyTimeout, s.txlock)
	db.SetMaxOpenConns(s.maxConns)
	var ids atomic.Int32
	var mu sync.Mutex
	var wg sync.WaitGroup
	start := time.Now()
	for range 16 {
		wg.Go(func() {
			for made := 0; more(made, time.Since(start)); made++ {
				id, began := int(ids.Add(1)), time.Now()
				err := s.strategy(t.Context(), db, func(tx *sql.Tx) error { return ledger.Transfer(tx, id, func() {}) })
				latency := time.Since(began)
				mu.Lock()
				r.latencies = append(r.latencies, latency)
				if snippets.IsSQLiteBusy(err) {
					r.failed++
				} else if err != nil {
					t.Error(err)
				}
				mu.Unlock()
			}
		})
	}
	wg.Wait()
	applied := len(r.latencies) - r.failed
	r.perSecond = float64(applied) / time.Since(start).Seconds()
	l.Audit(t, applied)
	return r
}

// measure returns a cell for each setup. They take turns, so that a busy spell on the machine hits them all.
func measure(t *testing.T, rounds int, more func(made int, spent time.Duration) bool) (cells []string) {
	name := cmp.Or(os.Getenv("DRIVER"), "mattn")
	driver := slices.IndexFunc(ledger.Drivers, func(d ledger.Driver) bool { return d.Name == name })
	if driver < 0 {
		t.Fatalf("DRIVER is %q: use mattn, modernc or ncruces", name)
	}
	rates, all := make([][]float64, len(setups)), make([]result, len(setups))
	for range rounds {
		for i, s := range setups {
			r := s.work(t, ledger.Drivers[driver], more)
			rates[i] = append(rates[i], r.perSecond)
			all[i] = result{failed: all[i].failed + r.failed, latencies: append(all[i].latencies, r.latencies...)}
		}
	}
	for i, r := range all {
		failed := "none"
		if r.failed > 0 {
			failed = fmt.Sprintf("%.2g%%", 100*float64(r.failed)/float64(len(r.latencies)))
		}
		cells = append(cells, fmt.Sprintf("%s failed, %.0f commits a second, worst %d ms", failed, quantile(rates[i], 0.5), slices.Max(r.latencies).Milliseconds()))
	}
	return cells
}

func TestSQLiteLedger(t *testing.T) {
	burst := measure(t, 5, func(made int, _ time.Duration) bool { return made < 200 })
	full := measure(t, 1, func(_ int, spent time.Duration) bool { return spent < 8*time.Second })
	table("SQLite", "", "A burst of 200 each, five times", "Full load for 8 s")
	for i, s := range setups {
		row(s.name, burst[i], full[i])
	}
}
