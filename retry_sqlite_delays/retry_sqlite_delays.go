// Retry for a lock: wait as SQLite does, and rerun a transaction that was locked out.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_sqlite_delays, revision 1
//
// The waits are milliseconds: 328 ms for the table, then 100 ms at a time until
// the timeout. RetryBusy waits for any lock; RetryTx keeps retrying for 5 s.
//
//	err := RetryTx(ctx, db, nil, func(tx *sql.Tx) error {
//		_, err := tx.ExecContext(ctx, "UPDATE stock SET n = n - 1 WHERE id = ?", id)
//		return err
//	})
//
// Nothing is logged. This copy is yours: see "Tailor it" at the end.
//
// These waits would hammer a server: across a network, take retry-toolbox/retry_ctx.
// Do not retry work that is unsafe to do twice, or code that already retries.

package main

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strings"
	"time"
)

// retryBusyDelays is the wait after each busy call, in milliseconds. It is the
// table in SQLite's busy handler. Most locks are held briefly, so it starts
// small; the last entry repeats, so a freed lock is noticed within 100 ms.
var retryBusyDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

// Running total:           1  3  8  18  33  53  78 103 128 178 228  328

// retryTxTimeout is how long [RetryTx] keeps trying after the first busy error.
const retryTxTimeout = 5 * time.Second

// ErrBusyTimeout is in the error returned when a lock outlasts the timeout.
var ErrBusyTimeout = errors.New("busy timeout")

// RetryBusy calls f until it returns nil. It stops sooner when
//   - ctx ends: the error matches ctx.Err();
//   - isBusy rejects an error: that error comes back unchanged;
//   - timeout has passed since the first busy error: the error matches [ErrBusyTimeout].
//
// Whatever the reason, [errors.Is] and [errors.As] find f's last error. A nil
// isBusy means [IsSQLiteBusy]. A panic in f is not recovered.
//
// A timeout of 0 or less means one call. Slow calls use the timeout up, but it
// never interrupts one. For that, give ctx a deadline, and have f watch it.
func RetryBusy(ctx context.Context, timeout time.Duration, isBusy func(error) bool, f func(context.Context) error) error {
	if isBusy == nil {
		isBusy = IsSQLiteBusy
	}
	var firstBusy time.Time
	var previous error

	// The context is asked before every call, not only in the select below:
	// when the timer and the context are both ready, select picks at random.
	for n := 0; ctx.Err() == nil; n++ {
		err := f(ctx)
		switch {
		case err == nil:
			// Even if ctx has just ended: the work is done, and a caller
			// told otherwise would do it again.
			return nil
		case ctx.Err() != nil:
			// Ask ctx, not err. A driver that was cut short says "interrupted"
			// or sql.ErrTxDone, and neither is context.Canceled.
			return retryBusyEnded(ctx, err, previous)
		case !isBusy(err):
			return err
		case n == 0:
			// Not before the loop: a free lock should not cost a clock reading.
			firstBusy = time.Now()
		}
		previous = err

		// SQLite adds up its sleeps. This reads the clock, and reports what it
		// read, because f may itself have blocked for seconds in the driver.
		spent := time.Since(firstBusy)
		if spent >= timeout {
			return fmt.Errorf("%w, %v after the first busy error: %w", ErrBusyTimeout, spent.Round(time.Millisecond), err)
		}

		// As in SQLite, the last wait is trimmed to end on the timeout, and
		// one more call follows it.
		wait := time.Duration(retryBusyDelays[min(n, len(retryBusyDelays)-1)]) * time.Millisecond
		select {
		case <-time.After(min(wait, timeout-spent)):
		case <-ctx.Done():
		}
	}
	return retryBusyEnded(ctx, previous, nil)
}

