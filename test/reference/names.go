package reference

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// Names are the strings of one sort, sorted and each once.
type Names struct {
	// Keys are labels, annotations and finalizers. One that ends in - or / is a prefix.
	Keys, Conditions, Reasons []string
}

var (
	keyPattern   = regexp.MustCompile(`^([a-z0-9.]+\.)?kcp\.io/([a-z][a-z-]*|v1alpha1-[a-z-]+)?$`)
	quotedInCell = regexp.MustCompile("`([^`<]+)[^`]*`")
)

// InSource finds the names that the Go files below the directories declare or set.
func InSource(directories ...string) (Names, error) {
	var n Names
	for _, directory := range directories {
		err := filepath.WalkDir(directory, func(path string, _ fs.DirEntry, err error) error {
			if err != nil || !strings.HasSuffix(path, ".go") || strings.HasSuffix(path, "_test.go") {
				return err
			}
			file, err := parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
			if err == nil {
				ast.Inspect(file, n.visit)
			}
			return err
		})
		if err != nil {
			return Names{}, err
		}
	}
	return Names{Keys: set(n.Keys), Conditions: set(n.Conditions), Reasons: set(n.Reasons)}, nil
}

func (n *Names) visit(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.BasicLit:
		// The extra fields of an authenticated user look like keys, and are on no object.
		if text := literal(node); keyPattern.MatchString(text) && !strings.HasPrefix(text, "authentication.") {
			n.Keys = append(n.Keys, text)
		}
	case *ast.KeyValueExpr:
		n.assigned(nameOf(node.Key), node.Value)
	case *ast.AssignStmt:
		for i := range min(len(node.Lhs), len(node.Rhs)) {
			n.assigned(nameOf(node.Lhs[i]), node.Rhs[i])
		}
	case *ast.ValueSpec:
		for i, value := range node.Values {
			if nameOf(node.Type) == "Class" { // A class of error serves as a reason.
				n.assigned("Reason", value)
			}
			n.assigned(node.Names[i].Name, value)
		}
	}
	return true
}

var camelCase = regexp.MustCompile(`^([a-z.]+/)?[A-Z]\w+$`)

func (n *Names) assigned(name string, value ast.Expr) {
	switch text := literal(value); {
	case !camelCase.MatchString(text):
	case strings.HasPrefix(name, "Condition"):
		n.Conditions = append(n.Conditions, text)
	case strings.HasPrefix(strings.ToLower(name), "reason"):
		n.Reasons = append(n.Reasons, text)
	}
}

func nameOf(expression ast.Expr) string {
	switch e := expression.(type) {
	case *ast.Ident:
		return e.Name
	case *ast.SelectorExpr:
		return e.Sel.Name
	}
	return ""
}

func literal(expression ast.Expr) string {
	if basic, ok := expression.(*ast.BasicLit); ok && basic.Kind == token.STRING {
		text, _ := strconv.Unquote(basic.Value) // The parser has accepted it.
		return text
	}
	return ""
}

// InPage finds the names in the first column of the tables headed Key, Condition and Reason.
func InPage(page string) Names {
	columns, heading := map[string][]string{}, ""
	for line := range strings.Lines(page) {
		cells := strings.Split(line, "|")
		switch {
		case !strings.HasPrefix(line, "|"):
			heading = ""
		case heading == "":
			heading = strings.TrimSpace(cells[1])
		default:
			for _, match := range quotedInCell.FindAllStringSubmatch(cells[1], -1) {
				columns[heading] = append(columns[heading], match[1])
			}
		}
	}
	return Names{Keys: set(columns["Key"]), Conditions: set(columns["Condition"]), Reasons: set(columns["Reason"])}
}

func set(names []string) []string {
	slices.Sort(names)
	return slices.Compact(names)
}
