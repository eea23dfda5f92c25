package apiimporter

import (
	"fmt"
	"regexp"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/syncer/syncer/pkg/apischema"
)

var (
	celString = regexp.MustCompile(`"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'`)
	celCall   = regexp.MustCompile(`(\w+)\s*\(`)
	// celNewSyntax finds optional fields, numbers other than integers (which
	// could not be compared with integers), and reserved words as field names.
	celNewSyntax = regexp.MustCompile(`[.\[{]\?|\d\.\d|\b\d+[uUeE]|` +
		`\.(?:as|break|const|continue|else|for|function|if|import|let|loop|namespace|package|return|var|void|while)\b`)
	celOldFunctions = []string{"has", "in", "size", "startsWith", "endsWith", "contains", "matches"}
)

// dropNewRules removes, and returns, the CEL rules that kcp v0.11 might not
// compile. One such rule would stop kcp from updating the whole export, and the
// syncer can neither see that nor try the schema out, so any doubt drops a rule.
func dropNewRules(root *apischema.Schema) (dropped []string) {
	apischema.Walk(root, func(path apischema.Path, node *apischema.Schema) {
		if len(node.XValidations) == 0 {
			return
		}
		// In a list or map the cost limit decides, and its estimates have changed.
		doubtful := slices.Contains(path, apischema.Items) || slices.Contains(path, apischema.Values) || holdsNumber(node)
		var kept apiextensionsv1.ValidationRules
		for _, rule := range node.XValidations {
			if doubtful || rule.OptionalOldSelf != nil || !isOldCEL(rule.Rule) {
				dropped = append(dropped, fmt.Sprintf("%s: %s", path, rule.Rule))
			} else {
				kept = append(kept, apiextensionsv1.ValidationRule{Rule: rule.Rule, Message: rule.Message})
			}
		}
		node.XValidations = kept
	})
	return dropped
}

func isOldCEL(rule string) bool {
	code := celString.ReplaceAllString(rule, `""`)
	for _, call := range celCall.FindAllStringSubmatch(code, -1) {
		if !slices.Contains(celOldFunctions, call[1]) {
			return false
		}
	}
	return !celNewSyntax.MatchString(code)
}

func holdsNumber(root *apischema.Schema) (found bool) {
	apischema.Walk(root, func(_ apischema.Path, node *apischema.Schema) { found = found || node.Type == "number" })
	return found
}
