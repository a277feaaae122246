package bench

import (
	"context"
	"database/sql"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	cenkalti "github.com/cenkalti/backoff/v6"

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

func TestSQLiteLedger(t *testing.T) {
	for _, load := range []struct {
		name   string
		rounds int
		more   func(made int, spent time.Duration) bool
	}{
		{"a burst of 200 transfers each", 5, func(made int, _ time.Duration) bool { return made < 200 }},
		{"flat out for 8 s", 1, func(_ int, spent time.Duration) bool { return spent < 8*time.Second }},
	} {
		table("SQLite, "+load.name, "Driver", "", "Failed", "Commits a second", "p99, ms", "Worst, ms")
		for _, driver := range ledger.Drivers {
			rates, all := make([][]float64, len(setups)), make([]result, len(setups))
			for range load.rounds {
				for i, s := range setups {
					r := s.work(t, driver, load.more)
					rates[i] = append(rates[i], r.perSecond)
					all[i] = result{failed: all[i].failed + r.failed, latencies: append(all[i].latencies, r.latencies...)}
				}
			}
			for i, r := range all {
				fmt.Printf("| %s | %s | %d of %d | %.0f | %.1f | %.0f |\n", driver.Name, setups[i].name, r.failed, len(r.latencies),
					quantile(rates[i], 0.5), quantile(r.latencies, 0.99).Seconds()*1000, quantile(r.latencies, 1).Seconds()*1000)
			}
		}
	}
}
