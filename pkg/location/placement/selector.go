package placement

import (
	"fmt"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxRemembered keeps a selector from filling the namespace's annotations twice.
const maxRemembered = 1024

// selection is the selector that counts for a namespace.
type selection struct {
	labels.Selector
	text string
	// remembered is the text to fall back on later.
	remembered string
	// mistake is for the tenant, when the selector that they gave cannot be read.
	mistake string
	// guessed is true for a stand-in that the namespace was not placed by. It chooses where to go, but is no cause to leave.
	guessed bool
}

// readSelector lets a typing mistake neither take a workload down, nor tie it to a cluster that must be emptied.
func (r request) readSelector() selection {
	parsed, err := labels.Parse(r.selector)
	if err == nil {
		s := selection{Selector: parsed, text: r.selector}
		if len(s.text) <= maxRemembered {
			s.remembered = s.text
		}
		return s
	}
	s := selection{mistake: fmt.Sprintf("annotation %s is not a label selector: %.200s", workload.AnnotationSelector, err)}
	if s.Selector, err = labels.Parse(r.current.Selector); err == nil && r.current.Selector != "" {
		s.text, s.remembered = r.current.Selector, r.current.Selector
		return s
	}
	s.guessed, s.text = true, r.bindingSelector
	if s.Selector, err = labels.Parse(s.text); err != nil {
		s.Selector, s.text = labels.Everything(), ""
	}
	return s
}
