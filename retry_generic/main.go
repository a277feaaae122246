// This demo loads JSON from a loopback server that is not ready at first.
// The snippet to copy is retry_generic.go.
package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
)

type score struct {
	Team   string
	Points int
}

var errNotFound = errors.New("not found")

func main() {
	server := flakyServer()
	defer server.Close()
	retryable := func(err error) bool { return !errors.Is(err, errNotFound) }

	// The first page takes three calls. The second is missing, and takes one.
	for _, path := range []string{"/score", "/missing"} {
		s, err := RetryValue(context.Background(), "load "+path, retryable, func(ctx context.Context) (score, error) {
			return loadScore(ctx, server.URL+path)
		})
		if err != nil {
			log.Printf("load %s: %v", path, err)
			continue
		}
		fmt.Printf("%s scored %d\n", s.Team, s.Points)
	}
}

func loadScore(ctx context.Context, url string) (s score, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return s, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return s, err
	}
	defer resp.Body.Close() //nolint:errcheck // It was only read.
	switch resp.StatusCode {
	case http.StatusOK:
		err = json.NewDecoder(resp.Body).Decode(&s)
		return s, err
	case http.StatusNotFound:
		return s, errNotFound
	}
	return s, fmt.Errorf("the server said %s", resp.Status)
}

// flakyServer refuses the first request for /score and cuts the second one short.
func flakyServer() *httptest.Server {
	const body = `{"Team": "Celtics", "Points": 112}`
	var requests atomic.Int32
	mux := http.NewServeMux()
	mux.HandleFunc("/score", func(w http.ResponseWriter, _ *http.Request) {
		switch requests.Add(1) {
		case 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			_, _ = io.WriteString(w, body[:12])
		default:
			_, _ = io.WriteString(w, body)
		}
	})
	return httptest.NewServer(mux)
}
