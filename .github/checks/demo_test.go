package checks

import (
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func TestTheDemosFailAndThenSucceed(t *testing.T) {
	t.Parallel()
	for name, want := range map[string][2]string{
		"retry":               {"attempt=2 wait=2s", "bytes on attempt 3"},
		"retry_generic":       {"attempt=2 wait=2s", "scored 112"},
		"retry_sqlite_delays": {"attempt  1, after a wait", "got the lock"},
		"retry_ctx":           {": HTTP 429 Too Many Requests (next in 1", "\nHere is the body, once and whole.\n"},
	} {
		out := run(t, root, "go", "run", "./"+name)
		if !strings.Contains(out, want[0]) || !strings.Contains(out, want[1]) || strings.Contains(out, "SECRET") {
			t.Errorf("%s: want %q and no secret in:\n%s", name, want, out)
		}
	}
}

func TestTheDownloadCommand(t *testing.T) {
	program := filepath.Join(t.TempDir(), "retry_ctx")
	run(t, root, "go", "build", "-o", program, "./retry_ctx")

	hanging := make(chan bool)
	mux := http.NewServeMux()
	mux.HandleFunc("/body", func(w http.ResponseWriter, _ *http.Request) { _, _ = io.WriteString(w, "a\x00b") })
	mux.HandleFunc("/hang", func(_ http.ResponseWriter, r *http.Request) { hanging <- true; <-r.Context().Done() })
	server := httptest.NewServer(mux)
	defer server.Close()

	for _, c := range []struct {
		path, stdout, stderr string
		status               int
	}{
		{"/body", "a\x00b", "", 0},
		{"/missing", "", "retry_ctx: not retryable: GET " + server.Listener.Addr().String() + ": HTTP 404 Not Found\n", 1},
		{"/hang", "", "context canceled\n", 1},
	} {
		var stdout, stderr strings.Builder
		cmd := exec.Command(program, server.URL+c.path+"?key=SECRET")
		cmd.Stdout, cmd.Stderr = &stdout, &stderr
		must(t, cmd.Start())
		if c.path == "/hang" {
			<-hanging
			must(t, cmd.Process.Signal(os.Interrupt))
		}
		_ = cmd.Wait()
		if cmd.ProcessState.ExitCode() != c.status || stdout.String() != c.stdout ||
			!strings.HasSuffix(stderr.String(), c.stderr) || strings.Contains(stderr.String(), "SECRET") {
			t.Errorf("%s: %v, stdout %q, stderr %q", c.path, cmd.ProcessState, stdout.String(), stderr.String())
		}
	}
}
