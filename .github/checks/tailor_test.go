package checks

import (
	"encoding/json"
	"fmt"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
)

// In a "Tailor it" block, an edit is a title and the hunks under it. A hunk is
// some lines marked -, and the lines marked + that take their place.
var (
	editPattern = regexp.MustCompile(`(?m)^// (.+):\n((?://(?:\t.*)?\n)+)`)
	hunkPattern = regexp.MustCompile(`((?://\t- .*\n)+)((?://\t\+ .*\n)*)`)
	mark        = regexp.MustCompile(`//\t[-+] `)
	indent      = regexp.MustCompile(`(?m)^\t+`)
)

// Each edit is read from its snippet, made, and put to its proof in ./tailored.
func TestEveryTailorItEditDoesWhatItSays(t *testing.T) {
	for _, name := range names {
		path, err := filepath.Abs(filepath.Join("snippets", name+".go"))
		must(t, err)
		code, block, _ := strings.Cut(read(t, path), "\n// Tailor it")
		edits := editPattern.FindAllStringSubmatch(block, -1)
		if len(edits) < 2 || editPattern.ReplaceAllString(block, "") != ": swap the lines marked - for the lines marked +.\n//\n" {
			t.Fatalf("%s: cannot read the edits in:%s", name, block)
		}

		for _, edit := range edits {
			title := name + ": " + edit[1]
			t.Run(title, func(t *testing.T) {
				edited := indent.ReplaceAllString(code, "")
				for _, hunk := range hunkPattern.FindAllStringSubmatch(edit[2], -1) {
					before, after := "\n"+mark.ReplaceAllString(hunk[1], ""), "\n"+mark.ReplaceAllString(hunk[2], "")
					if n := strings.Count(edited, before); n != 1 {
						t.Fatalf("found %d times in the snippet:%s", n, before)
					}
					edited = strings.Replace(edited, before, after, 1)
				}

				dir := t.TempDir()
				write(t, dir, "edited.go", edited)
				replace, err := json.Marshal(map[string]string{path: filepath.Join(dir, "edited.go")})
				must(t, err)
				write(t, dir, "overlay.json", fmt.Sprintf(`{"Replace": %s}`, replace))
				run(t, ".", "go", "test", "-overlay", filepath.Join(dir, "overlay.json"), "./tailored", "-edit", title)
			})
		}
	}
}
