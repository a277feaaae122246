package checks

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// In a "Tailor it" block, an edit is a title, perhaps with a remark in brackets or in
// a paragraph below it, and the hunks under it. A hunk is some lines marked -, and the lines marked +
// that take their place. Hunks after "In the test:" are for the test file.
var (
	editPattern = regexp.MustCompile(`(?m)^// (.+?)(?: \(.*\))?:\n(?://\n(?://\t\w.*\n)+)?((?://(?:\t.*)?\n)+)`)
	hunkPattern = regexp.MustCompile(`((?://\t- .*\n)+)((?://\t\+ .*\n)*)`)
	mark        = regexp.MustCompile(`//\t[-+] `)
	indent      = regexp.MustCompile(`(?m)^\t+`)
)

type edit struct{ snippet, title, inCode, inTest string }

// editsOf reads a snippet's edits from its comment.
func editsOf(t *testing.T, name string) (edits []edit) {
	_, block, _ := strings.Cut(read(t, "snippets", name+".go"), "\n// Tailor it")
	for _, found := range editPattern.FindAllStringSubmatch(block, -1) {
		inCode, inTest, _ := strings.Cut(found[2], "//\tIn the test:\n")
		if rest := hunkPattern.ReplaceAllString(inCode+inTest, ""); strings.ReplaceAll(rest, "//\n", "") != "" {
			t.Fatalf("%s: these lines are in no hunk:\n%s", name, rest)
		}
		edits = append(edits, edit{name, name + ": " + found[1], inCode, inTest})
	}
	if len(edits) < 2 || editPattern.ReplaceAllString(block, "") != ": replace the lines marked - with the lines marked +.\n//\n" {
		t.Fatalf("%s: cannot read the edits in:%s", name, block)
	}
	return edits
}

// overlay returns the go flag that builds ./snippets with the edit made.
func (e edit) overlay(t *testing.T) string {
	path := filepath.Join("snippets", e.snippet)
	return overlayOf(t, map[string]string{path + ".go": e.inCode, path + "_test.go": e.inTest})
}

// overlayOf returns the go flag that builds each file with its hunks applied.
func overlayOf(t *testing.T, hunksByPath map[string]string) string {
	dir, replace := t.TempDir(), map[string]string{}
	for path, hunks := range hunksByPath {
		file := filepath.Base(path)
		text := indent.ReplaceAllString(read(t, path), "")
		for _, hunk := range hunkPattern.FindAllStringSubmatch(hunks, -1) {
			before, after := "\n"+mark.ReplaceAllString(hunk[1], ""), "\n"+mark.ReplaceAllString(hunk[2], "")
			if n := strings.Count(text, before); n != 1 {
				t.Fatalf("found %d times in %s:%s", n, file, before)
			}
			text = strings.Replace(text, before, after, 1)
		}
		write(t, dir, file, text)
		replace[path] = filepath.Join(dir, file)
	}
	paths, err := json.Marshal(replace)
	must(t, err)
	write(t, dir, "overlay.json", fmt.Sprintf(`{"Replace": %s}`, paths))
	return "-overlay=" + filepath.Join(dir, "overlay.json")
}

// The tests of all the snippets must pass, since an add-on's may sit beside an edited retry_ctx.
func TestEveryTailorItEditDoesWhatItSaysAndLeavesTheTestsGreen(t *testing.T) {
	for _, name := range names {
		for _, e := range editsOf(t, name) {
			t.Run(e.title, func(t *testing.T) {
				t.Parallel()
				if n := strings.Count(e.inTest, "//\t- "); n > 2 {
					t.Errorf("the edit changes %d lines of the test, want 2 at most", n)
				}
				overlay := e.overlay(t)
				run(t, ".", "go", "test", overlay, "-timeout=2m", "./snippets")
				run(t, ".", "go", "test", overlay, "-run=TestProofs", "./tailored", "-edit", e.title)
			})
		}
	}
}

// The recipes' only edit is the one on withResetTime. Its test is in the same file.
func TestTheResetTimeRecipePassesItsTestWithTheEditForSecondsLeft(t *testing.T) {
	path, err := filepath.Abs(filepath.Join(root, "retry_ctx/example_test.go"))
	must(t, err)
	inCode, inTest, _ := strings.Cut(read(t, path), "//\tIn the test:\n")
	test := func(hunks string) (string, error) {
		return try(root, "go", "test", overlayOf(t, map[string]string{path: hunks}), "-run=WithResetTime", "./retry_ctx")
	}
	if out, err := test(inCode + inTest); err != nil {
		t.Errorf("with the edit: %v\n%s", err, out)
	}
	if out, _ := test(inTest); !strings.Contains(out, "--- FAIL") {
		t.Errorf("the edited test does not fail on the unedited recipe:\n%s", out)
	}
}
