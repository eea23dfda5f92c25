package translate

import (
	"slices"

	"github.com/syncer/syncer/internal/kube"
)

// Sources are edited as maps, not as Go types, so that fields newer than this
// program pass through. These accessors take a value of the wrong shape for an
// absent one and leave it for the cluster to reject.

// child returns the object at a path, or nil.
func child(m kube.Map, path ...string) kube.Map {
	for _, name := range path {
		m, _ = m[name].(kube.Map)
	}
	return m
}

// ensureChild returns the object at a path, adding what is missing.
func ensureChild(m kube.Map, path ...string) kube.Map {
	for _, name := range path {
		if child(m, name) == nil {
			m[name] = kube.Map{}
		}
		m = child(m, name)
	}
	return m
}

func list(m kube.Map, name string) []any {
	values, _ := m[name].([]any)
	return values
}

// items returns the objects in a list field.
func items(m kube.Map, name string) []kube.Map {
	var objects []kube.Map
	for _, value := range list(m, name) {
		if object, ok := value.(kube.Map); ok {
			objects = append(objects, object)
		}
	}
	return objects
}

// findItem returns the first object in a list field that has that text under key.
func findItem(m kube.Map, name, key, value string) kube.Map {
	for _, item := range items(m, name) {
		if text(item, key) == value {
			return item
		}
	}
	return nil
}

func appendItem(m kube.Map, name string, item any) { m[name] = append(list(m, name), item) }

func text(m kube.Map, name string) string {
	value, _ := m[name].(string)
	return value
}

// dropNulls removes null fields, which in a merge patch would mean "delete".
func dropNulls(value any) {
	walk(value, func(m kube.Map) {
		for name, field := range m {
			if field == nil {
				delete(m, name)
			}
		}
	})
}

// walk visits every object within a value, parents first.
func walk(value any, visit func(kube.Map)) {
	switch v := value.(type) {
	case kube.Map:
		visit(v)
		for _, field := range v {
			walk(field, visit)
		}
	case []any:
		for _, item := range v {
			walk(item, visit)
		}
	}
}

func pick(from kube.Map, names ...string) kube.Map {
	picked := kube.Map{}
	for _, name := range names {
		if from[name] != nil {
			picked[name] = from[name]
		}
	}
	return picked
}

// within reports whether whole is part with, at most, fields added to its objects and items added to the ends of its lists.
func within(part, whole any) bool {
	switch p := part.(type) {
	case kube.Map:
		w, _ := whole.(kube.Map)
		for name, value := range p {
			if !within(value, w[name]) {
				return false
			}
		}
		return true
	case []any:
		w, _ := whole.([]any)
		return len(p) <= len(w) && slices.EqualFunc(p, w[:len(p)], within)
	}
	return part == whole
}
