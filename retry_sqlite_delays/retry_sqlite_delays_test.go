//go:build go1.25

// Tests for retry-toolbox/retry_sqlite_delays. They run the real table on
// testing/synctest's clock, where a wait takes no time, and need no SQLite driver.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"cmp"
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

// When you tailor the snippet, change these lines to match.

const (
	// How long RetryTx keeps trying.
	wantRetryTxTimeout = 5 * time.Second

	// The time in the queue for a connection that does not count.
	wantRetryTxQueueAllowance = time.Minute

	// What the driver sees when a COMMIT fails.
	wantRetryTxFailedCommit = "COMMIT ROLLBACK"
)

var errRetryBusyLocked error = retryBusyDriverError{}

// A retryBusyDriverError is busy by SQLite's text, and by Postgres's code.
type retryBusyDriverError struct{}

func (retryBusyDriverError) Error() string    { return "database is locked" }
func (retryBusyDriverError) SQLState() string { return "40001" }

var errRetryBusyOther = errors.New("no such table")

// retryBusyKey is the key of a value in the caller's context.
type retryBusyKey struct{}

// A retryBusyRun is one use of RetryBusy: first its inputs, then what it did.
type retryBusyRun struct {
	errs      []error // f returns these in turn, and then repeats the last
	timeout   time.Duration
	isBusy    func(error) bool
	callTakes time.Duration
	deadline  time.Duration // of the context; 0 means none
	cancelIn  int           // the call during which the context is cancelled

	err   error
	calls int
	waits []time.Duration // between calls, in milliseconds
	took  time.Duration
}

func runRetryBusy(t *testing.T, run retryBusyRun) retryBusyRun {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		defer cancel()
		if run.deadline != 0 {
			ctx, cancel = context.WithTimeout(ctx, run.deadline)
			defer cancel()
		}
		start := time.Now()
		last := time.Now()
		run.err = RetryBusy(ctx, run.timeout, run.isBusy, func(context.Context) error {
			run.calls++
			if run.calls > 1 {
				run.waits = append(run.waits, time.Since(last)/time.Millisecond)
				last = time.Now()
			}
			time.Sleep(run.callTakes)
			if run.calls == run.cancelIn {
				cancel()
			}
			return run.errs[min(run.calls, len(run.errs))-1]
		})
		run.took = time.Since(start)
	})
	return run
}

// wantFailure checks for an error that has this text and matches each target.
func (run retryBusyRun) wantFailure(t *testing.T, calls int, text string, targets ...error) {
	t.Helper()
	if run.calls != calls || fmt.Sprint(run.err) != text {
		t.Fatalf("got %q after %d calls, want %q after %d", run.err, run.calls, text, calls)
	}
	for _, target := range targets {
		if !errors.Is(run.err, target) {
			t.Fatalf("%q does not match %q", run.err, target)
		}
	}
}

func TestRetryBusySleepsAsSQLiteDoes(t *testing.T) {
	// What SQLite 3.55.0 slept for each busy_timeout, in milliseconds. A VFS logged
	// each xSleep while a second connection held the write lock.
	table := []time.Duration{1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 100}
	for ms, want := range map[int][]time.Duration{
		-1:   nil,
		0:    nil,
		1:    {1},
		2:    {1, 1},
		3:    {1, 2},
		7:    {1, 2, 4},
		8:    {1, 2, 5},
		100:  {1, 2, 5, 10, 15, 20, 25, 22},
		228:  {1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50},
		229:  {1, 2, 5, 10, 15, 20, 25, 25, 25, 50, 50, 1},
		328:  table,
		329:  slices.Concat(table, []time.Duration{1}),
		1000: slices.Concat(table, []time.Duration{100, 100, 100, 100, 100, 100, 72}),
		5000: slices.Concat(table, slices.Repeat([]time.Duration{100}, 46), []time.Duration{72}),
	} {
		timeout := time.Duration(ms) * time.Millisecond
		run := runRetryBusy(t, retryBusyRun{errs: []error{errRetryBusyLocked}, timeout: timeout})
		if !slices.Equal(run.waits, want) || run.took != max(run.timeout, 0) || !errors.Is(run.err, ErrBusyTimeout) {
			t.Fatalf("timeout %v: slept %d in %v, then %q; want %d", run.timeout, run.waits, run.took, run.err, want)
		}
	}
}

