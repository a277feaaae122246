// Package size measures Go source in one way, for snippets and libraries alike.
package size

import (
	"go/ast"
	"go/parser"
	"go/scanner"
	"go/token"
	"go/types"
	"os"
	"strings"
	"testing"
)

// Of returns the number of lines that hold code, and the number of exported
// constants, variables, types, functions and methods.
func Of(t testing.TB, path string) (lines, exported int) {
	t.Helper()
	src, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	fset := token.NewFileSet()
	file, err := parser.ParseFile(fset, path, src, 0)
	if err != nil {
		t.Fatal(err)
	}

	var s scanner.Scanner
	s.Init(fset.File(file.Pos()), src, nil, 0)
	withCode := map[int]bool{}
	for pos, tok, _ := s.Scan(); tok != token.EOF; pos, tok, _ = s.Scan() {
		withCode[fset.Position(pos).Line] = true
	}

	ast.FileExports(file)
	for _, decl := range file.Decls {
		switch decl := decl.(type) {
		case *ast.FuncDecl:
			if decl.Recv == nil || ast.IsExported(strings.TrimPrefix(types.ExprString(decl.Recv.List[0].Type), "*")) {
				exported++
			}
		case *ast.GenDecl:
			exported += len(decl.Specs)
		}
	}
	return len(withCode), exported
}
