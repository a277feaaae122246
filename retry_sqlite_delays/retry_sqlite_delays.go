// Retry for a lock: wait as SQLite does, and run a busy transaction again.
//
// SPDX-License-Identifier: 0BSD
// retry-toolbox/retry_sqlite_delays, revision 7
//
// The waits are milliseconds: 328 ms for the table, then 100 ms at a time until
// the timeout. RetryBusy waits for any kind of lock. RetryTx retries for 5 s,
// plus up to a minute that it queues for a connection: about 65 s in all. Only
// ctx interrupts a wait in that queue, so under load it can take longer.
//
//	err := RetryTx(ctx, db, nil, func(tx *sql.Tx) error {
//		_, err := tx.ExecContext(ctx, "UPDATE stock SET n = n - 1 WHERE id = ?", id)
//		return err
//	})
//
// Nothing is logged. This copy is yours: see "Tailor it" at the end, which also
// has an edit for Postgres.
//
// These waits are too short for a server that is down. For that, take
// retry-toolbox/retry_ctx. Do not retry work that is unsafe to do twice, or code
// that already retries.

package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"time"
)

// retryBusyDelays is the wait after each busy call, in milliseconds. It is the
// table in SQLite's busy handler. Most locks are held for a short time, so the
// first waits are short. The last entry repeats, so a free lock is found within 100 ms.
var retryBusyDelays = []int{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}

// Running total:           1  3  8  18  33  53  78 103 128 178 228  328

// retryTxTimeout is how long [RetryTx] keeps trying after the first busy error.
const retryTxTimeout = 5 * time.Second

// retryTxQueueAllowance is how much time in the queue for a connection does not count
// toward retryTxTimeout. With less, writers in a large burst time out after few
// attempts. With no limit, a lock that stays held is not reported while writers keep arriving.
const retryTxQueueAllowance = time.Minute

// ErrBusyTimeout is in the error that is returned when a lock is still held at the timeout.
var ErrBusyTimeout = errors.New("busy timeout")

// RetryBusy calls f until it returns nil. It stops sooner when
//   - ctx ends: the error matches ctx.Err();
//   - isBusy returns false for an error: that error is returned unchanged;
//   - timeout has passed since the first busy error: the error matches [ErrBusyTimeout].
//
// In each case, [errors.Is] and [errors.As] find f's last error. A nil isBusy
// means [IsSQLiteBusy]. A panic in f is not recovered.
//
// A timeout of 0 or less means one call. The time spent in f counts toward the
// timeout, but the timeout never interrupts f. For that, give ctx a deadline.
func RetryBusy(ctx context.Context, timeout time.Duration, isBusy func(error) bool,
	f func(context.Context) error) error {
	if isBusy == nil {
		isBusy = IsSQLiteBusy
	}
	return retryBusyLoop(ctx, timeout, isBusy, func() (time.Duration, error) { return 0, f(ctx) })
}

// retryBusyLoop is the loop of RetryBusy and RetryTx. f also returns how long it
// queued for a connection.
func retryBusyLoop(ctx context.Context, timeout time.Duration, isBusy func(error) bool,
	f func() (queued time.Duration, err error)) error {
	var firstBusy time.Time
	var uncounted time.Duration // the time in the queue that does not count toward the timeout
	var previous error

	// Check ctx before every call. The select below is not enough: when the
	// timer and ctx are both ready, select picks one at random.
	for n := 0; ctx.Err() == nil; n++ {
		queued, err := f()
		switch {
		case err == nil:
			// This is a success even if ctx has just ended. The work is done,
			// and a caller that got an error would do it again.
			return nil
		case ctx.Err() != nil:
			// Check ctx.Err(), because an interrupted call can return any error.
			// A driver returns "interrupted" or sql.ErrTxDone, for example.
			return retryBusyEnded(ctx, err, previous)
		case !isBusy(err):
			return err
		case n == 0:
			firstBusy = time.Now()
		default:
			uncounted = min(uncounted+queued, retryTxQueueAllowance)
		}
		previous = err

		// SQLite adds up its waits. This loop reads the clock instead, because
		// f itself may have blocked in the driver for seconds.
		spent := time.Since(firstBusy)
		counted := spent - uncounted
		if counted >= timeout {
			spent = spent.Round(time.Millisecond)
			return fmt.Errorf("%w, %v after the first busy error: %w", ErrBusyTimeout, spent, err)
		}

		// As in SQLite, the last wait is shortened so that it ends at the
		// timeout, and one more call follows it.
		wait := time.Duration(retryBusyDelays[min(n, len(retryBusyDelays)-1)]) * time.Millisecond
		select {
		case <-time.After(min(wait, timeout-counted)):
		case <-ctx.Done():
		}
	}
	return retryBusyEnded(ctx, previous, nil)
}

