package checks

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"net/http"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/snippets"
	"retry-toolbox/checks/web"
)

func TestACancelWinsOverAWaitOfZero(t *testing.T) {
	for range 100 { // select picks at random, so one try would prove little
		ctx, cancel := context.WithCancel(t.Context())
		r, calls := snippets.Retrier{Delays: []time.Duration{0}, OnError: func(int, error, time.Duration) { cancel() }}, 0
		if err := r.Do(ctx, func(context.Context) error { calls++; return errDown }); calls != 1 || !errors.Is(err, context.Canceled) {
			t.Fatalf("got %v after %d calls, want a cancel after one", err, calls)
		}
	}
}

// A racingContext lets a test choose what Err returns, and what happens as it is called.
type racingContext struct {
	context.Context
	err func() error
}

func (c *racingContext) Err() error { return c.err() }

// A context ends a moment before its children do. Here that moment lasts a second.
func TestRetryTransportDoesNotRepeatAPostThatACancelInterrupted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		parent, cancel := context.WithCancel(t.Context())
		defer cancel()
		ctx, attempts := &racingContext{parent, parent.Err}, 0
		base := web.Stub(func(*http.Request) (*http.Response, error) {
			attempts++
			ctx.err = func() error { return context.Canceled }
			time.AfterFunc(time.Second, cancel)
			return nil, context.Canceled
		})
		if got := web.Send(ctx, &http.Client{Transport: web.Ours(base)}, "POST", "http://host/", nil); attempts != 1 || !errors.Is(got.Err, context.Canceled) {
			t.Errorf("got %v after %d attempts, want the cancel after one", got.Err, attempts)
		}
	})
}

// An endings is a driver that records how each transaction ended.
type endings struct {
	driver.Conn
	seen []string
}

func (e *endings) Connect(context.Context) (driver.Conn, error) { return e, nil }
func (e *endings) Driver() driver.Driver                        { return nil }
func (e *endings) Close() error                                 { return nil }
func (e *endings) ResetSession(context.Context) error           { return nil }
func (e *endings) IsValid() bool                                { return true }
func (e *endings) Begin() (driver.Tx, error)                    { return leakyConn{e}, nil }

func (e *endings) ExecContext(_ context.Context, query string, _ []driver.NamedValue) (driver.Result, error) {
	e.seen = append(e.seen, query)
	return driver.ResultNoRows, nil
}

// database/sql rolls back on a goroutine of its own, before or after Commit is called.
func TestRetryTxLeavesACancelJustBeforeCommitToDatabaseSQL(t *testing.T) {
	for _, settle := range slices.Repeat([]func(){synctest.Wait, func() {}}, 10) {
		synctest.Test(t, func(t *testing.T) {
			parent, cancel := context.WithCancel(t.Context())
			defer cancel()
			cancelAfterTheCheck := func() error {
				if err := parent.Err(); err != nil {
					return err
				}
				cancel()
				settle()
				return nil
			}
			ctx := &racingContext{parent, parent.Err}
			e := new(endings)
			db := sql.OpenDB(e)
			err := snippets.RetryTx(ctx, db, nil, func(*sql.Tx) error {
				ctx.err = cancelAfterTheCheck
				return nil
			})
			synctest.Wait()
			if !errors.Is(err, context.Canceled) || !slices.Equal(e.seen, []string{"ROLLBACK"}) {
				t.Errorf("got %v after %q, want a cancel after one ROLLBACK", err, e.seen)
			}
			must(t, db.Close())
		})
	}
}
