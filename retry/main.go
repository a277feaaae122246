// This demo uploads a report to a loopback server that is not ready at first.
// The snippet to copy is retry.go.
package main

import (
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"time"
)

func main() {
	server := flakyServer()
	client := &http.Client{Timeout: 300 * time.Millisecond}

	// Watch the log: it hides the URL, and so the key.
	err := Retry("upload the report", func() error {
		report := strings.NewReader("team,points\nCeltics,112\n") // a fresh reader for each call
		resp, err := client.Post(server.URL+"/reports?key=SECRET", "text/csv", report)
		if err != nil {
			return err
		}
		defer resp.Body.Close() //nolint:errcheck // The status is all that matters.
		if resp.StatusCode != http.StatusOK {
			return fmt.Errorf("the server said %s", resp.Status)
		}
		return nil
	})
	server.Close()
	if err != nil {
		log.Fatal(err)
	}
}

// flakyServer hangs on its first request and refuses its second.
func flakyServer() *httptest.Server {
	var requests atomic.Int32
	return httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		size, _ := io.Copy(io.Discard, r.Body)
		switch n := requests.Add(1); n {
		case 1:
			<-r.Context().Done()
		case 2:
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			fmt.Printf("the server got %d bytes on attempt %d\n", size, n)
		}
	}))
}
