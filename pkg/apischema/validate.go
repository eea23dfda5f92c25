package apischema

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apiextensions-apiserver/pkg/apis/apiextensions"
	apiextensionsv1 "k8s.io/apiextensions-apiserver/pkg/apis/apiextensions/v1"
	structural "k8s.io/apiextensions-apiserver/pkg/apiserver/schema"
)

// Validate checks what kcp demands of a schema, apart from its CEL rules: that
// it is structural, and that its list and map types are consistent.
func Validate(root *Schema) error {
	var internal apiextensions.JSONSchemaProps
	if err := apiextensionsv1.Convert_v1_JSONSchemaProps_To_apiextensions_JSONSchemaProps(root, &internal, nil); err != nil {
		return err
	}
	shape, err := structural.NewStructural(&internal)
	if err != nil {
		return err
	}
	if problems := structural.ValidateStructural(nil, shape); len(problems) > 0 {
		return problems.ToAggregate()
	}
	var problems []error
	Walk(root, func(path Path, node *Schema) {
		if err := validateNode(node); err != nil {
			problems = append(problems, fmt.Errorf("%s: %w", path, err))
		}
	})
	return errors.Join(problems...)
}

func validateNode(node *Schema) error {
	listType := ""
	if node.XListType != nil {
		listType = *node.XListType
	}
	switch {
	case node.UniqueItems:
		return errors.New("uniqueItems is not allowed")
	case len(node.Properties) > 0 && ValuesOf(node) != nil:
		return errors.New("properties and additionalProperties exclude each other")
	case node.XMapType != nil && node.Type != "object":
		return errors.New("only an object can have a map type")
	case listType != "" && ItemsOf(node) == nil:
		return errors.New("only an array can have a list type")
	case listType == "map":
		return validateKeys(node.XListMapKeys, ItemsOf(node))
	case len(node.XListMapKeys) > 0:
		return errors.New("a list with keys must have the list type map")
	case listType == "set":
		return validateSetItems(ItemsOf(node))
	}
	return nil
}

func validateKeys(keys []string, items *Schema) error {
	if len(keys) == 0 {
		return errors.New("a list of type map needs keys")
	}
	for _, key := range keys {
		property, found := items.Properties[key]
		switch {
		case !found:
			return fmt.Errorf("list key %q is not a field of the items", key)
		case property.Type == "object" || property.Type == "array":
			return fmt.Errorf("list key %q is not a scalar", key)
		case property.Default == nil && !slices.Contains(items.Required, key):
			return fmt.Errorf("list key %q must be required or have a default", key)
		}
	}
	return nil
}

func validateSetItems(items *Schema) error {
	if items.Type == "object" && (items.XMapType == nil || *items.XMapType != "atomic") {
		return errors.New("the objects in a set must be atomic")
	}
	return nil
}
