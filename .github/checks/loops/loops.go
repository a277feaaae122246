// Package loops gives the snippets one signature, so that a check can run each of them.
package loops

import (
	"context"
	"math"

	"retry-toolbox/checks/snippets"
)

// A Loop retries f. Retrier.Do is one as it stands.
type Loop func(ctx context.Context, f func(context.Context) error) error

// Retry is the Loop of snippets.Retry.
func Retry(ctx context.Context, f func(context.Context) error) error {
	return snippets.Retry("job", func() error { return f(ctx) })
}

// RetryValue is the Loop of snippets.RetryValue, which retries every error.
func RetryValue(ctx context.Context, f func(context.Context) error) error {
	_, err := snippets.RetryValue(ctx, "job", nil, func(ctx context.Context) (int, error) { return 0, f(ctx) })
	return err
}

// RetryBusy is the Loop of snippets.RetryBusy, which takes every error as busy and has no timeout.
func RetryBusy(ctx context.Context, f func(context.Context) error) error {
	return snippets.RetryBusy(ctx, math.MaxInt64, func(error) bool { return true }, f)
}