func TestRetryBusyReturnsASuccessEvenAtTheTimeoutOrAfterACancel(t *testing.T) {
	run := runRetryBusy(t, retryBusyRun{errs: []error{errRetryBusyLocked, nil}, timeout: time.Nanosecond, cancelIn: 2})
	if run.err != nil || run.calls != 2 {
		t.Fatalf("got %+v, want success on call 2", run)
	}
}

func TestRetryBusyTakesTheLongestTimeoutAsNoLimit(t *testing.T) {
	errs := []error{errRetryBusyLocked, errRetryBusyLocked, nil}
	if run := runRetryBusy(t, retryBusyRun{errs: errs, timeout: math.MaxInt64, callTakes: time.Hour}); run.err != nil {
		t.Fatalf("got %q, want success on call 3", run.err)
	}
}

func TestRetryBusyCountsSlowCallsAndStatesTheTimeSpent(t *testing.T) {
	last := fmt.Errorf("save: %w", errRetryBusyLocked)
	errs := []error{errRetryBusyLocked, last}
	run := runRetryBusy(t, retryBusyRun{errs: errs, timeout: time.Second, callTakes: 5*time.Second + 1})
	run.wantFailure(t, 2, "busy timeout, 5.001s after the first busy error: "+last.Error(), ErrBusyTimeout, last)
}

func TestRetryBusyReturnsOtherErrorsUnchanged(t *testing.T) {
	errs := []error{errRetryBusyLocked, errRetryBusyOther}
	run := runRetryBusy(t, retryBusyRun{errs: errs, timeout: time.Millisecond})
	if run.err != errRetryBusyOther { //nolint:errorlint // It must not be wrapped.
		t.Fatalf("got %#v, want the error itself", run.err)
	}
}

func TestRetryBusyLetsIsBusyDecide(t *testing.T) {
	// The first two errors come from some other context, so they are not special.
	errs := []error{context.Canceled, context.DeadlineExceeded, errRetryBusyLocked}
	isBusy := func(err error) bool { return !IsSQLiteBusy(err) }
	run := runRetryBusy(t, retryBusyRun{errs: errs, timeout: time.Second, isBusy: isBusy})
	run.wantFailure(t, 3, errRetryBusyLocked.Error())
}

func TestRetryBusyMakesNoCallOnAnEndedContext(t *testing.T) {
	run := runRetryBusy(t, retryBusyRun{errs: []error{nil}, deadline: -1})
	run.wantFailure(t, 0, "context deadline exceeded", context.DeadlineExceeded)
}

func TestRetryBusyEndsAWaitWithTheContext(t *testing.T) {
	opErr := &net.OpError{Op: "lock", Err: errRetryBusyLocked}
	run := runRetryBusy(t, retryBusyRun{errs: []error{opErr}, timeout: time.Second, deadline: time.Nanosecond})
	run.wantFailure(t, 1, opErr.Error()+"; context deadline exceeded", context.DeadlineExceeded, opErr)
	var found net.Error // DeadlineExceeded is a net.Error too, and must not be found first
	if run.took != run.deadline || !errors.As(run.err, &found) || !errors.Is(found, opErr) {
		t.Fatalf("errors.As found %v after %v, want f's error at the deadline", found, run.took)
	}
}

func TestRetryBusyGivesTheCallersContextToTheCall(t *testing.T) {
	ctx, cancel := context.WithCancel(context.WithValue(t.Context(), retryBusyKey{}, true))
	var callCtx context.Context
	_ = RetryBusy(ctx, 0, nil, func(ctx context.Context) error {
		callCtx = ctx
		return nil
	})
	cancel()
	if callCtx.Err() == nil {
		t.Fatal("the caller cancelled, and the call's context did not end")
	}
	if callCtx.Value(retryBusyKey{}) == nil {
		t.Fatal("the call did not get the context's values")
	}
}

