package apischema

import (
	"bytes"
	"encoding/json"

	utiljson "k8s.io/apimachinery/pkg/util/json"
)

// Canonical encodes a schema with every key in order, as a server stores it.
// Plain encoding leaves defaults and enum values as they were written.
func Canonical(root *Schema) ([]byte, error) {
	data, err := json.Marshal(root)
	if err != nil {
		return nil, err
	}
	var tree map[string]any
	if err := utiljson.Unmarshal(data, &tree); err != nil {
		return nil, err
	}
	return json.Marshal(tree)
}

// Equal reports whether two schemas say the same.
func Equal(a, b *Schema) bool {
	dataA, errA := Canonical(a)
	dataB, errB := Canonical(b)
	return errA == nil && errB == nil && bytes.Equal(dataA, dataB)
}
