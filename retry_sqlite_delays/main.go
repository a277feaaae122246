// This demo waits for a lock file that another goroutine holds for half a second.
// The snippet to copy is retry_sqlite_delays.go.
package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"os"
	"path/filepath"
	"time"
)

func main() {
	if err := run(); err != nil {
		log.Fatal(err)
	}
}

func run() error {
	dir, err := os.MkdirTemp("", "retry-demo")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir) //nolint:errcheck // It is only a temporary folder.

	path := filepath.Join(dir, "demo.lock")
	if err := lock(path); err != nil {
		return err
	}
	time.AfterFunc(500*time.Millisecond, func() { _ = os.Remove(path) })

	// RetryBusy logs nothing, so the demo times the waits itself.
	isHeld := func(err error) bool { return errors.Is(err, fs.ErrExist) }
	attempt := 0
	last := time.Now()
	err = RetryBusy(context.Background(), 2*time.Second, isHeld, func(context.Context) error {
		attempt++
		fmt.Printf("attempt %2d, after a wait of %3d ms\n", attempt, time.Since(last).Milliseconds())
		last = time.Now()
		return lock(path)
	})
	if err == nil {
		fmt.Println("got the lock")
	}
	return err
}

// lock creates the file, and fails if it exists: only one creator can win.
func lock(path string) error {
	f, err := os.OpenFile(path, os.O_CREATE|os.O_EXCL, 0o600) //nolint:gosec // The path is the demo's own.
	if err != nil {
		return err
	}
	return f.Close()
}
