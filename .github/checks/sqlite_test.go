package checks

import (
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/ledger"
	"retry-toolbox/checks/snippets"
)

func transfer(id int, afterRead func()) func(*sql.Tx) error {
	return func(tx *sql.Tx) error { return ledger.Transfer(tx, id, afterRead) }
}

// openOne returns a pool of one connection, so that the next write gets the same one.
func openOne(t *testing.T, l ledger.Ledger) *sql.DB {
	db := l.Open(t, 10*time.Millisecond, "deferred")
	db.SetMaxOpenConns(1)
	return db
}

// wantClean checks that db's connection is back, with no transaction open, and
// that the ledger holds the given number of transfers.
func wantClean(t *testing.T, l ledger.Ledger, db *sql.DB, transfers int) {
	t.Helper()
	l.Audit(t, transfers)
	must(t, ledger.Once(t.Context(), db, transfer(-1, func() {})))
	l.Audit(t, transfers+1)
}

// holdLock runs query in a transaction that stays open until release is called.
func holdLock(t *testing.T, l ledger.Ledger, query string) (release func()) {
	tx, err := l.Open(t, 0, "deferred").BeginTx(t.Context(), nil)
	must(t, err)
	var n int
	must(t, tx.QueryRow(query).Scan(&n))
	return func() { must(t, tx.Rollback()) }
}

const (
	readLock  = "SELECT count(*) FROM accounts"
	writeLock = "DELETE FROM accounts RETURNING id"
)

func TestIsSQLiteBusyKnowsEachDriversErrors(t *testing.T) {
	for _, driver := range ledger.Drivers {
		for _, stale := range []bool{false, true} {
			if err := ledger.BusyError(t, driver, stale); !snippets.IsSQLiteBusy(err) {
				t.Errorf("%s: %v is not taken for busy", driver.Name, err)
			}
		}
		wantTableLocked(t, ledger.TableLockedError(t, driver))
	}
}

func TestTheCheckByTextMissesABusyFTS5Table(t *testing.T) {
	if err := ledger.FTS5BusyError(t); snippets.IsSQLiteBusy(err) || !strings.Contains(fmt.Sprint(err), "vtable constructor failed") {
		t.Errorf("got %v, so the comment on IsSQLiteBusy is out of date", err)
	}
}

// ncruces waits for a lock on Go's clock, so under synctest the machine's speed does not matter.
func TestABurstOfWritersOnASmallPoolLosesNone(t *testing.T) {
	const writers, pool = 1000, 10
	synctest.Test(t, func(t *testing.T) {
		db := openDSN(t, ledger.Ncruces, writersDSN(t, ledger.Ncruces))
		db.SetMaxOpenConns(pool)
		db.SetMaxIdleConns(pool)
		_, err := db.Exec("CREATE TABLE writes (id)")
		must(t, err)
		var all sync.WaitGroup
		errs := make([]error, writers)
		for i := range writers {
			all.Go(func() {
				errs[i] = ledger.RetryTx(t.Context(), db, func(tx *sql.Tx) error {
					time.Sleep(10 * time.Millisecond)
					_, err := tx.Exec("INSERT INTO writes VALUES (?)", i)
					return err
				})
			})
		}
		all.Wait()
		var applied int
		must(t, db.QueryRow("SELECT count(*) FROM writes").Scan(&applied))
		if err := cmp.Or(errs...); err != nil || applied != writers {
			t.Errorf("%d writes of %d were applied; one writer got %v", applied, writers, err)
		}
	})
}

func TestALockThatStaysHeldIsReportedToWritersThatKeepArriving(t *testing.T) {
	const perSecond, held = 3, 10 * time.Minute
	synctest.Test(t, func(t *testing.T) {
		l := ledger.Create(t, ledger.Ncruces, "wal")
		db := l.Open(t, 100*time.Millisecond, "immediate")
		db.SetMaxOpenConns(1)
		release := holdLock(t, l, writeLock)

		var all sync.WaitGroup
		var timeouts atomic.Int32
		for start := time.Now(); time.Since(start) < held; time.Sleep(time.Second / perSecond) {
			all.Go(func() {
				if errors.Is(ledger.RetryTx(t.Context(), db, func(*sql.Tx) error { return nil }), snippets.ErrBusyTimeout) {
					timeouts.Add(1)
				}
			})
			if time.Since(start) > 2*time.Minute && timeouts.Load() == 0 {
				t.Error("no writer has reported the lock after two minutes")
				break
			}
		}
		release()
		all.Wait()
		if plain := int32(held / (5 * time.Second)); timeouts.Load() < plain {
			t.Errorf("%d writers reported the lock, want at least the %d of a plain busy_timeout of 5 s", timeouts.Load(), plain)
		}
	})
}

// Only mattn fails here: modernc waits for the lock, and ncruces has no shared cache.
func TestALockInASharedCacheIsNotBusy(t *testing.T) {
	shared := ledger.Mattn
	shared.Settings += "&cache=shared"
	eachLedger(t, []ledger.Driver{shared}, func(t *testing.T, l ledger.Ledger) {
		defer holdLock(t, l, writeLock)()
		wantTableLocked(t, ledger.RetryTx(t.Context(), openOne(t, l), transfer(1, func() {})))
	})
}

func wantTableLocked(t *testing.T, err error) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "table is locked") || snippets.IsSQLiteBusy(err) || errors.Is(err, snippets.ErrBusyTimeout) {
		t.Errorf("got %v, want a table lock that is not taken for busy", err)
	}
}

