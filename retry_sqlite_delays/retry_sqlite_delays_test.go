//go:build go1.25

// Tests for retry-toolbox/retry_sqlite_delays. They run the real table on
// testing/synctest's clock, where a wait takes no time, and need no SQLite driver.
//
// SPDX-License-Identifier: 0BSD

package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"net"
	"runtime"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

// If you tailor the timeout, change this to match.
const wantRetryTxTimeout = 5 * time.Second

// If you tailor IsSQLiteBusy to check by code, make this your driver's busy error.
var errRetryBusyLocked = errors.New("database is locked")

// A retryBusyRun is all that one RetryBusy did.
type retryBusyRun struct {
	err   error
	calls int
	waits []time.Duration // between calls, in milliseconds
	took  time.Duration
}

// runRetryBusy retries f, which is told the number of each call. It needs synctest's clock.
func runRetryBusy(ctx context.Context, timeout time.Duration, f func(call int) error) (run retryBusyRun) {
	start, last := time.Now(), time.Now()
	run.err = RetryBusy(ctx, timeout, IsSQLiteBusy, func(context.Context) error {
		if run.calls++; run.calls > 1 {
			run.waits = append(run.waits, time.Since(last)/time.Millisecond)
		}
		defer func() { last = time.Now() }()
		return f(run.calls)
	})
	run.took = time.Since(start)
	return run
}

// wantFailure checks for an error with this text that matches each target.
func (run retryBusyRun) wantFailure(t *testing.T, calls int, text string, targets ...error) {
	t.Helper()
	if run.calls != calls || fmt.Sprint(run.err) != text {
		t.Errorf("got %q after %d calls, want %q after %d", run.err, run.calls, text, calls)
	}
	for _, target := range targets {
		if !errors.Is(run.err, target) {
			t.Errorf("%q does not match %q", run.err, target)
		}
	}
}

func TestRetryBusySleepsAsSQLiteDoes(t *testing.T) {
	// What SQLite 3.55.0 slept for each busy_timeout, in milliseconds, as logged
	// by a VFS's xSleep while a second connection held the write lock.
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
		synctest.Test(t, func(t *testing.T) {
			timeout := time.Duration(ms) * time.Millisecond
			run := runRetryBusy(t.Context(), timeout, func(int) error { return errRetryBusyLocked })
			if !slices.Equal(run.waits, want) || run.took != max(timeout, 0) || !errors.Is(run.err, ErrBusyTimeout) {
				t.Errorf("timeout %v: slept %d in %v, then %q; want %d", timeout, run.waits, run.took, run.err, want)
			}
		})
	}
}

func TestRetryBusyCallsOnceMoreAtTheTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := runRetryBusy(t.Context(), 7*time.Millisecond, func(call int) error {
			if call < 4 {
				return errRetryBusyLocked
			}
			return nil
		})
		if run.err != nil || run.calls != 4 {
			t.Errorf("got %+v, want success on call 4", run)
		}
	})
}

func TestRetryBusyCountsSlowCallsAndStatesTheTimeSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		run := runRetryBusy(t.Context(), 100*time.Millisecond, func(call int) error {
			time.Sleep(5*time.Second + time.Microsecond) // a driver sitting out its own busy_timeout
			return fmt.Errorf("call %d: %w", call, errRetryBusyLocked)
		})
		text := "busy timeout, 5.001s after the first busy error: call 2: " + errRetryBusyLocked.Error()
		run.wantFailure(t, 2, text, ErrBusyTimeout, errRetryBusyLocked)
	})
}

func TestRetryBusyReturnsOtherErrorsUnchanged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		other := errors.New("no such table")
		run := runRetryBusy(t.Context(), time.Millisecond, func(call int) error {
			return []error{errRetryBusyLocked, other}[call-1]
		})
		if run.err != other { //nolint:errorlint // Unchanged means not even wrapped.
			t.Errorf("got %#v, want the error itself", run.err)
		}
	})
}