func TestRetryBusyKeepsTheFailureBeforeAnInterruptedCall(t *testing.T) {
	interrupted := fmt.Errorf("outcome unknown: %w", context.Canceled)
	errs := []error{errRetryBusyLocked, interrupted}
	run := runRetryBusy(t, retryBusyRun{errs: errs, timeout: time.Second, cancelIn: 2})
	run.wantFailure(t, 2, fmt.Sprint(interrupted, "; before that: ", errRetryBusyLocked), errs...)
}

func TestRetryBusyReportsACancelWhateverTheCallReturned(t *testing.T) {
	run := runRetryBusy(t, retryBusyRun{errs: []error{errRetryBusyOther}, cancelIn: 1})
	run.wantFailure(t, 1, "no such table; context canceled", context.Canceled, errRetryBusyOther)
}

func TestIsSQLiteBusyRejectsOtherErrors(t *testing.T) {
	for _, err := range []error{nil, errors.New("database table is locked"), sql.ErrTxDone, (*net.ParseError)(nil)} {
		if IsSQLiteBusy(err) {
			t.Fatalf("%v is taken as busy", err)
		}
	}
}

// A retryTxFakeDB is a driver, its one connection and its transaction. Like some
// real drivers, it does not roll back when a COMMIT fails.
type retryTxFakeDB struct {
	driver.Conn                  // for the methods that are never called
	fail        map[string]error // each of these steps fails once
	cancelIn    string           // the step during which cancel is called
	cancel      func()
	mu          sync.Mutex
	steps       []string
	contexts    []context.Context // of each BEGIN and each statement
}

func (d *retryTxFakeDB) step(name string) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.steps = append(d.steps, name)
	if name == d.cancelIn {
		defer d.cancel() // last, because database/sql then calls Rollback on another goroutine
	}
	defer delete(d.fail, name)
	return d.fail[name]
}

func (d *retryTxFakeDB) Connect(context.Context) (driver.Conn, error) { return d, d.step("open") }
func (d *retryTxFakeDB) Driver() driver.Driver                        { return nil }
func (d *retryTxFakeDB) Close() error                                 { return nil }
func (d *retryTxFakeDB) Commit() error                                { return d.step("COMMIT") }
func (d *retryTxFakeDB) Rollback() error                              { return d.step("ROLLBACK") }

func (d *retryTxFakeDB) BeginTx(ctx context.Context, opts driver.TxOptions) (driver.Tx, error) {
	d.contexts = append(d.contexts, ctx)
	if opts.ReadOnly {
		return d, d.step("BEGIN-READ-ONLY")
	}
	return d, d.step("BEGIN")
}

