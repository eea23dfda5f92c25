package translate

import (
	"slices"
	"strings"

	"k8s.io/utils/lru"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/syncer/syncer/internal/kube"
)

// Drifted reports whether somebody changed or removed a field that we applied.
// Either takes the field out of our manager's set, whereas defaulting and
// mutating webhooks do not, so no value needs comparing and none causes a fight.
func (d *Desired) Drifted(copied *kube.Object) bool {
	set, err := parseFields(copied.Applied)
	if err != nil {
		return true
	}
	var live kube.Map
	if d.custom {
		live = copied.Content("status")
	}
	for name, value := range d.owned {
		switch name {
		case "apiVersion", "kind":
		case "metadata":
			metadata := child(d.owned, name)
			wanted := kube.Map{"labels": metadata["labels"], "annotations": metadata["annotations"]}
			if !holdsFields(set.WithPrefix(fieldpath.PathElement{FieldName: &name}), wanted, nil) {
				return true
			}
		default:
			if !holdsFields(set, kube.Map{name: value}, live) {
				return true
			}
		}
	}
	return false
}

// parsedFields holds the sets of fields seen last. Copies of one shape have the same, and a restart checks them all.
var parsedFields = lru.New(32)

// parseFields returns a set that must not be changed.
func parseFields(applied string) (*fieldpath.Set, error) {
	if set, found := parsedFields.Get(applied); found {
		return set.(*fieldpath.Set), nil
	}
	set := &fieldpath.Set{}
	if err := set.FromJSON(strings.NewReader(applied)); err != nil {
		return nil, err
	}
	parsedFields.Add(applied, set)
	return set, nil
}

// holdsFields is given the live object only for custom resources. In their
// free-form parts, an object that lost all its fields looks like an atomic one.
func holdsFields(set *fieldpath.Set, object, live kube.Map) bool {
	for name, field := range object {
		if !isEmpty(field) && !holdsField(set, name, field, live) {
			return false
		}
	}
	return true
}

func holdsField(set *fieldpath.Set, name string, field any, live kube.Map) bool {
	element := fieldpath.PathElement{FieldName: &name}
	parts, divided := set.Children.Get(element)
	if !divided && !set.Members.Has(element) {
		return false
	}
	switch v := field.(type) {
	case kube.Map:
		return divided && holdsFields(parts, v, child(live, name)) || !divided && (live == nil || contains(child(live, name), v))
	case []any:
		return !divided || !slices.ContainsFunc(v, func(item any) bool { return !holdsItem(parts, item) })
	}
	return true
}

// holdsItem does not range over All, whose iterator for children cannot be left early.
func holdsItem(set *fieldpath.Set, item any) (held bool) {
	object, _ := item.(kube.Map)
	visit := func(element fieldpath.PathElement) {
		parts, divided := set.Children.Get(element)
		held = held || identifies(element, item) && (!divided || holdsFields(parts, object, nil))
	}
	set.Children.Iterate(visit)
	set.Members.Iterate(visit)
	return held
}

// identifies lets a list's item leave out key fields that have a default, such as a port's protocol.
func identifies(element fieldpath.PathElement, item any) bool {
	if element.Value != nil {
		return value.Equals(*element.Value, value.NewValueInterface(item))
	}
	object, isObject := item.(kube.Map)
	return isObject && element.Key != nil && !slices.ContainsFunc(*element.Key, func(key value.Field) bool {
		given, ok := object[key.Name]
		return ok && !value.Equals(key.Value, value.NewValueInterface(given))
	})
}

// contains reports whether live has every field of wanted, and equal scalars.
func contains(live, wanted kube.Map) bool {
	for name, value := range wanted {
		switch v := value.(type) {
		case nil:
		case kube.Map:
			if !contains(child(live, name), v) {
				return false
			}
		case []any:
			if len(list(live, name)) != len(v) {
				return false
			}
		default:
			if live[name] != value {
				return false
			}
		}
	}
	return true
}

// isEmpty reports whether a value has no scalar in it, and so may be in no set.
func isEmpty(value any) bool {
	switch v := value.(type) {
	case kube.Map:
		for _, field := range v {
			if !isEmpty(field) {
				return false
			}
		}
		return true
	case []any:
		return len(v) == 0
	}
	return value == nil
}
