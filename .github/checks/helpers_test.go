// Package checks proves what the snippets' own tests cannot. Run it with "make check".
package checks

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"testing"
)

// root is the top of the toolbox.
const root = "../.."

var names = []string{"retry", "retry_generic", "retry_sqlite_delays", "retry_ctx", "retry_http", "download"}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(data)
}

// revisionOf returns the revision that a snippet's header gives, under its licence.
func revisionOf(t *testing.T, name string) string {
	t.Helper()
	header := regexp.MustCompile(`SPDX-License-Identifier: 0BSD\n// retry-toolbox/` + name + `, revision (\d+)\n`)
	found := header.FindStringSubmatch(read(t, "snippets", name+".go"))
	if found == nil {
		t.Fatalf("%s has no licence and revision", name)
	}
	return found[1]
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	must(t, os.MkdirAll(dir, 0o700))
	must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
}

// try runs a command in dir, and returns all that it printed.
func try(dir string, command ...string) (string, error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Dir = dir
	out, err := cmd.CombinedOutput()
	return string(out), err
}

// run is try, for a command that must succeed.
func run(t *testing.T, dir string, command ...string) string {
	t.Helper()
	out, err := try(dir, command...)
	if err != nil {
		t.Fatalf("%q: %v\n%s", command, err, out)
	}
	return out
}
