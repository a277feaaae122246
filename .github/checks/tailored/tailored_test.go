// Package tailored holds a proof for each "Tailor it" edit. With -edit, the
// snippet has been edited and that proof must hold. Without, none may hold.
package tailored

import (
	"context"
	"database/sql"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"retry-toolbox/checks/ledger"
	"retry-toolbox/checks/loops"
	"retry-toolbox/checks/snippets"
)

var edit = flag.String("edit", "", "the title of the edit that has been made")

var errDown = errors.New("down")

func TestProofs(t *testing.T) {
	slog.SetDefault(slog.New(slog.DiscardHandler))
	if *edit != "" {
		if proof := proofs[*edit]; proof == nil || !proof(t) {
			t.Errorf("%q has no proof here, or does not do what it says", *edit)
		}
		return
	}
	for title, proof := range proofs {
		if proof(t) {
			t.Errorf("the proof of %q holds without the edit", title)
		}
	}
}

const ms, s = time.Millisecond, time.Second

var proofs = map[string]func(*testing.T) bool{
	"retry: Wait in tenths of a second, 33 s in all": takes(loops.Retry, errDown, 13, 32800*ms, 32800*ms),
	"retry: Give up after 5 calls and 18 s":          takes(loops.Retry, errDown, 5, 18*s, 18*s),
	"retry: Give up at once on a permanent error, here a missing file": both(
		takes(loops.Retry, &os.PathError{Err: os.ErrNotExist}, 1, 0, 0), takes(loops.Retry, errDown, 13, 328*s, 328*s)),
	"retry: Show URLs whole, if yours hold no secret": showsURLs(loops.Retry),

	"retry_generic: Wait in tenths of a second, 33 s in all":                    takes(loops.RetryValue, errDown, 13, 32800*ms, 32800*ms),
	"retry_generic: Keep going until the context ends, repeating the last wait": takes(loops.RetryValue, errDown, 13+860, day, day),
	"retry_generic: Give each call 30 s, so that a call that hangs is retried":  takes(loops.RetryValue, nil, 13, (328+13*30)*s, (328+13*30)*s),
	"retry_generic: Obey a wait that the error asks for, however long it is": takes(
		loops.RetryValue, fmt.Errorf("load: %w", snippets.RetryAfter(errDown, 60*s)), 13, (11*60+100)*s, (11*60+100)*s),
	"retry_generic: Show URLs whole, if yours hold no secret": showsURLs(loops.RetryValue),

	"retry_sqlite_delays: Keep retrying a transaction for 30 s": transactionGets30Seconds,
	"retry_sqlite_delays: Check by error code, with mattn's driver": both(
		byCode(ledger.Mattn), func(t *testing.T) bool { return snippets.IsSQLiteBusy(ledger.FTS5BusyError(t)) }),
	"retry_sqlite_delays: Check by error code, with modernc's driver": byCode(ledger.Modernc),
	"retry_sqlite_delays: Check by error code, with ncruces's driver": byCode(ledger.Ncruces),
	"retry_sqlite_delays: Use Postgres, with pgx or lib/pq":           bySQLState,

	"retry_ctx: Wait in seconds, 328 to 656 s in all": takes(do, errDown, 13, 328*s, 656*s),
	"retry_ctx: Obey a Retry-After of up to an hour": both(
		takes(do, snippets.RetryAfter(errDown, time.Hour), 13, 12*time.Hour, 15*time.Hour),
		takes(do, snippets.RetryAfter(errDown, time.Hour+1), 1, 0, 0)),
	"retry_ctx: Wait exactly, with no jitter, if there is only one client": takes(do, errDown, 13, 32800*ms, 32800*ms),

	"retry_http: Also obey a vendor's own wait header, here Retry-After-Ms": both(
		waitsAMinuteFor("Retry-After-Ms", "60000"), waitsAMinuteFor("Retry-After", "60")),
	"retry_http: Stop when a vendor's own header says so, here Should-Retry": both(
		attemptsUnderShouldRetry("false", 1), attemptsUnderShouldRetry("true", 13)),
	"retry_http: Retry a host that does not resolve yet, such as a container that is still starting": takes(
		through(get), &net.DNSError{IsNotFound: true}, 13, 32800*ms, 65600*ms),

	"download: Allow 5 minutes without progress, for a server that builds the file first": downloadStallsAfter5Minutes,
	"download: Send a header, here the name of your program":                              downloadSendsItsName,
}

var do loops.Loop = snippets.Retrier{}.Do

// day is the deadline of every proof.
const day = 24 * time.Hour

// takes holds if, when each call returns fail, the loop makes this many calls
// and gives up with that error after low to high. With a nil fail, the calls hang.
func takes(l loops.Loop, fail error, wantCalls int, low, high time.Duration) func(*testing.T) bool {
	return func(t *testing.T) (holds bool) {
		synctest.Test(t, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), day)
			defer cancel()
			start, calls, last := time.Now(), 0, fail
			err := l(ctx, func(ctx context.Context) error {
				if calls++; fail == nil {
					<-ctx.Done()
					last = ctx.Err()
				}
				return last
			})
			took := time.Since(start)
			t.Logf("%d calls in %v: %v", calls, took, err)
			holds = errors.Is(err, last) && calls == wantCalls && low <= took && took <= high
		})
		return holds
	}
}

func both(a, b func(*testing.T) bool) func(*testing.T) bool {
	return func(t *testing.T) bool { return a(t) && b(t) }
}

// showsURLs holds if a URL is whole both in the log and in the result.
func showsURLs(l loops.Loop) func(*testing.T) bool {
	return func(t *testing.T) (holds bool) {
		const text = `Get "https://host/report?day=7": refused`
		var logged strings.Builder
		defer slog.SetDefault(slog.Default())
		slog.SetDefault(slog.New(slog.NewTextHandler(&logged, nil)))
		synctest.Test(t, func(t *testing.T) {
			err := l(t.Context(), func(context.Context) error { return errors.New(text) })
			holds = strings.HasSuffix(err.Error(), text) && strings.Contains(logged.String(), strconv.Quote(text))
		})
		return holds
	}
}

func transactionGets30Seconds(t *testing.T) bool {
	l := ledger.Create(t, ledger.Modernc, "wal")
	retryTx := func(ctx context.Context, f func(context.Context) error) error {
		db := l.Open(t, 0, "deferred")
		return errors.Join(snippets.RetryTx(ctx, db, nil, func(*sql.Tx) error { return f(ctx) }), db.Close())
	}
	return takes(retryTx, ledger.BusyError(t, l.Driver, false), 13+297, 30*s, 30*s)(t)
}

// byCode holds if the driver's busy errors count, and their text alone does not.
func byCode(driver ledger.Driver) func(*testing.T) bool {
	return func(t *testing.T) bool {
		locked, stale := ledger.BusyError(t, driver, false), ledger.BusyError(t, driver, true)
		return snippets.IsSQLiteBusy(fmt.Errorf("wrapped: %w", locked)) && snippets.IsSQLiteBusy(stale) &&
			!snippets.IsSQLiteBusy(errors.New(locked.Error())) && !snippets.IsSQLiteBusy(nil) &&
			!snippets.IsSQLiteBusy(ledger.TableLockedError(t, driver))
	}
}
