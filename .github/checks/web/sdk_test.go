//go:build go1.26

package web

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/google/go-github/v93/github"
)

// gitHub returns the SDK's client, for a server that answers with these statuses in turn.
func gitHub(t *testing.T, protocol string, statuses ...int) (*github.Client, *atomic.Int32) {
	requests := new(atomic.Int32)
	s := NewServer(t, protocol, func(w http.ResponseWriter, r *http.Request) {
		body, _ := io.ReadAll(r.Body)
		if r.Header.Get("Authorization") != "Bearer token" || (r.Method == "POST" && !strings.Contains(string(body), "It broke")) {
			t.Errorf("%s arrived with %v and %q", r.Method, r.Header, body)
		}
		status := statuses[min(int(requests.Add(1)), len(statuses))-1]
		switch status {
		case reset:
			Reset(r)
		case 403:
			w.Header().Set("Retry-After", "0")
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, `{"title": "It broke", "message": "Try later", "documentation_url": "/rest#secondary-rate-limits"}`)
	})
	url := s.URL + "/"
	client, err := github.NewClient(github.WithHTTPClient(&http.Client{Transport: Ours(s.Transport)}),
		github.WithAuthToken("token"), github.WithURLs(&url, &url))
	if err != nil {
		t.Fatal(err)
	}
	return client, requests
}

func TestGoGitHubsCallsSucceedOnAFlakyServer(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		client, _ := gitHub(t, protocol, reset, 502, 403, 200, 429, 403, 201)
		if issue, _, err := client.Issues.Get(t.Context(), "o", "r", 1); issue.GetTitle() != "It broke" {
			t.Errorf("Get: got %v, %v", issue, err)
		}
		if issue, _, err := client.Issues.Create(t.Context(), "o", "r", github.CreateIssueRequest{Title: "It broke"}); issue.GetTitle() != "It broke" {
			t.Errorf("Create: got %v, %v", issue, err)
		}
	})
}

func TestGoGitHubsOwnErrorsComeThroughWhenWeGiveUp(t *testing.T) {
	eachProtocol(t, func(t *testing.T, protocol string) {
		var failed *github.ErrorResponse
		client, requests := gitHub(t, protocol, 502)
		if _, _, err := client.Issues.Get(t.Context(), "o", "r", 1); !errors.As(err, &failed) || failed.Message != "Try later" || requests.Swap(0) != 5 {
			t.Errorf("Get: got %v, want the SDK's error after five requests", err)
		}
		if _, _, err := client.Issues.Create(t.Context(), "o", "r", github.CreateIssueRequest{Title: "It broke"}); !errors.As(err, &failed) || requests.Load() != 1 {
			t.Errorf("Create: got %v, want the SDK's error after one request", err)
		}
		client, _ = gitHub(t, protocol, 403)
		if _, _, err := client.Issues.Get(t.Context(), "o", "r", 1); !errors.As(err, new(*github.AbuseRateLimitError)) {
			t.Errorf("got %v, want the SDK's rate limit error", err)
		}
	})
}
