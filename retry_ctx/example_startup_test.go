package main

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"math"
	"time"
)

// A service often starts before its database. Let the context say how long to
// wait: a count of attempts would be a deadline that nobody can read.
func ExampleRetrier_Do_waitForDatabase() {
	db := sql.OpenDB(&databaseThatStartsLate{refusals: 1}) // yours: sql.Open(...)
	defer db.Close()                                       //nolint:errcheck // Nothing was written.

	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	r := Retrier{
		MaxAttempts:    math.MaxInt,     // until ctx ends
		AttemptTimeout: 5 * time.Second, // or one ping that hangs takes both minutes
		OnError: func(attempt int, err error, _ time.Duration) {
			fmt.Printf("attempt %d: %v\n", attempt, err)
		},
	}
	fmt.Println("error:", r.Do(ctx, db.PingContext))
	// Output:
	// attempt 1: connection refused
	// error: <nil>
}

// A databaseThatStartsLate stands in for a driver and its connection.
type databaseThatStartsLate struct {
	driver.Conn
	refusals int
}

func (d *databaseThatStartsLate) Connect(context.Context) (driver.Conn, error) {
	if d.refusals > 0 {
		d.refusals--
		return nil, errors.New("connection refused")
	}
	return d, nil
}
func (d *databaseThatStartsLate) Driver() driver.Driver { return nil }
func (d *databaseThatStartsLate) Close() error          { return nil }
