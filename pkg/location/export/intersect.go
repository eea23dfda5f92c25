package export

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"

	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"

	"github.com/syncer/syncer/pkg/apischema"
)

// intersect narrows a to what b serves too. It fails where no object could suit both.
func (a *api) intersect(b *api) error {
	if a.scope != b.scope || a.names.Kind != b.names.Kind {
		return fmt.Errorf("one has the %s kind %s, the other the %s kind %s", a.scope, a.names.Kind, b.scope, b.names.Kind)
	}
	a.versions = slices.DeleteFunc(a.versions, func(v apiVersion) bool { return b.version(v.name) == nil })
	if len(a.versions) == 0 {
		return errors.New("they have no version in common")
	}
	for i := range a.versions {
		v, other := &a.versions[i], b.version(a.versions[i].name)
		if err := intersectNode(nil, v.schema, other.schema); err != nil {
			return fmt.Errorf("version %s: %w", v.name, err)
		}
		if other.subresources.Status == nil {
			v.subresources.Status = nil
		}
		if !reflect.DeepEqual(v.subresources.Scale, other.subresources.Scale) {
			v.subresources.Scale = nil
		}
	}
	return nil
}

// intersectNode narrows a, so that whatever it accepts b accepts too. It leaves b as it is.
func intersectNode(path apischema.Path, a, b *apischema.Schema) error {
	if typeA, typeB := apischema.TypeOf(a), apischema.TypeOf(b); typeA != typeB {
		switch {
		case holdsEvery(b, a):
		case holdsEvery(a, b):
			*a = *b.DeepCopy()
		default:
			return fmt.Errorf("%s is %s in one and %s in the other", path, typeA, typeB)
		}
		return nil
	}
	if err := intersectProperties(path, a, b); err != nil {
		return err
	}
	if itemsA, itemsB := apischema.ItemsOf(a), apischema.ItemsOf(b); itemsA != nil && itemsB != nil {
		if err := intersectNode(path.Child(apischema.Items), itemsA, itemsB); err != nil {
			return err
		}
	}
	if valuesA, valuesB := apischema.ValuesOf(a), apischema.ValuesOf(b); valuesA != nil && valuesB != nil {
		if err := intersectNode(path.Child(apischema.Values), valuesA, valuesB); err != nil {
			return err
		}
	}
	if len(a.Enum) > 0 && len(b.Enum) > 0 && len(common(a.Enum, b.Enum)) == 0 {
		return fmt.Errorf("%s has no allowed value in common", path)
	}
	intersectConstraints(a, b)
	return nil
}

// holdsEvery reports whether wide's type, which differs from narrow's, includes it.
func holdsEvery(wide, narrow *apischema.Schema) bool {
	switch apischema.TypeOf(wide) {
	case "free-form":
		return true
	case "int-or-string":
		return narrow.Type == "integer" || narrow.Type == "string"
	case "number":
		return narrow.Type == "integer"
	case "object":
		return narrow.Type == "object" && apischema.KeepsUnknown(wide) && len(wide.Properties) == 0
	}
	return false
}

func intersectProperties(path apischema.Path, a, b *apischema.Schema) error {
	for _, name := range slices.Sorted(maps.Keys(a.Properties)) {
		property := a.Properties[name]
		if other, found := b.Properties[name]; found {
			if err := intersectNode(path.Child(name), &property, &other); err != nil {
				return err
			}
			a.Properties[name] = property
		} else if !apischema.KeepsUnknown(b) {
			delete(a.Properties, name)
		}
	}
	for name, property := range b.Properties {
		if _, found := a.Properties[name]; !found && apischema.KeepsUnknown(a) {
			setProperty(a, name, *property.DeepCopy())
		}
	}
	if !apischema.KeepsUnknown(b) {
		a.XPreserveUnknownFields = nil
	}
	for _, name := range union(a.Required, b.Required) {
		_, kept := a.Properties[name]
		switch {
		case kept || apischema.KeepsUnknown(a) || apischema.ValuesOf(a) != nil:
			a.Required = union(a.Required, []string{name})
		case b.Properties[name].Default == nil || slices.Contains(a.Required, name):
			return fmt.Errorf("%s is required by one and unknown to the other", path.Child(name))
		}
	}
	return nil
}