// RetryTx runs fn in a transaction and commits it. If BEGIN, fn or COMMIT is
// busy, it rolls back and runs the whole transaction again, as [RetryBusy] would.
// It never leaves a transaction open, even after a panic.
//
// fn may run again even after it returned nil, so it must
//   - use only tx: a db.Exec is not rolled back, and runs on every attempt. If db has
//     only one connection, a query on db hangs;
//   - have no lasting effect outside the database: do not send mail or append to a slice;
//   - first reset each outer variable that it sets, or a value from a rolled-back run stays;
//   - return every error: if it ignores one, half of the work is committed;
//   - check rows.Err(), or a busy error looks like the end of the rows;
//   - leave Commit and Rollback to RetryTx.
//
// Before each wait it returns its connection to the pool, because readers need it.
// The time that it then queues for a connection is not part of retryTxTimeout, up to
// retryTxQueueAllowance in all. It gives up only after an attempt, so it can take longer
// than those two together. As with db.BeginTx, only ctx ends a wait in the queue.
//
// Set db.SetMaxIdleConns to the pool's size, or only two connections stay open during a wait.
//
// SQLite's own busy_timeout is not enough. Suppose that a deferred transaction
// reads, another one writes, and then the first one wants to write. What it read
// is now old, so SQLite fails at once. Only a new transaction can succeed.
//
// Set up SQLite first. That is often enough, and under full load it is fairer than any retry
// loop. RetryTx is not faster. It adds recovery from the case above, and waits that you can cancel.
//   - Give the writers their own sql.DB, with the DSN below, and call SetMaxOpenConns(1) on it.
//     Send every write there. With more connections, steady writers or a burst can time out.
//     Ping this sql.DB first, or a read can be busy while a new file changes to WAL mode.
//   - Give reads a second sql.DB, with no such limit. With only one connection for both,
//     a write inside a rows.Next loop hangs. Use a file, because the two do not share :memory:.
//   - Give the readers the same DSN, but change _txlock to deferred. With immediate, which is
//     ncruces's default, a reader's open transaction makes the writers time out.
//   - If several processes have long bursts, also limit the writing goroutines.
//
// Set busy_timeout to about 100 ms, because the driver can wait that long in every
// call. With the default DSN, RetryTx gives up after 10 s on mattn and after 120 s
// on ncruces, not after 5 s. modernc's default is 0, which is too short: without
// WAL mode, readers that overlap then make every COMMIT fail. The writers' DSN is:
//
//	mattn:   file:app.db?_busy_timeout=100&_journal_mode=WAL&_txlock=immediate
//	modernc: file:app.db?_pragma=busy_timeout(100)&_pragma=journal_mode(WAL)&_txlock=immediate
//	ncruces: file:app.db?_pragma=busy_timeout(100)&_pragma=journal_mode(WAL)&_txlock=immediate
//
// A cancel does not always end the driver's own wait. mattn ignores it. ncruces
// obeys it in BEGIN, and in a statement that is given ctx, such as tx.ExecContext.
// modernc obeys it there, and in COMMIT too.
func RetryTx(ctx context.Context, db *sql.DB, opts *sql.TxOptions, fn func(*sql.Tx) error) error {
	return retryBusyLoop(ctx, retryTxTimeout, IsSQLiteBusy, func() (queued time.Duration, err error) {
		// A server may have closed every connection in the pool, and a new one can be dead too.
		maxReplaced := db.Stats().OpenConnections + 1
		for replaced := 0; ; replaced++ {
			// Hold a sql.Conn, because the ROLLBACK after a failed COMMIT needs it.
			// db.BeginTx would return the connection to the pool too soon.
			start := time.Now()
			conn, err := db.Conn(ctx)
			if err != nil {
				return queued, err // opening a connection can be busy too, so this time counts
			}
			queued += time.Since(start)
			tx, err := conn.BeginTx(ctx, opts)
			if err == nil {
				return queued, retryTxRun(ctx, conn, tx, fn)
			}
			_ = conn.Close() // it fails only if conn is already closed

			// Nothing has run yet, so replace a connection that the driver reports as
			// dead, as db.BeginTx would. (pgx finds a dead connection in time only if it
			// was idle for over a second.) A connection that dies after BEGIN is an
			// error, because its COMMIT may have been applied.
			if !errors.Is(err, driver.ErrBadConn) || replaced == maxReplaced {
				return queued, err
			}
		}
	})
}