func (d *retryTxFakeDB) ExecContext(ctx context.Context, query string, _ []driver.NamedValue) (driver.Result, error) {
	d.contexts = append(d.contexts, ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return driver.ResultNoRows, d.step(query)
}

// open returns a pool. When the test ends, the driver must have seen the steps
// in want, and the connection must be back in the pool.
func (d *retryTxFakeDB) open(t *testing.T, want string) *sql.DB {
	db := sql.OpenDB(d)
	t.Cleanup(func() {
		synctest.Wait()
		if got := strings.Join(d.steps, " "); got != want || db.Stats().InUse != 0 {
			t.Errorf("the driver saw %q, want %q; %d connections in use", got, want, db.Stats().InUse)
		}
		_ = db.Close()
	})
	return db
}

func TestRetryTxRerunsWhatIsBusyAndRollsBackWhatFails(t *testing.T) {
	const (
		commit       = "BEGIN fn COMMIT"
		failedCommit = "BEGIN fn " + wantRetryTxFailedCommit
	)
	busy := errRetryBusyLocked
	other := errRetryBusyOther
	for _, c := range []struct {
		name, failIn, cancelIn, steps string
		err, want                     error
		opts                          *sql.TxOptions
	}{
		{name: "no failure", steps: commit},
		{name: "options", opts: &sql.TxOptions{ReadOnly: true}, steps: "BEGIN-READ-ONLY fn COMMIT"},
		{name: "open is busy", failIn: "open", err: busy, steps: "open " + commit},
		{name: "BEGIN is busy", failIn: "BEGIN", err: busy, steps: "BEGIN " + commit},
		{name: "fn is busy", failIn: "fn", err: busy, steps: "BEGIN fn ROLLBACK " + commit},
		{name: "COMMIT is busy", failIn: "COMMIT", err: busy, steps: failedCommit + " " + commit},
		{name: "BEGIN fails", failIn: "BEGIN", err: other, want: other, steps: "BEGIN"},
		{name: "dead at BEGIN", failIn: "BEGIN", err: driver.ErrBadConn, steps: "BEGIN open " + commit},
		{name: "dead in fn", failIn: "fn", err: driver.ErrBadConn, want: driver.ErrBadConn, steps: "BEGIN fn ROLLBACK"},
		{name: "dead at COMMIT", failIn: "COMMIT", err: driver.ErrBadConn, want: driver.ErrBadConn, steps: commit},
		{name: "fn fails", failIn: "fn", err: other, want: other, steps: "BEGIN fn ROLLBACK"},
		{name: "COMMIT fails", failIn: "COMMIT", err: other, want: other, steps: failedCommit},
		{name: "cancel in fn", cancelIn: "fn", want: context.Canceled, steps: "BEGIN fn ROLLBACK"},
		{name: "cancel in a good COMMIT", cancelIn: "COMMIT", steps: commit},
		{name: "cancel in a busy COMMIT", cancelIn: "COMMIT", failIn: "COMMIT", err: busy,
			want: context.Canceled, steps: failedCommit},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				ctx, cancel := context.WithCancel(t.Context())
				defer cancel()
				fake := &retryTxFakeDB{fail: map[string]error{c.failIn: c.err}, cancelIn: c.cancelIn, cancel: cancel}
				db := fake.open(t, "open "+c.steps)
				err := RetryTx(ctx, db, c.opts, func(*sql.Tx) error { return fake.step("fn") })
				if !errors.Is(err, c.want) {
					t.Fatalf("got %v, want %v", err, c.want)
				}
			})
		})
	}
}

func TestRetryTxGivesTheContextsValuesToTheDriver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		fake := &retryTxFakeDB{fail: map[string]error{"COMMIT": errRetryBusyOther}}
		db := fake.open(t, "open BEGIN "+wantRetryTxFailedCommit)
		_ = RetryTx(context.WithValue(t.Context(), retryBusyKey{}, true), db, nil, func(*sql.Tx) error { return nil })
		for i, ctx := range fake.contexts {
			if ctx.Value(retryBusyKey{}) == nil {
				t.Fatalf("the driver's call %d did not get the context's values", i+1)
			}
		}
	})
}

// A retryTxEndingContext can report a cancel that has not reached its children yet.
// Every context is in that state for a moment.
type retryTxEndingContext struct {
	context.Context
	cancelled atomic.Bool
}

func (c *retryTxEndingContext) Err() error {
	if c.cancelled.Load() {
		return context.Canceled
	}
	return c.Context.Err()
}

func TestRetryTxDoesNotCommitAfterACancelThatOnlyFnHasSeen(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := &retryTxEndingContext{Context: t.Context()}
		db := new(retryTxFakeDB).open(t, "open BEGIN ROLLBACK")
		err := RetryTx(ctx, db, nil, func(*sql.Tx) error {
			ctx.cancelled.Store(true)
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v, want the cancel", err)
		}
	})
}

// A retryTxBeginDB leaves the result of each BEGIN to a function.
type retryTxBeginDB struct {
	retryTxFakeDB
	begin func(context.Context) error
}

func (d *retryTxBeginDB) Connect(context.Context) (driver.Conn, error) { return d, d.step("open") }