// Only in rollback-journal mode can a reader make a COMMIT busy.
func TestABusyCommitIsRolledBackAndRunAgain(t *testing.T) {
	for _, driver := range withLeaky {
		t.Run(driver.Name, func(t *testing.T) {
			l := ledger.Create(t, driver, "delete")
			db, release, runs := openOne(t, l), holdLock(t, l, readLock), 0
			must(t, ledger.RetryTx(t.Context(), db, transfer(1, func() {
				if runs++; runs == 3 {
					release()
				}
			})))
			if runs != 3 {
				t.Errorf("fn ran %d times, want 3", runs)
			}
			wantClean(t, l, db, 1)
		})
	}
}

func TestAFailedCommitIsRolledBack(t *testing.T) {
	eachLedger(t, withLeaky, func(t *testing.T, l ledger.Ledger) {
		db := openOne(t, l)
		err := ledger.RetryTx(t.Context(), db, func(tx *sql.Tx) error {
			_, err := tx.Exec("INSERT INTO transfers VALUES (1, 1, 99)") // no such payee, as COMMIT finds
			must(t, err)
			return nil
		})
		if err == nil || !strings.Contains(err.Error(), "FOREIGN KEY") {
			t.Errorf("got %v, want the constraint", err)
		}
		wantClean(t, l, db, 0)
	})
}

func TestACancelInsideTheTransactionCommitsNothing(t *testing.T) {
	const endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT count(*) FROM n"
	eachLedger(t, ledger.Drivers, func(t *testing.T, l ledger.Ledger) {
		db := openOne(t, l)
		for _, then := range []func(context.Context, *sql.Tx) error{
			func(ctx context.Context, _ *sql.Tx) error { <-ctx.Done(); return nil },
			func(ctx context.Context, tx *sql.Tx) error { <-ctx.Done(); return ledger.Transfer(tx, 2, func() {}) },
			func(ctx context.Context, tx *sql.Tx) error { return tx.QueryRowContext(ctx, endless).Scan(new(int)) },
		} {
			ctx, cancel := context.WithCancel(t.Context())
			err := ledger.RetryTx(ctx, db, func(tx *sql.Tx) error {
				must(t, ledger.Transfer(tx, 1, func() {}))
				time.AfterFunc(20*time.Millisecond, cancel)
				return then(ctx, tx)
			})
			cancel()
			if !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want context.Canceled", err)
			}
			l.Audit(t, 0)
		}
		wantClean(t, l, db, 0)
	})
}

// The lock is held until RetryTx returns, so a driver that ignored the cancel would wait for an hour.
func TestACancelEndsTheDriversOwnWaitWhereTheCommentSaysSo(t *testing.T) {
	for _, c := range []struct {
		driver              ledger.Driver
		waitsIn, held, lock string
	}{
		{ledger.Ncruces, "BEGIN", writeLock, "immediate"},
		{ledger.Ncruces, "a statement", writeLock, "deferred"},
		{ledger.Modernc, "BEGIN", writeLock, "immediate"},
		{ledger.Modernc, "a statement", writeLock, "deferred"},
		{ledger.Modernc, "COMMIT", readLock, "deferred"},
	} {
		t.Run(c.driver.Name+" in "+c.waitsIn, func(t *testing.T) {
			l := ledger.Create(t, c.driver, "delete")
			db, release := l.Open(t, time.Hour, c.lock), holdLock(t, l, c.held)
			db.SetMaxOpenConns(1)
			ctx, cancel := context.WithCancel(t.Context())
			defer time.AfterFunc(200*time.Millisecond, cancel).Stop()
			err := ledger.RetryTx(ctx, db, func(tx *sql.Tx) error {
				_, err := tx.ExecContext(ctx, "INSERT INTO transfers VALUES (1, 1, 1)")
				return err
			})
			if release(); !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want context.Canceled", err)
			}
			wantClean(t, l, db, 0)
		})
	}
}

func TestAPanicRollsBackAndPassesOn(t *testing.T) {
	eachLedger(t, ledger.Drivers, func(t *testing.T, l ledger.Ledger) {
		db := openOne(t, l)
		defer func() {
			if got := recover(); got != "boom" {
				t.Errorf("recovered %v, want boom", got)
			}
			wantClean(t, l, db, 0)
		}()
		_ = ledger.RetryTx(t.Context(), db, func(tx *sql.Tx) error {
			must(t, ledger.Transfer(tx, 1, func() {}))
			panic("boom")
		})
	})
}

// By default mattn blocks for 5 s in each call, whatever RetryBusy's timeout.
func TestTheErrorStatesTheTimeThatADriverBlocked(t *testing.T) {
	t.Parallel()
	eachLedger(t, []ledger.Driver{ledger.Mattn}, func(t *testing.T, l ledger.Ledger) {
		t.Parallel()
		defer holdLock(t, l, writeLock)()
		db, err := sql.Open(l.Driver.Registered, l.Path)
		must(t, err)
		defer func() { must(t, db.Close()) }()

		var lastCall time.Duration
		err = snippets.RetryBusy(t.Context(), 100*time.Millisecond, snippets.IsSQLiteBusy, func(ctx context.Context) error {
			defer func(start time.Time) { lastCall = time.Since(start) }(time.Now())
			_, err := db.ExecContext(ctx, "DELETE FROM transfers")
			return err
		})
		if !errors.Is(err, snippets.ErrBusyTimeout) {
			t.Fatalf("got %v, want a busy timeout", err)
		}
		// Both readings are of the same call, so the machine's speed does not matter.
		stated, _ := time.ParseDuration(regexp.MustCompile(`[\d.]+m?s`).FindString(err.Error()))
		if stated < lastCall.Truncate(time.Millisecond) {
			t.Errorf("got %q, but the last call alone took %v", err, lastCall)
		}
	})
}
