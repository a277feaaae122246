package checks

import (
	"context"
	"database/sql"
	"errors"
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

// These checks follow the set-up that the comment on RetryTx gives.

// writersDSN returns the comment's DSN, for a new file.
func writersDSN(t *testing.T, driver ledger.Driver) string {
	dsn := regexp.MustCompile(`//\t` + driver.Name + `: +(file:app.db.*)`).FindStringSubmatch(read(t, "snippets/retry_sqlite_delays.go"))
	if dsn == nil {
		t.Fatalf("no DSN for %s", driver.Name)
	}
	return strings.Replace(dsn[1], "app.db", t.TempDir()+"/app.db", 1)
}

func openDSN(t *testing.T, driver ledger.Driver, dsn string) *sql.DB {
	db, err := sql.Open(driver.Registered, dsn)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

// openWriters returns a pool of the given size, on a database whose table "writes" has one row. 0 means no limit.
func openWriters(t *testing.T, driver ledger.Driver, dsn string, conns int) *sql.DB {
	db := openDSN(t, driver, dsn)
	db.SetMaxOpenConns(conns)
	_, err := db.Exec("CREATE TABLE writes AS SELECT 0 AS id")
	must(t, err)
	return db
}

func insertRow(tx *sql.Tx) error {
	_, err := tx.Exec("INSERT INTO writes VALUES (1)")
	return err
}

func TestEachDSNInTheCommentSetsWhatItSays(t *testing.T) {
	for _, driver := range ledger.Drivers {
		db := openDSN(t, driver, writersDSN(t, driver))
		var timeout int
		var journal string
		var second error
		must(t, ledger.Once(t.Context(), db, func(tx *sql.Tx) error {
			second = ledger.Once(t.Context(), db, func(*sql.Tx) error { return nil })
			return tx.QueryRow("SELECT * FROM pragma_busy_timeout, pragma_journal_mode").Scan(&timeout, &journal)
		}))
		if timeout != 100 || journal != "wal" || !snippets.IsSQLiteBusy(second) {
			t.Errorf("%s: busy_timeout %d, journal_mode %s, and a second BEGIN gave %v", driver.Name, timeout, journal, second)
		}
	}
}

func TestOnlyDeferredKeepsAReadersTransactionFromBlockingWritersOnEveryDriver(t *testing.T) {
	for _, c := range []struct {
		txlock   string
		readOnly bool
		blocksOn string // the names of the drivers
	}{
		{txlock: "&_txlock=deferred"},
		{txlock: "&_txlock=deferred", readOnly: true},
		{txlock: "", blocksOn: "ncruces"},
		{txlock: "&_txlock=immediate", blocksOn: "mattn modernc ncruces"},
		{txlock: "&_txlock=immediate", readOnly: true, blocksOn: "mattn"},
	} {
		for _, driver := range ledger.Drivers {
			dsn := writersDSN(t, driver)
			writers := openWriters(t, driver, dsn, 1)
			readers := openDSN(t, driver, strings.Replace(dsn, "&_txlock=immediate", c.txlock, 1))
			tx, err := readers.BeginTx(t.Context(), &sql.TxOptions{ReadOnly: c.readOnly})
			must(t, err)
			must(t, tx.QueryRow("SELECT id FROM writes").Scan(new(int)))

			err = ledger.Once(t.Context(), writers, insertRow)
			must(t, tx.Rollback())
			if !strings.Contains(c.blocksOn, driver.Name) {
				must(t, err)
			} else if !snippets.IsSQLiteBusy(err) {
				t.Errorf("%s, %+v: the writer got %v, want a busy error", driver.Name, c, err)
			}
		}
	}
}

// Like the checks of bursts, this runs on ncruces, which waits for a lock on synctest's clock.
func TestOnlyOneConnectionLosesNoneOfTheWritersThatNeverPause(t *testing.T) {
	const workers, lasts, holds = 8, 8 * time.Second, time.Millisecond
	timeoutsWith := func(conns int) int32 {
		var timeouts, all atomic.Int32
		synctest.Test(t, func(t *testing.T) {
			db := openWriters(t, ledger.Ncruces, writersDSN(t, ledger.Ncruces)+"&_pragma=synchronous(off)", conns)
			var running sync.WaitGroup
			start := time.Now()
			for range workers {
				running.Go(func() {
					for time.Since(start) < lasts {
						all.Add(1)
						err := ledger.RetryTx(t.Context(), db, func(tx *sql.Tx) error {
							time.Sleep(holds)
							return insertRow(tx)
						})
						if errors.Is(err, snippets.ErrBusyTimeout) {
							timeouts.Add(1)
						} else if err != nil {
							t.Error(err)
							return
						}
					}
				})
			}
			running.Wait()
		})
		t.Logf("SetMaxOpenConns(%d): %d of %d timed out", conns, timeouts.Load(), all.Load())
		return timeouts.Load()
	}
	if timeoutsWith(1) > 0 {
		t.Error("a writer timed out on one connection")
	}
	if timeoutsWith(0) == 0 {
		t.Error("no writer timed out without the limit, so nothing was proved")
	}
}

func TestOneConnectionHangsUnlessReadsHaveTheirOwnDB(t *testing.T) {
	type program func(ctx context.Context, writers, readers *sql.DB) error
	for name, use := range map[string]program{
		"a write inside rows.Next": func(ctx context.Context, writers, readers *sql.DB) error {
			rows, err := readers.QueryContext(context.WithoutCancel(ctx), "SELECT id FROM writes LIMIT 1")
			if err != nil {
				return err
			}
			for rows.Next() {
				err = ledger.RetryTx(ctx, writers, insertRow)
			}
			return errors.Join(err, rows.Err())
		},
		"a read beside tx": func(ctx context.Context, writers, readers *sql.DB) error {
			return ledger.RetryTx(context.WithoutCancel(ctx), writers, func(*sql.Tx) error {
				return readers.QueryRowContext(ctx, "SELECT id FROM writes").Scan(new(int))
			})
		},
	} {
		for _, driver := range ledger.Drivers {
			t.Run(name+" on "+driver.Name, func(t *testing.T) {
				synctest.Test(t, func(t *testing.T) {
					dsn := writersDSN(t, driver)
					writers := openWriters(t, driver, dsn, 1)
					readers := openDSN(t, driver, strings.Replace(dsn, "immediate", "deferred", 1))
					ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
					defer cancel()
					must(t, use(ctx, writers, readers))
					if err := use(ctx, writers, writers); !errors.Is(err, context.DeadlineExceeded) {
						t.Errorf("with one sql.DB: got %v, want a hang until the deadline", err)
					}
				})
			})
		}
	}
}
