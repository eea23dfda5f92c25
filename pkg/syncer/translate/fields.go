package translate

import "github.com/syncer/syncer/internal/kube"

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
