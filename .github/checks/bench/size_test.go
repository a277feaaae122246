package bench

import (
	"fmt"
	"os/exec"
	"runtime"
	"strings"
	"testing"

	"retry-toolbox/checks/size"
)

// goList returns the lines that "go list" prints.
func goList(t *testing.T, args ...string) []string {
	out, err := exec.Command("go", append([]string{"list"}, args...)...).Output()
	if err != nil {
		t.Fatal(args, err)
	}
	return strings.Split(strings.TrimSpace(string(out)), "\n")
}

// A library's size is that of the package to import, and of all that it imports
// beyond the standard library. Names in internal packages are not counted.
func TestSize(t *testing.T) {
	table("Size, and the versions measured with "+runtime.Version(), "", "Lines of code", "Exported names")
	report := func(name string, files []string) {
		var lines, names int
		for _, file := range files {
			l, n := size.Of(t, file)
			if lines += l; !strings.Contains(file, "/internal/") {
				names += n
			}
		}
		fmt.Printf("| %s | %d | %d |\n", name, lines, names)
	}
	for _, name := range []string{"retry", "retry_generic", "retry_sqlite_delays", "retry_ctx"} {
		report("`"+name+"`", []string{"../snippets/" + name + ".go"})
	}
	for _, pkg := range []string{
		"github.com/cenkalti/backoff/v6", "github.com/avast/retry-go/v5",
		"github.com/sethvargo/go-retry", "github.com/failsafe-go/failsafe-go/retrypolicy",
	} {
		const files = `{{if not .Standard}}{{range .GoFiles}}{{$.Dir}}/{{.}}{{"\n"}}{{end}}{{end}}`
		report(goList(t, "-f", "{{.ImportPath}} {{.Module.Version}}", pkg)[0], goList(t, "-deps", "-f", files, pkg))
	}
}