// retryTxRun runs fn, ends tx, which was begun on conn, and returns conn to the pool.
func retryTxRun(ctx context.Context, conn *sql.Conn, tx *sql.Tx, fn func(*sql.Tx) error) error {
	defer conn.Close()  //nolint:errcheck // It fails only if conn is already closed.
	defer tx.Rollback() //nolint:errcheck // After Commit it does nothing. Before Commit, fn's error matters more.

	if err := fn(tx); err != nil {
		return err
	}

	// fn may have seen a cancel and stopped early. Commit would not always notice,
	// because it checks a child of ctx, which is cancelled a moment later.
	if err := ctx.Err(); err != nil {
		return err
	}
	err := tx.Commit()

	// When COMMIT fails, SQLite keeps the transaction open. Some drivers then put
	// the connection back in the pool, and later writes on it are lost with no
	// error: glebarez/go-sqlite, go-libsql and old versions of modernc.
	// With other drivers this ROLLBACK has nothing to do, and does no harm.
	//
	// ErrTxDone and ctx.Err() mean that ctx ended. Then the driver has rolled back,
	// or database/sql does so on another goroutine, and conn must not be used.
	if err != nil && !errors.Is(err, sql.ErrTxDone) && !errors.Is(err, ctx.Err()) {
		_, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
	}
	return err
}

// IsSQLiteBusy reports whether err has the usual text of SQLITE_BUSY. Only the
// text is the same in the mattn, modernc and ncruces drivers, and it needs no import.
//
// The check is not exact. For example, a connection's first use of an FTS5 table
// can be busy with the text "vtable constructor failed". "Tailor it" has the
// exact check for each driver. "database table is locked" is not busy: it is
// SQLITE_LOCKED, a conflict inside one connection or a shared cache.
func IsSQLiteBusy(err error) bool {
	return strings.Contains(fmt.Sprint(err), "database is locked")
}

// retryBusyEnded makes the error for a context that has ended. ctx.Err() alone
// would be simpler, but "deadline exceeded" does not say that a lock was held. An
// interrupted call often returns only ctx.Err(), so the failure before it is kept too.
// The last error comes first, so that errors.As finds it first.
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

// Tailor it: replace the lines marked - with the lines marked +.
//
// Keep retrying a transaction for 30 s:
//
//	- const retryTxTimeout = 5 * time.Second
//	+ const retryTxTimeout = 30 * time.Second
//
//	In the test:
//	- wantRetryTxTimeout = 5 * time.Second
//	+ wantRetryTxTimeout = 30 * time.Second
//
// Check by error code, with mattn's driver:
//
//	- "strings"
//	+ "github.com/mattn/go-sqlite3"
//
//	- return strings.Contains(fmt.Sprint(err), "database is locked")
//	+ var e sqlite3.Error
//	+ return errors.As(err, &e) && e.Code == sqlite3.ErrBusy
//
//	In the test:
//	- "fmt"
//	+ "fmt"
//	+ "github.com/mattn/go-sqlite3"
//
//	- var errRetryBusyLocked error = retryBusyDriverError{}
//	+ var errRetryBusyLocked error = sqlite3.Error{Code: sqlite3.ErrBusy}
//
// Check by error code, with modernc's driver:
//
//	- "strings"
//	+ "modernc.org/sqlite"
//
//	- return strings.Contains(fmt.Sprint(err), "database is locked")
//	+ var e *sqlite.Error
//	+ return errors.As(err, &e) && e.Code()&0xff == 5 // SQLITE_BUSY and its extended codes
//
//	In the test:
//	- var errRetryBusyLocked error = retryBusyDriverError{}
//	+ var retryBusyMemoryDB, _ = sql.Open("sqlite", "file:/busy?vfs=memdb") // only SQLite can make this error
//	+ var _, errRetryBusyLocked = retryBusyMemoryDB.Exec("ATTACH 'file:/busy?vfs=memdb' AS again; BEGIN EXCLUSIVE")
//
// Check by error code, with ncruces's driver:
//
//	- "strings"
//	+ "github.com/ncruces/go-sqlite3"
//
//	- return strings.Contains(fmt.Sprint(err), "database is locked")
//	+ return errors.Is(err, sqlite3.BUSY)
//
//	In the test:
//	- "fmt"
//	+ "fmt"
//	+ "github.com/ncruces/go-sqlite3"
//
//	- var errRetryBusyLocked error = retryBusyDriverError{}
//	+ var errRetryBusyLocked error = sqlite3.BUSY
//
// Use Postgres, with pgx or lib/pq:
//
//	Postgres ends a failed COMMIT itself, so this removes the last ROLLBACK. Postgres
//	takes 1 s to find each deadlock, so make the edit for 30 s too. If you set
//	lock_timeout, add its code, 55P03.
//
//	- "strings"
//
//	- if err != nil && !errors.Is(err, sql.ErrTxDone) && !errors.Is(err, ctx.Err()) {
//	- _, _ = conn.ExecContext(context.WithoutCancel(ctx), "ROLLBACK")
//	- }
//
//	- return strings.Contains(fmt.Sprint(err), "database is locked")
//	+ var e interface{ SQLState() string } // 40001 is a serialization failure, and 40P01 is a deadlock
//	+ return errors.As(err, &e) && (e.SQLState() == "40001" || e.SQLState() == "40P01")
//
//	In the test:
//	- wantRetryTxFailedCommit = "COMMIT ROLLBACK"
//	+ wantRetryTxFailedCommit = "COMMIT"
