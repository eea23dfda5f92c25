package translate

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

const maxPaths = 64

// path leads to fields of an object. Its last step is always a field.
type path []step

// step is a field and, when that is a list, the items to go on in.
type step struct {
	field string
	// each is true for [*] and for [key=value].
	each       bool
	key, value string
}

var stepSyntax = regexp.MustCompile(`^(?:\.?([^.\[\]\s,"']+)|\.?\[["']([^"']+)["']\])(\[\*\]|\[([^=\]"']+)=["']?([^\]"']*)["']?\])?`)

// parsePaths reads paths separated by commas or white space.
func parsePaths(value string) ([]path, error) {
	var paths []path
	for rest := value; ; {
		if rest = strings.TrimLeft(rest, ", \t\r\n\ufeff"); rest == "" {
			return paths, nil
		}
		if len(paths) == maxPaths {
			return nil, fmt.Errorf("more than %d fields", maxPaths)
		}
		p, after := parsePath(rest)
		if len(p) == 0 || p[len(p)-1].each || after != "" && !strings.ContainsAny(after[:1], ", \t\r\n") {
			return nil, fmt.Errorf("cannot read a field at %.60q", rest)
		}
		if !p.changeable() {
			return nil, fmt.Errorf("%.60q cannot be left to the cluster", rest[:len(rest)-len(after)])
		}
		paths, rest = append(paths, p), after
	}
}

func parsePath(input string) (p path, rest string) {
	for {
		match := stepSyntax.FindStringSubmatch(input)
		if match == nil {
			return p, input
		}
		p = append(p, step{field: cmp.Or(match[1], match[2]), each: match[3] != "", key: match[4], value: match[5]})
		input = input[len(match[0]):]
	}
}

// changeable refuses what identifies a copy. Of the metadata, only single
// labels and annotations that are not ours are allowed.
func (p path) changeable() bool {
	if p[0].field == "metadata" {
		return len(p) == 3 && (p[1].field == "labels" || p[1].field == "annotations") && !isLocal(p[2].field)
	}
	return p[0].field != "apiVersion" && p[0].field != "kind"
}

// confines reports whether leaving a field to the cluster could open an object to other tenants.
func (p path) confines(resource schema.GroupResource) bool {
	within := func(field string) bool {
		return slices.ContainsFunc(p[:len(p)-1], func(s step) bool { return s.field == field })
	}
	return resource == kube.NetworkPolicies && p[0].field == "spec" || RunsPods(resource) && within("namespaceSelector") ||
		resource.Group == gatewayGroup && within("namespaces")
}

// each visits the fields at p.
func (p path) each(holder kube.Map, visit func(holder kube.Map, field string)) {
	switch s := p[0]; {
	case holder == nil:
	case len(p) == 1:
		visit(holder, s.field)
	case !s.each:
		p[1:].each(child(holder, s.field), visit)
	default:
		for _, item := range items(holder, s.field) {
			if s.key == "" || fmt.Sprint(item[s.key]) == s.value {
				p[1:].each(item, visit)
			}
		}
	}
}

// graft gives the fields at p in dest the values that they have in from, and
// removes those that from lacks.
func (p path) graft(dest, from kube.Map) {
	s := p[0]
	switch {
	case dest == nil:
	case len(p) == 1:
		if _, set := dest[s.field]; set && from[s.field] != nil {
			dest[s.field] = from[s.field]
		} else {
			delete(dest, s.field)
		}
	case !s.each:
		p[1:].graft(child(dest, s.field), child(from, s.field))
	default:
		for i, item := range items(dest, s.field) {
			if s.key == "" || fmt.Sprint(item[s.key]) == s.value {
				p[1:].graft(item, counterpart(items(from, s.field), item, i, cmp.Or(s.key, "name")))
			}
		}
	}
}

// counterpart finds an item in another list: by key if it has one, else by position.
func counterpart(others []kube.Map, item kube.Map, index int, key string) kube.Map {
	if item[key] != nil {
		index = slices.IndexFunc(others, func(other kube.Map) bool { return fmt.Sprint(other[key]) == fmt.Sprint(item[key]) })
	}
	if index < 0 || index >= len(others) {
		return nil
	}
	return others[index]
}
