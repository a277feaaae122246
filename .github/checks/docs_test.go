package checks

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"golang.org/x/tools/imports"

	"retry-toolbox/checks/size"
)

func TestEveryGoBlockInTheREADMECompiles(t *testing.T) {
	blocks := regexp.MustCompile("(?s)```go\n(.*?)```").FindAllStringSubmatch(read(t, root, "README.md"), -1)
	if len(blocks) < 5 {
		t.Fatalf("found %d Go blocks, want one for each loop and one for HTTP", len(blocks))
	}
	dir := paste(t, "1.24") // for HTTP2Config
	for i, block := range blocks {
		name := fmt.Sprintf("readme_block_%d.go", i+1)
		src, err := imports.Process(filepath.Join(dir, name), []byte("package billing\n\n"+block[1]), nil)
		must(t, err)
		write(t, dir, name, string(src))
	}
	run(t, dir, "go", "vet")
}

func TestTheDocsHaveEachSnippetsSizeAndRevision(t *testing.T) {
	readme, revisions := read(t, root, "README.md"), read(t, root, ".github/REVISIONS.md")
	for _, name := range names {
		lines := size.Of(t, filepath.Join("snippets", name+".go"))
		if !regexp.MustCompile(fmt.Sprintf(`/%s\.go\).*\| %d \|\n`, name, lines)).MatchString(readme) {
			t.Errorf("the README does not say that %s has %d lines of code", name, lines)
		}

		if !strings.Contains(revisions, fmt.Sprintf("## %s, revision %s\n", name, revisionOf(t, name))) {
			t.Errorf("REVISIONS.md has no heading for %s with the revision in its header", name)
		}
	}
}

func TestEveryPathInASnippetLeadsToAFileOrFolder(t *testing.T) {
	for _, name := range names {
		text := strings.Replace(read(t, "snippets", name+".go"), "// retry-toolbox/"+name+", revision", "", 1) // its name
		for _, path := range regexp.MustCompile(`retry-toolbox/([\w/]+(\.go)?)`).FindAllStringSubmatch(text, -1) {
			if _, err := os.Stat(filepath.Join(root, path[1])); err != nil {
				t.Errorf("%s: %v", name, err)
			}
		}
	}
}

func TestEveryLinkToAFileLeadsToOne(t *testing.T) {
	for _, doc := range []string{"README.md", ".github/CONTRIBUTING.md", ".github/MOVING.md", ".github/REVISIONS.md", ".github/checks/README.md"} {
		for _, link := range regexp.MustCompile(`\]\(([^):#]+)[#)]`).FindAllStringSubmatch(read(t, root, doc), -1) {
			if _, err := os.Stat(filepath.Join(root, filepath.Dir(doc), link[1])); err != nil {
				t.Errorf("%s: %v", doc, err)
			}
		}
	}
}
