package checks

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestCopyChangesOnlyThePackageLine(t *testing.T) {
	for _, c := range []struct {
		name, folder string
		files        map[string]string
		pkg, want    string
	}{
		{"a new folder", "new/billing", nil, "", "billing"},
		{"a trailing slash", "billing/", nil, "", "billing"},
		{"PKG", "go-billing", nil, "billing", "billing"},
		{"spaces and quotes", "it's \"a\" $(x) `y` $z;/billing", map[string]string{"a.go": "package pay"}, "", "pay"},
		{"a _test package", "v2", map[string]string{"a_test.go": "package pay_test", "b.go": "package pay"}, "", "pay"},
		{"only a _test package", "v2", map[string]string{"a_test.go": "package pay_test"}, "", "pay"},
		{"an ignored main", "v2", map[string]string{"a.go": "//go:build ignore\n\npackage main", "b.go": "package pay"}, "", "pay"},
		{"only an ignored main", "billing", map[string]string{"a.go": "//go:build ignore\n\npackage main"}, "", "billing"},
		{"only another system's files", "v2", map[string]string{"a_plan9.go": "package pay"}, "", "pay"},
		{"only another system's main", "tray", map[string]string{"tray_windows.go": "package main"}, "", "main"},
		{"a tagged main beside another system's files", "v2", map[string]string{
			"a.go": "//go:build generate\n\npackage main", "b_plan9.go": "package pay",
		}, "", "pay"},
		{"only tagged files", "v2", map[string]string{"a_test.go": "//go:build integration\n\npackage pay_test"}, "", "pay"},
		{"CRLF and a BOM", "v2", map[string]string{"a.go": "\ufeff/*\r\npackage no\r\n*/\r\npackage pay\r\n"}, "pay", "pay"},
		{"a go.mod that wants the network", "v2", map[string]string{
			"go.mod": "module m\ngo 1.999\nrequire example.com/x v1.0.0\n", "a.go": "package pay\nimport _ \"example.com/x\"",
		}, "", "pay"},
	} {
		t.Run(c.name, func(t *testing.T) {
			dir := t.TempDir() + "/" + c.folder
			for name, text := range c.files {
				write(t, dir, name, text)
			}
			out := run(t, root, "make", "copy", "SNIPPET=retry", "TO="+dir, "PKG="+c.pkg)
			for _, file := range []string{"retry.go", "retry_test.go"} {
				want := strings.Replace(read(t, root, "retry", file), "\npackage main\n", "\npackage "+c.want+"\n", 1)
				if read(t, dir, file) != want || !strings.Contains(out, "wrote "+filepath.Join(dir, file)) {
					t.Errorf("%s is not the snippet in package %s, or was not reported:\n%s", file, c.want, out)
				}
			}
		})
	}
}

// needsCtx is a line of an old add-on's header.
func needsCtx(revision string) string {
	return "// It needs retry-toolbox/retry_ctx, revision " + revision + " or later, in the same package."
}

func TestAnAddOnBringsOnlyWhatThePackageLacks(t *testing.T) {
	ctx := revisionOf(t, "retry_ctx")
	for _, c := range []struct{ snippet, has, header, wrote string }{
		{snippet: "retry_http", wrote: "retry_ctx retry_http"},
		{snippet: "download", wrote: "retry_ctx retry_http download"},
		{snippet: "download", has: "retry_ctx.go", header: "// retry-toolbox/retry_ctx, revision " + ctx, wrote: "retry_http download"},
		{snippet: "retry_http", has: "renamed.go", header: "// retry-toolbox/retry_ctx, revision " + ctx, wrote: "retry_http"},
		{snippet: "retry_ctx", has: "retry_http.go", header: needsCtx(ctx), wrote: "retry_ctx"},
		{snippet: "retry", has: "retry_http.go", header: needsCtx("1"), wrote: "retry"},
	} {
		dir := filepath.Join(t.TempDir(), "billing")
		own := c.header + "\n\npackage billing\n"
		write(t, dir, cmp.Or(c.has, "doc.go"), own)
		out := run(t, root, "make", "copy", "SNIPPET="+c.snippet, "TO="+dir)
		wrote := strings.Fields(c.wrote)
		for _, name := range wrote {
			if read(t, dir, name+".go") == "" || read(t, dir, name+"_test.go") == "" {
				t.Errorf("%+v: %s is empty", c, name)
			}
		}
		if entries, _ := os.ReadDir(dir); len(entries) != 1+2*len(wrote) || read(t, dir, cmp.Or(c.has, "doc.go")) != own {
			t.Errorf("%+v: the folder has %v after:\n%s", c, entries, out)
		}
		if c.has == "" {
			write(t, dir, "go.mod", "module billing\n\ngo 1.23\n")
			run(t, dir, "go", "test")
		}
	}
}