func TestRetryBusyLetsIsBusyDecide(t *testing.T) {
	always := func(error) bool { return true }
	for _, c := range []struct {
		isBusy  func(error) bool
		err     error
		retried bool
	}{
		{always, context.Canceled, true}, // from some other context
		{always, context.DeadlineExceeded, true},
		{always, errors.New("context canceled"), true},
		{func(error) bool { return false }, errRetryBusyLocked, false},
		{nil, errRetryBusyLocked, true},
		{nil, errors.New("no such table"), false},
	} {
		synctest.Test(t, func(t *testing.T) {
			err := RetryBusy(t.Context(), time.Second, c.isBusy, func(context.Context) error { return c.err })
			if errors.Is(err, ErrBusyTimeout) != c.retried || !errors.Is(err, c.err) {
				t.Errorf("%q: got %q, want retried = %v", c.err, err, c.retried)
			}
		})
	}
}

func TestRetryBusyMakesNoCallOnAnEndedContext(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	runRetryBusy(ctx, time.Second, func(int) error { return nil }).wantFailure(t, 0, "context canceled", context.Canceled)
}

func TestRetryBusyEndsAWaitWithTheContext(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), 4*time.Millisecond)
		defer cancel()
		opErr := &net.OpError{Op: "lock", Err: errRetryBusyLocked}
		run := runRetryBusy(ctx, time.Second, func(int) error { return opErr })
		run.wantFailure(t, 3, opErr.Error()+"; context deadline exceeded", context.DeadlineExceeded, opErr)
		if run.took != 4*time.Millisecond {
			t.Errorf("took %v, want 4ms", run.took)
		}
		// DeadlineExceeded is a net.Error too, and must not be found first.
		var found net.Error
		if !errors.As(run.err, &found) || !errors.Is(found, opErr) {
			t.Errorf("errors.As found %v, want f's error", found)
		}
	})
}

func TestRetryBusyKeepsTheFailureBeforeACallCutShort(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		run := runRetryBusy(ctx, time.Hour, func(call int) error {
			if call == 1 {
				return errRetryBusyLocked
			}
			<-ctx.Done()
			return fmt.Errorf("outcome unknown: %w", ctx.Err())
		})
		text := "outcome unknown: context deadline exceeded; before that: " + errRetryBusyLocked.Error()
		run.wantFailure(t, 2, text, context.DeadlineExceeded, errRetryBusyLocked)
	})
}

// A retryBusyListError panics if it is compared with ==.
type retryBusyListError []string

func (e retryBusyListError) Error() string { return e[0] }

func TestRetryBusyReportsACancelWhateverTheCallReturned(t *testing.T) {
	ctx, cancel := context.WithCancelCause(t.Context())
	run := runRetryBusy(ctx, time.Second, func(int) error {
		cancel(retryBusyListError{"interrupted"})
		return context.Cause(ctx)
	})
	run.wantFailure(t, 1, "interrupted; context canceled", context.Canceled)
	if !errors.As(run.err, new(retryBusyListError)) {
		t.Errorf("errors.As does not find f's error in %q", run.err)
	}
}

func TestRetryBusyKeepsASuccessAfterACancel(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	if run := runRetryBusy(ctx, time.Second, func(int) error { cancel(); return nil }); run.err != nil {
		t.Errorf("got %q, want nil", run.err)
	}
}

func TestRetryBusyKeepsMemoryFlatUnderTheLongestTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const attempts = 100_000
		var before, after runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&before)
		calls := 0
		err := RetryBusy(t.Context(), math.MaxInt64, nil, func(context.Context) error {
			if calls++; calls < attempts {
				return errRetryBusyLocked
			}
			runtime.GC()
			runtime.ReadMemStats(&after)
			return nil
		})
		if err != nil || after.HeapAlloc > before.HeapAlloc+8*attempts {
			t.Errorf("got %v, and the heap went from %d to %d bytes", err, before.HeapAlloc, after.HeapAlloc)
		}
	})
}

