package main

import (
	"context"
	"fmt"
	"strconv"
)

// Do returns only an error. To get a value out, assign it inside f.
func ExampleRetrier_Do_value() {
	replies := []string{"<html>Bad Gateway", "42"}
	fetchCount := func(context.Context) (int, error) {
		reply := replies[0]
		replies = replies[1:]
		return strconv.Atoi(reply)
	}

	var count int
	err := Retrier{}.Do(context.Background(), func(ctx context.Context) (err error) {
		count, err = fetchCount(ctx) // not :=, which would make a new count
		return err
	})
	if err != nil {
		fmt.Println(err) // do not use count: it holds whatever the failed call left
		return
	}
	fmt.Println(count)
	// Output: 42
}