func (d *retryTxBeginDB) BeginTx(ctx context.Context, _ driver.TxOptions) (driver.Tx, error) {
	return d, d.begin(ctx)
}

// wantRetryTxEndedByADeadline needs synctest's clock, and a db on which RetryTx has to wait for an hour.
func wantRetryTxEndedByADeadline(t *testing.T, db *sql.DB) {
	t.Helper()
	const deadline = time.Second
	ctx, cancel := context.WithTimeout(t.Context(), deadline)
	defer cancel()
	start := time.Now()
	err := RetryTx(ctx, db, nil, func(*sql.Tx) error { return nil })
	if !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("got %v, want the deadline", err)
	}
	if took := time.Since(start); took != deadline {
		t.Fatalf("returned after %v, want a return at the deadline of %v", took, deadline)
	}
}

func TestRetryTxEndsAWaitForAConnectionWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(retryTxFakeDB).open(t, "open")
		db.SetMaxOpenConns(1)
		held, _ := db.Conn(t.Context())
		defer held.Close() //nolint:errcheck // The fake's Close cannot fail.
		time.AfterFunc(time.Hour, func() { _ = held.Close() })
		wantRetryTxEndedByADeadline(t, db)
	})
}

func TestRetryTxEndsABeginWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		waitForTheLock := func(ctx context.Context) error {
			select {
			case <-time.After(time.Hour):
			case <-ctx.Done():
			}
			return ctx.Err()
		}
		db := sql.OpenDB(&retryTxBeginDB{begin: waitForTheLock})
		defer db.Close() //nolint:errcheck // The fake's Close cannot fail.
		wantRetryTxEndedByADeadline(t, db)
	})
}

func TestRetryTxTriesTheWholePoolAndTwoNewConnectionsAtMost(t *testing.T) {
	const pooled = 5
	dead := &retryTxBeginDB{begin: func(context.Context) error { return driver.ErrBadConn }}
	db := sql.OpenDB(dead)
	defer db.Close() //nolint:errcheck // The fake's Close cannot fail.
	db.SetMaxIdleConns(pooled)
	var conns [pooled]*sql.Conn
	for i := range conns {
		conns[i], _ = db.Conn(t.Context())
	}
	for _, conn := range conns {
		_ = conn.Close()
	}
	if err := RetryTx(t.Context(), db, nil, nil); !errors.Is(err, driver.ErrBadConn) || len(dead.steps) != pooled+2 {
		t.Fatalf("got %v after %d connections, want %d", err, len(dead.steps), pooled+2)
	}
}

func TestRetryTxDoesNotCountTheQueueForAConnection(t *testing.T) {
	for limit, busyIn := range map[int]string{1: "BEGIN", 2: "fn", 10: "BEGIN"} {
		synctest.Test(t, func(t *testing.T) {
			released := time.Now().Add(wantRetryTxTimeout + wantRetryTxQueueAllowance/4)
			step := func(name string) error {
				if name != busyIn || time.Now().After(released) {
					return nil
				}
				time.Sleep(100 * time.Millisecond) // the driver's own busy_timeout
				return errRetryBusyLocked
			}
			db := sql.OpenDB(&retryTxBeginDB{begin: func(context.Context) error { return step("BEGIN") }})
			defer db.Close() //nolint:errcheck // The fake's Close cannot fail.
			db.SetMaxOpenConns(limit)
			var writers sync.WaitGroup
			errs := make([]error, 30*limit)
			fn := func(*sql.Tx) error { return step("fn") }
			for i := range errs {
				writers.Go(func() { errs[i] = RetryTx(t.Context(), db, nil, fn) })
			}
			writers.Wait()
			if err := cmp.Or(errs...); err != nil {
				t.Fatalf("with a limit of %d, a writer got %q", limit, err)
			}
		})
	}
}

