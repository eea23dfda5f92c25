package export

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/syncer/syncer/pkg/apischema"
)

// evolution fits a wanted API onto the exported one without losing data.
type evolution struct {
	// refused names each change that was not followed.
	refused []string
	version string
}

// evolve returns wanted with everything of exported that it lacks or would
// retype put back. It leaves both arguments as they are.
func evolve(exported, wanted *api) (next *api, refused []string) {
	switch {
	case exported.scope != wanted.scope:
		return exported, []string{fmt.Sprintf("the scope changed from %s to %s", exported.scope, wanted.scope)}
	case exported.names.Kind != wanted.names.Kind:
		return exported, []string{fmt.Sprintf("the kind changed from %s to %s", exported.names.Kind, wanted.names.Kind)}
	}
	next = wanted.clone()
	var e evolution
	for _, old := range exported.clone().versions {
		v := next.version(old.name)
		if v == nil {
			next.versions = append(next.versions, old)
			continue
		}
		e.version = old.name
		e.node(nil, old.schema, v.schema)
		// Tenants' clients and the syncer's status writes depend on these routes.
		v.subresources.Status = cmp.Or(v.subresources.Status, old.subresources.Status)
		v.subresources.Scale = cmp.Or(v.subresources.Scale, old.subresources.Scale)
	}
	next.sortVersions()
	next.storage = exported.storage
	return next, e.refused
}

func (e *evolution) refuse(path apischema.Path, change string) {
	e.refused = append(e.refused, fmt.Sprintf("%s %s %s", e.version, path, change))
}

// node changes next so that it stores everything that old does.
func (e *evolution) node(path apischema.Path, old, next *apischema.Schema) {
	if was, is := apischema.TypeOf(old), apischema.TypeOf(next); was != is {
		if !holdsEvery(next, old) {
			e.refuse(path, fmt.Sprintf("changed from %s to %s", was, is))
			*next = *old
		}
		return
	}
	// A stored null would be dropped on the next read.
	next.Nullable = next.Nullable || old.Nullable
	keepsRemoved := apischema.KeepsUnknown(next)
	if apischema.KeepsUnknown(old) {
		e.keepUnknown(path, old, next)
	}
	for _, name := range slices.Sorted(maps.Keys(old.Properties)) {
		was := old.Properties[name]
		if is, found := next.Properties[name]; found {
			e.node(path.Child(name), &was, &is)
			next.Properties[name] = is
			continue
		}
		if !keepsRemoved {
			e.refuse(path.Child(name), "was removed")
		}
		setProperty(next, name, was)
	}
	if was, is := apischema.ItemsOf(old), apischema.ItemsOf(next); was != nil && is != nil {
		e.node(path.Child(apischema.Items), was, is)
	}
	if was, is := apischema.ValuesOf(old), apischema.ValuesOf(next); was != nil && is != nil {
		e.node(path.Child(apischema.Values), was, is)
	}
}

// keepUnknown protects what tenants stored under a free-form node. A field
// that gains a schema there stays free-form, or what it holds would be pruned.
func (e *evolution) keepUnknown(path apischema.Path, old, next *apischema.Schema) {
	if !apischema.KeepsUnknown(next) {
		e.refuse(path, "no longer keeps unknown fields")
		next.XPreserveUnknownFields = new(true)
	}
	for name, property := range next.Properties {
		if _, known := old.Properties[name]; !known && !isScalar(&property) {
			delete(next.Properties, name)
			// A rule may name the field, and would then not compile.
			next.XValidations = nil
		}
	}
}

func isScalar(node *apischema.Schema) bool { return node.Type != "object" && node.Type != "array" }

// chooseStorage picks the version that objects are stored at. kcp prunes every
// object by that version's schema, so it should have the fields of all the
// others. If none has, it stays as it is, and the result names those it cannot hold.
func (a *api) chooseStorage() (cut []string) {
	if a.version(a.storage) == nil {
		a.storage = a.versions[0].name
	}
	if cut = a.versionsCutBy(a.version(a.storage)); len(cut) == 0 {
		return nil
	}
	for i := range a.versions {
		if len(a.versionsCutBy(&a.versions[i])) == 0 {
			a.storage = a.versions[i].name
			return nil
		}
	}
	return cut
}

func (a *api) versionsCutBy(storage *apiVersion) (names []string) {
	for _, other := range a.versions {
		var e evolution
		if e.node(nil, other.schema.DeepCopy(), storage.schema.DeepCopy()); len(e.refused) > 0 {
			names = append(names, other.name)
		}
	}
	return names
}