func TestRetryBusyAllocatesNothingOnSuccess(t *testing.T) {
	allocs := testing.AllocsPerRun(100, func() {
		calls := 0 // on the heap, if f escapes
		_ = RetryBusy(t.Context(), time.Second, IsSQLiteBusy, func(context.Context) error { calls++; return nil })
	})
	if allocs != 0 {
		t.Errorf("%v allocations, want none", allocs)
	}
}

func TestIsSQLiteBusyMeansSQLiteBusyOnly(t *testing.T) {
	if err := fmt.Errorf("transfer: %w", errRetryBusyLocked); !IsSQLiteBusy(err) {
		t.Errorf("%q is not taken for busy", err)
	}
	for _, err := range []error{nil, errors.New("database table is locked"), sql.ErrTxDone} {
		if IsSQLiteBusy(err) {
			t.Errorf("%v is taken for busy", err)
		}
	}
}

// A retryTxFakeDB is a driver, its one connection and its transaction. Like the
// least helpful real driver, it does not roll back when a COMMIT fails.
type retryTxFakeDB struct {
	driver.Conn                  // for the methods that are never called
	fail        map[string]error // each of these steps fails once
	onCommit    func()
	steps       []string
}

func (d *retryTxFakeDB) step(name string) error {
	d.steps = append(d.steps, name)
	defer delete(d.fail, name)
	return d.fail[name]
}

func (d *retryTxFakeDB) Connect(context.Context) (driver.Conn, error) { return d, d.step("open") }
func (d *retryTxFakeDB) Driver() driver.Driver                        { return nil }
func (d *retryTxFakeDB) Close() error                                 { return nil }
func (d *retryTxFakeDB) ResetSession(context.Context) error           { return nil }
func (d *retryTxFakeDB) IsValid() bool                                { return true }
func (d *retryTxFakeDB) Rollback() error                              { return d.step("ROLLBACK") }

func (d *retryTxFakeDB) Commit() error {
	if d.onCommit != nil {
		d.onCommit()
	}
	return d.step("COMMIT")
}

func (d *retryTxFakeDB) BeginTx(_ context.Context, opts driver.TxOptions) (driver.Tx, error) {
	if opts.ReadOnly {
		return d, d.step("BEGIN-READ-ONLY")
	}
	return d, d.step("BEGIN")
}

func (d *retryTxFakeDB) ExecContext(ctx context.Context, query string, _ []driver.NamedValue) (driver.Result, error) {
	if ctx.Err() != nil {
		return nil, ctx.Err()
	}
	return driver.ResultNoRows, d.step(query)
}

// open returns a pool. When the test ends, the driver must have seen the steps
// in want, and the connection must have been given back.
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
	busy, other := errRetryBusyLocked, errors.New("constraint failed")
	for _, c := range []struct {
		step      string
		err, want error
		steps     string
	}{
		{"", nil, nil, "open BEGIN fn COMMIT"},
		{"open", busy, nil, "open open BEGIN fn COMMIT"},
		{"BEGIN", busy, nil, "open BEGIN BEGIN fn COMMIT"},
		{"fn", busy, nil, "open BEGIN fn ROLLBACK BEGIN fn COMMIT"},
		{"COMMIT", busy, nil, "open BEGIN fn COMMIT ROLLBACK BEGIN fn COMMIT"},
		{"open", other, other, "open"},
		{"BEGIN", other, other, "open BEGIN"},
		{"fn", other, other, "open BEGIN fn ROLLBACK"},
		{"COMMIT", other, other, "open BEGIN fn COMMIT ROLLBACK"},
	} {
		synctest.Test(t, func(t *testing.T) {
			fake := &retryTxFakeDB{fail: map[string]error{c.step: c.err}}
			err := RetryTx(t.Context(), fake.open(t, c.steps), nil, func(*sql.Tx) error { return fake.step("fn") })
			if !errors.Is(err, c.want) {
				t.Errorf("%s fails with %v: got %v, want %v", c.step, c.err, err, c.want)
			}
		})
	}
}

func TestRetryTxPassesItsOptionsOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := new(retryTxFakeDB).open(t, "open BEGIN-READ-ONLY COMMIT")
		if err := RetryTx(t.Context(), db, &sql.TxOptions{ReadOnly: true}, func(*sql.Tx) error { return nil }); err != nil {
			t.Error(err)
		}
	})
}

func TestRetryTxGivesUpAtItsTimeout(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		db := sql.OpenDB(new(retryTxFakeDB))
		defer db.Close() //nolint:errcheck // The fake's Close cannot fail.
		start := time.Now()
		err := RetryTx(t.Context(), db, nil, func(*sql.Tx) error { return errRetryBusyLocked })
		if took := time.Since(start); !errors.Is(err, ErrBusyTimeout) || took != wantRetryTxTimeout {
			t.Errorf("got %q after %v, want a busy timeout after %v", err, took, wantRetryTxTimeout)
		}
	})
}

// A retryTxRacingContext lets a test choose what Err says, and what happens as it is asked.
type retryTxRacingContext struct {
	context.Context
	err func() error
}

func (c *retryTxRacingContext) Err() error { return c.err() }

func TestRetryTxCommitsNothingAfterACancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx := &retryTxRacingContext{t.Context(), t.Context().Err}
		err := RetryTx(ctx, new(retryTxFakeDB).open(t, "open BEGIN ROLLBACK"), nil, func(*sql.Tx) error {
			ctx.err = func() error { return context.Canceled } // and its children have yet to hear
			return nil
		})
		if !errors.Is(err, context.Canceled) {
			t.Errorf("got %v, want context.Canceled", err)
		}
	})
}

func TestRetryTxLeavesALastMomentCancelToDatabaseSQL(t *testing.T) {
	// database/sql rolls back on a goroutine of its own, before or after Commit is called.
	for _, settle := range slices.Repeat([]func(){synctest.Wait, func() {}}, 10) {
		synctest.Test(t, func(t *testing.T) {
			parent, cancel := context.WithCancel(t.Context())
			defer cancel()
			ctx := &retryTxRacingContext{parent, parent.Err}
			err := RetryTx(ctx, new(retryTxFakeDB).open(t, "open BEGIN ROLLBACK"), nil, func(*sql.Tx) error {
				ctx.err = func() error { ctx.err = parent.Err; cancel(); settle(); return nil }
				return nil
			})
			if !errors.Is(err, context.Canceled) {
				t.Errorf("got %v, want context.Canceled", err)
			}
		})
	}
}

func TestRetryTxRollsBackAFailedCommitEvenAfterACancel(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		fake := &retryTxFakeDB{fail: map[string]error{"COMMIT": errRetryBusyLocked}, onCommit: cancel}
		err := RetryTx(ctx, fake.open(t, "open BEGIN COMMIT ROLLBACK"), nil, func(*sql.Tx) error { return nil })
		if !errors.Is(err, context.Canceled) || !errors.Is(err, errRetryBusyLocked) {
			t.Errorf("got %v, want both the cancel and the busy error", err)
		}
	})
}

func TestRetryTxKeepsACommitThatACancelCameTooLateFor(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ctx, cancel := context.WithCancel(t.Context())
		fake := &retryTxFakeDB{onCommit: cancel}
		if err := RetryTx(ctx, fake.open(t, "open BEGIN COMMIT"), nil, func(*sql.Tx) error { return nil }); err != nil {
			t.Errorf("got %v, want nil", err)
		}
	})
}

func TestRetryTxRollsBackAndLetsAPanicThrough(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		defer func() {
			if got := recover(); got != "boom" {
				t.Errorf("recovered %v, want boom", got)
			}
		}()
		db := new(retryTxFakeDB).open(t, "open BEGIN ROLLBACK")
		_ = RetryTx(context.Background(), db, nil, func(*sql.Tx) error { panic("boom") })
	})
}