func TestRetryTxReportsALockThatStaysHeldAlthoughItQueues(t *testing.T) {
	const (
		total     = wantRetryTxTimeout + wantRetryTxQueueAllowance
		firstWait = time.Millisecond
	)
	for _, c := range []struct {
		name  string
		times int           // how often another caller takes the only connection after an attempt
		held  time.Duration // how long that caller keeps it
	}{
		{name: "once", times: 1, held: firstWait + wantRetryTxQueueAllowance},
		{name: "always", times: math.MaxInt, held: total / 10},
	} {
		t.Run(c.name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				db := sql.OpenDB(new(retryTxFakeDB))
				defer db.Close() //nolint:errcheck // The fake's Close cannot fail.
				db.SetMaxOpenConns(1)
				useConn := func() {
					conn, _ := db.Conn(context.Background())
					time.Sleep(c.held)
					_ = conn.Close()
				}
				var others sync.WaitGroup
				defer others.Wait()

				attempts := 0
				start := time.Now()
				err := RetryTx(t.Context(), db, nil, func(*sql.Tx) error {
					attempts++
					if attempts <= c.times {
						others.Go(useConn)
						synctest.Wait()
					}
					return errRetryBusyLocked
				})
				if took := time.Since(start); !errors.Is(err, ErrBusyTimeout) || took != total {
					t.Fatalf("got %q after %v, want a busy timeout after %v", err, took, total)
				}
				if text := fmt.Sprint(", ", total, " after the first"); !strings.Contains(err.Error(), text) {
					t.Fatalf("got %q, want it to say %q", err, text)
				}
			})
		})
	}
}

func TestRetryTxLeavesThePoolToReadersWhileItWaits(t *testing.T) {
	for _, limit := range []int{0, 1, 2} { // 0 means no limit
		synctest.Test(t, func(t *testing.T) {
			db := sql.OpenDB(new(retryTxFakeDB))
			defer db.Close() //nolint:errcheck // The fake's Close cannot fail.
			db.SetMaxOpenConns(limit)
			go RetryTx(t.Context(), db, nil, func(*sql.Tx) error { return errRetryBusyLocked }) //nolint:errcheck // It always fails.
			synctest.Wait()
			if inUse := db.Stats().InUse; inUse != 0 {
				t.Fatalf("with a limit of %d, a waiting writer holds %d connections", limit, inUse)
			}
		})
	}
}

// A retryTxLockedDB is busy when a connection is opened, and takes a second to say so.
type retryTxLockedDB struct{ retryTxFakeDB }

func (*retryTxLockedDB) Connect(context.Context) (driver.Conn, error) {
	time.Sleep(time.Second)
	return nil, errRetryBusyLocked
}

func TestRetryTxCountsTheTimeOfAnOpenThatFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := sql.OpenDB(new(retryTxLockedDB))
		start := time.Now()
		defer db.Close() //nolint:errcheck // The fake's Close cannot fail.
		err := RetryTx(t.Context(), db, nil, nil)
		if took := time.Since(start); !errors.Is(err, ErrBusyTimeout) || took > wantRetryTxTimeout+2*time.Second {
			t.Fatalf("got %q after %v, want a busy timeout, and only the first and last call beyond it", err, took)
		}
	})
}

func TestRetryTxGivesUpAtItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := sql.OpenDB(new(retryTxFakeDB))
		start := time.Now()
		defer db.Close() //nolint:errcheck // The fake's Close cannot fail.
		err := RetryTx(t.Context(), db, nil, func(*sql.Tx) error { return errRetryBusyLocked })
		if took := time.Since(start); !errors.Is(err, ErrBusyTimeout) || took != wantRetryTxTimeout {
			t.Fatalf("got %q after %v, want a busy timeout after %v", err, took, wantRetryTxTimeout)
		}
	})
}

func TestRetryTxRollsBackAndLetsAPanicThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer func() {
			if got := recover(); got != "boom" {
				t.Fatalf("recovered %v, want boom", got)
			}
		}()
		db := new(retryTxFakeDB).open(t, "open BEGIN ROLLBACK")
		_ = RetryTx(context.Background(), db, nil, func(*sql.Tx) error { panic("boom") })
	})
}
