package main

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
)

// stayConnected dials and serves until ctx ends, or serve returns nil or NoRetry.
//
// One long Do would never forget: after a week, every drop would cost the longest
// wait. Starting over on every connect is worse, as a server that accepts and
// hangs up gets hammered. So only a connection that stayed healthy starts over.
func stayConnected[Conn any](ctx context.Context, r Retrier, healthy time.Duration,
	dial func(context.Context) (Conn, error), serve func(context.Context, Conn) error) error {
	r.MaxAttempts = math.MaxInt // leave AttemptTimeout at 0: it would cut serve short
	var dropped error
	for {
		err := r.Do(ctx, func(ctx context.Context) error {
			// The drop counts as the new Do's first failure, so a wait follows
			// it, and a restarted server's clients do not all return at once.
			if err := dropped; err != nil {
				dropped = nil
				return err
			}
			conn, err := dial(ctx)
			if err != nil {
				return err
			}
			start := time.Now()
			if err = serve(ctx, conn); time.Since(start) < healthy || ctx.Err() != nil {
				return err
			}
			dropped = err
			return nil // end this Do
		})
		if err != nil || dropped == nil {
			return err
		}
	}
}

func ExampleRetrier_Do_reconnect() {
	const healthy = 10 * time.Millisecond // yours: a minute or so
	refused, revoked := errors.New("refused"), NoRetry(errors.New("key revoked"))
	dials := []error{refused, refused, nil, refused, revoked}
	dial := func(context.Context) (conn string, err error) { err, dials = dials[0], dials[1:]; return "feed", err }
	serve := func(context.Context, string) error { time.Sleep(healthy); return errors.New("dropped") }

	r := Retrier{Delays: []time.Duration{time.Millisecond}} // yours: the default table
	r.OnError = func(attempt int, err error, _ time.Duration) { fmt.Print(attempt, " ", err, ", ") }
	fmt.Println("stopped:", errors.Is(stayConnected(context.Background(), r, healthy, dial, serve), revoked))
	// Output: 1 refused, 2 refused, 1 dropped, 2 refused, 3 not retryable: key revoked, stopped: true
}
