// Command style is the part of "make lint" that golangci-lint has no linter for. Run it with go vet -vettool.
package main

import (
	"go/ast"
	"go/token"
	"go/types"
	"strings"
	"unicode/utf8"

	"golang.org/x/tools/go/analysis"
	"golang.org/x/tools/go/analysis/unitchecker"
	"golang.org/x/tools/go/types/typeutil"
)

const (
	maxColumns = 140
	tabColumns = 4
)

var analyzer = &analysis.Analyzer{
	Name: "style",
	Doc:  "refuses long lines, side effects in the initializer of an if or a switch, and cmp.Or over errors",
	Run: func(pass *analysis.Pass) (any, error) {
		for _, file := range pass.Files {
			if err := checkWidth(pass, file); err != nil {
				return nil, err
			}
			ast.Inspect(file, func(node ast.Node) bool {
				switch node := node.(type) {
				case *ast.IfStmt:
					checkInitializer(pass, node.Init)
				case *ast.SwitchStmt:
					checkInitializer(pass, node.Init)
				case *ast.CallExpr:
					checkOr(pass, node)
				}
				return true
			})
		}
		return nil, nil
	},
}

func main() { unitchecker.Main(analyzer) }

func checkWidth(pass *analysis.Pass, file *ast.File) error {
	lines := pass.Fset.File(file.Pos())
	text, err := pass.ReadFile(lines.Name())
	if err != nil {
		return err
	}
	for i, line := range strings.Split(string(text), "\n") {
		if columns := utf8.RuneCountInString(line) + (tabColumns-1)*strings.Count(line, "\t"); columns > maxColumns {
			pass.Reportf(lines.LineStart(i+1), "the line has %d columns, and may have %d", columns, maxColumns)
		}
	}
	return nil
}

func checkInitializer(pass *analysis.Pass, initializer ast.Stmt) {
	if assignment, ok := initializer.(*ast.AssignStmt); initializer == nil || ok && assignment.Tok == token.DEFINE {
		return
	}
	pass.Reportf(initializer.Pos(), "an initializer may only declare variables: give this statement a line of its own")
}

func checkOr(pass *analysis.Pass, call *ast.CallExpr) {
	callee := typeutil.StaticCallee(pass.TypesInfo, call)
	if callee != nil && callee.FullName() == "cmp.Or" &&
		types.Identical(pass.TypesInfo.TypeOf(call), types.Universe.Lookup("error").Type()) {
		pass.Reportf(call.Pos(), "cmp.Or does not stop at the first error: check each in turn, or use errors.Join")
	}
}