func setProperty(node *apischema.Schema, name string, property apischema.Schema) {
	if node.Properties == nil {
		node.Properties = map[string]apischema.Schema{}
	}
	node.Properties[name] = property
}

// intersectConstraints takes the stricter of each constraint. A CEL rule or a
// default is kept only if both have it: it may name a field that is gone.
func intersectConstraints(a, b *apischema.Schema) {
	if len(a.Enum) == 0 {
		a.Enum = b.Enum
	} else if len(b.Enum) > 0 {
		a.Enum = common(a.Enum, b.Enum)
	}
	a.XValidations = common(a.XValidations, b.XValidations)
	if !reflect.DeepEqual(a.Default, b.Default) {
		a.Default = nil
	}
	if !a.XIntOrString && !reflect.DeepEqual(a.AnyOf, b.AnyOf) {
		a.AnyOf = nil
	}
	if !reflect.DeepEqual(a.OneOf, b.OneOf) || !reflect.DeepEqual(a.Not, b.Not) {
		a.OneOf, a.Not = nil, nil
	}
	a.AllOf = common(a.AllOf, b.AllOf)
	if a.Pattern != "" && b.Pattern != "" && a.Pattern != b.Pattern {
		a.AllOf = append(a.AllOf, apischema.Schema{Pattern: b.Pattern})
	}
	a.Pattern, a.Format, a.Nullable = cmp.Or(a.Pattern, b.Pattern), cmp.Or(a.Format, b.Format), a.Nullable && b.Nullable
	a.MultipleOf = cmp.Or(a.MultipleOf, b.MultipleOf)
	a.MinLength, a.MaxLength = greater(a.MinLength, b.MinLength), lesser(a.MaxLength, b.MaxLength)
	a.MinItems, a.MaxItems = greater(a.MinItems, b.MinItems), lesser(a.MaxItems, b.MaxItems)
	a.MinProperties, a.MaxProperties = greater(a.MinProperties, b.MinProperties), lesser(a.MaxProperties, b.MaxProperties)
	intersectRange(a, b)
	intersectListType(a, b)
}

func intersectRange(a, b *apischema.Schema) {
	minimum, maximum := greater(a.Minimum, b.Minimum), lesser(a.Maximum, b.Maximum)
	a.ExclusiveMinimum = a.ExclusiveMinimum && reflect.DeepEqual(a.Minimum, minimum) ||
		b.ExclusiveMinimum && reflect.DeepEqual(b.Minimum, minimum)
	a.ExclusiveMaximum = a.ExclusiveMaximum && reflect.DeepEqual(a.Maximum, maximum) ||
		b.ExclusiveMaximum && reflect.DeepEqual(b.Maximum, maximum)
	a.Minimum, a.Maximum = minimum, maximum
}

// intersectListType falls back to an atomic list where the two differ, or a key lost its default.
func intersectListType(a, b *apischema.Schema) {
	same := reflect.DeepEqual(a.XListType, b.XListType) && slices.Equal(a.XListMapKeys, b.XListMapKeys)
	items := apischema.ItemsOf(a)
	if !same || slices.ContainsFunc(a.XListMapKeys, func(key string) bool {
		return items.Properties[key].Default == nil && !slices.Contains(items.Required, key)
	}) {
		a.XListType, a.XListMapKeys = nil, nil
	}
}

// lesser and greater take nil as no bound.
func lesser[T cmp.Ordered](a, b *T) *T {
	if a == nil || b != nil && *b < *a {
		return b
	}
	return a
}

func greater[T cmp.Ordered](a, b *T) *T {
	if a == nil || b != nil && *b > *a {
		return b
	}
	return a
}

// element is what schemas hold lists of.
type element interface {
	string | apiextensionsv1.JSON | apiextensionsv1.ValidationRule | apischema.Schema
}

func contains[T element](list []T, wanted T) bool {
	return slices.ContainsFunc(list, func(item T) bool { return reflect.DeepEqual(item, wanted) })
}

// common and union keep the order of a.
func common[T element](a, b []T) []T {
	return slices.DeleteFunc(slices.Clone(a), func(item T) bool { return !contains(b, item) })
}

func union[T element](a, b []T) []T {
	return append(slices.Clone(a), slices.DeleteFunc(slices.Clone(b), func(item T) bool { return contains(a, item) })...)
}