// RetryTx runs fn in a transaction and commits it. If BEGIN, fn or COMMIT is
// busy, it rolls back and runs the whole transaction again, under [RetryBusy].
// On every way out, a panic included, no transaction is left open.
//
// SQLite's own busy_timeout is not enough. When a deferred transaction reads
// and then writes, and another writer got in between, what it read is stale.
// Waiting cannot help, so SQLite fails at once. Only a new transaction will do.
//
// Set the database up first: WAL mode, _txlock=immediate for writers, and within
// one process a single writer connection. That is often enough, and it is
// fairer, since under saturation any polling starves some writer. RetryTx is not
// faster. It adds recovery for a read that turns into a write, and waits that
// can be cancelled.
//
// Keep busy_timeout near 100 ms. Much longer, and a driver may sit it out, deaf
// to ctx. At 0 in rollback-journal mode, overlapping readers shut out every COMMIT.
//
// fn may run again even after it returned nil, so it must
//   - use only tx: a stray db.Exec is not rolled back, and runs on every attempt;
//   - have no outside effects, such as sending mail or appending to a slice;
//   - return every error: swallow one, and half of the work is committed;
//   - check rows.Err(), or a busy error looks like the end of the rows;
//   - leave Commit and Rollback to RetryTx.
func RetryTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, fn func(*sql.Tx) error) error {
	return RetryBusy(ctx, retryTxTimeout, IsSQLiteBusy, func(ctx context.Context) error {
		// db.BeginTx would hand the connection back to the pool as soon as
		// COMMIT returns. Holding it makes the last ROLLBACK below possible.
		conn, err := db.Conn(ctx)
		if err != nil {
			return err
		}
		defer conn.Close() //nolint:errcheck // It fails only if already closed.

		tx, err := conn.BeginTx(ctx, opts)
		if err != nil {
			return err
		}
		defer tx.Rollback() //nolint:errcheck // After Commit it does nothing; before, fn's error matters more.

		if err := fn(tx); err != nil {
			return err
		}

		// Commit watches a child of ctx, which hears of a cancel a moment late.
		// Without this, work that fn cut short on seeing the cancel could commit.
		if err := ctx.Err(); err != nil {
			return err
		}

		// If ctx ends just now, Commit sends nothing and returns ErrTxDone or
		// ctx's error. database/sql is then rolling back, and may be closing conn
		// on another goroutine, so leave conn alone.
		err = tx.Commit()
		if err == nil || errors.Is(err, sql.ErrTxDone) || (ctx.Err() != nil && errors.Is(err, ctx.Err())) {
			return err
		}

		// SQLite keeps a transaction open when its COMMIT fails, but database/sql
		// counts it as over. Some drivers (modernc.org/sqlite v1.38.2) then pool
		// the connection as it is, and later writes on it are silently lost.
		// With other drivers this ROLLBACK finds nothing to do, and fails harmlessly.
		_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
		return err
	})
}

// IsSQLiteBusy reports whether err is SQLITE_BUSY. It goes by the text, the one
// sign that the mattn, modernc and ncruces drivers share without an import.
// "database table is locked" is not busy: that is SQLITE_LOCKED, a conflict
// within one connection or a shared cache.
func IsSQLiteBusy(err error) bool {
	return err != nil && strings.Contains(err.Error(), "database is locked")
}

// retryBusyEnded is the error for a context that has ended. Returning ctx.Err()
// alone is tempting, but "deadline exceeded" does not say that a lock was held.
// A call that was cut short says no more than that, so the failure before it is
// kept too. The last error goes first, where errors.As looks first.
func retryBusyEnded(ctx context.Context, last, before error) error {
	if last == nil {
		last = ctx.Err()
	} else if !errors.Is(last, ctx.Err()) {
		last = fmt.Errorf("%w; %w", last, ctx.Err())
	}
	if before != nil {
		return fmt.Errorf("%w; before that: %w", last, before)
	}
	return last
}

// Tailor it: swap the lines marked - for the lines marked +.
//
// Keep retrying a transaction for 30 s:
//
//	- const retryTxTimeout = 5 * time.Second
//	+ const retryTxTimeout = 30 * time.Second
//
// Check by error code, with mattn's driver:
//
//	- "strings"
//	+ "github.com/mattn/go-sqlite3"
//
//	- return err != nil && strings.Contains(err.Error(), "database is locked")
//	+ var e sqlite3.Error
//	+ return errors.As(err, &e) && e.Code == sqlite3.ErrBusy
//
// Check by error code, with modernc's driver:
//
//	- "strings"
//	+ "modernc.org/sqlite"
//
//	- return err != nil && strings.Contains(err.Error(), "database is locked")
//	+ var e *sqlite.Error
//	+ return errors.As(err, &e) && e.Code()&0xff == 5 // SQLITE_BUSY, extended codes too
//
// Check by error code, with ncruces's driver:
//
//	- "strings"
//	+ "github.com/ncruces/go-sqlite3"
//
//	- return err != nil && strings.Contains(err.Error(), "database is locked")
//	+ return errors.Is(err, sqlite3.BUSY)