func TestCopyUnderstandsATilde(t *testing.T) {
	home := t.TempDir()
	run(t, root, "env", "HOME="+home, "make", "copy", "SNIPPET=retry", "TO=~/my code/billing")
	if !strings.Contains(read(t, home, "my code/billing/retry.go"), "\npackage billing\n") {
		t.Error("the copy is not in package billing")
	}
}

// Git for Windows sets core.autocrlf by default.
func TestCopyWorksInACloneWithAutocrlf(t *testing.T) {
	clone, dir := t.TempDir(), filepath.Join(t.TempDir(), "billing")
	run(t, root, "git", "-c", "core.autocrlf=true", "checkout-index", "--all", "--prefix="+clone+"/")
	run(t, clone, "make", "copy", "SNIPPET=retry", "TO="+dir)
	if !strings.Contains(read(t, dir, "retry.go"), "\npackage billing\n") {
		t.Error("the copy is not in package billing, or has CRLF line ends")
	}
}

func TestCopySaysWhatToTypeAndWritesNothing(t *testing.T) {
	all, ctx := strings.Join(names, ", "), revisionOf(t, "retry_ctx")
	for _, c := range []struct {
		arg   string // overrides one of the good arguments
		files map[string]string
		want  string
	}{
		{"SNIPPET=", nil, all},
		{"SNIPPET=../retry", nil, all},
		{"TO=", nil, "TO=path/to/package"},
		{"TO=go.mod", nil, "not a folder"},
		{"TO=~someone/billing", nil, "full path"},
		{"PKG=", nil, `"go-billing" cannot name a Go package: give a name, as in PKG=billing`},
		{"PKG=func", nil, "PKG=billing"},
		{"PKG=2fa", nil, "PKG=billing"},
		{"PKG=a/;p", nil, "PKG=billing"},
		{"PKG=other", map[string]string{"a.go": "package pay"}, "leave PKG out"},
		{"PKG=", map[string]string{"a.go": "package a", "b.go": "package b"}, "found packages a (a.go) and b (b.go)"},
		{"PKG=", map[string]string{"retry.go": "package pay"}, "retry.go exists"},
		{"PKG=", map[string]string{"retry_test.go": "package pay"}, "retry_test.go exists"},
		{"SNIPPET=retry_http", map[string]string{"retry_ctx_test.go": "package pay"}, "retry_ctx_test.go exists"},
		{"SNIPPET=download", map[string]string{"download.go": "package pay"}, "download.go exists"},
		{"SNIPPET=retry_http", map[string]string{"retry_ctx.go": "// retry-toolbox/retry_ctx, revision 2\r\n\r\npackage pay"},
			"retry_http needs retry_ctx revision " + ctx + ", but"},
		{"SNIPPET=retry_http", map[string]string{"a.go": "// retry-toolbox/retry_ctx, revision 100\n\npackage pay"}, "has revision 100"},
		{"SNIPPET=retry_http", map[string]string{"retry_ctx.go": "package pay"}, "retry_ctx.go states no revision"},
		{"SNIPPET=retry_ctx", map[string]string{"old.go": needsCtx("3") + "\r\n\r\npackage pay"},
			"old.go needs retry_ctx revision 3, but this is revision " + ctx},
		{"SNIPPET=download", map[string]string{"retry_http.go": "// retry-toolbox/retry_http, revision 1\n\npackage pay"},
			"download needs retry_http revision " + revisionOf(t, "retry_http") + ", but"},
	} {
		dir := filepath.Join(t.TempDir(), "go-billing")
		for name, text := range c.files {
			write(t, dir, name, text)
		}
		out, err := try(root, "make", "copy", "SNIPPET=retry", "TO="+dir, c.arg)
		if entries, _ := os.ReadDir(dir); err == nil || !strings.Contains(out, c.want) || len(entries) != len(c.files) {
			t.Errorf("%s: want a failure with %q and no new file; got %v, %v:\n%s", c.arg, c.want, err, entries, out)
		}
		for name, text := range c.files {
			if read(t, dir, name) != text {
				t.Errorf("%s was overwritten", name)
			}
		}
	}
}
