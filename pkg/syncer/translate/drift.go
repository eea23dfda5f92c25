package translate

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/syncer/syncer/internal/kube"
)

// fieldSet is a decoded FieldsV1.
type fieldSet map[string]fieldSet

// Drifted reports whether somebody changed or removed a field that we applied.
// Either takes the field out of our manager's set, whereas defaulting and
// mutating webhooks do not, so no value needs comparing and none causes a fight.
func (d *Desired) Drifted(copied *kube.Object) bool {
	var set fieldSet
	if json.Unmarshal([]byte(copied.Applied), &set) != nil {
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
			if !set["f:metadata"].holdsFields(kube.Map{"labels": metadata["labels"], "annotations": metadata["annotations"]}, nil) {
				return true
			}
		default:
			if !set.holdsFields(kube.Map{name: value}, live) {
				return true
			}
		}
	}
	return false
}

// holdsFields is given the live object only for custom resources. In their
// free-form parts, an object that lost all its fields looks like an atomic one.
func (s fieldSet) holdsFields(object, live kube.Map) bool {
	for name, value := range object {
		if isEmpty(value) {
			continue
		}
		member, ok := s["f:"+name]
		if !ok {
			return false
		}
		switch v := value.(type) {
		case kube.Map:
			if len(member) > 0 && !member.holdsFields(v, child(live, name)) || len(member) == 0 && live != nil && !contains(child(live, name), v) {
				return false
			}
		case []any:
			if len(member) > 0 && slices.ContainsFunc(v, func(item any) bool { return !member.holdsItem(item) }) {
				return false
			}
		}
	}
	return true
}

func (s fieldSet) holdsItem(item any) bool {
	object, isObject := item.(kube.Map)
	for name, member := range s {
		kind, encoded, _ := strings.Cut(name, ":")
		var identity any
		if kjson.Unmarshal([]byte(encoded), &identity) != nil {
			continue
		}
		key, isKey := identity.(kube.Map)
		if kind == "v" && reflect.DeepEqual(identity, item) ||
			kind == "k" && isObject && isKey && matchesKey(object, key) && (len(member) == 0 || member.holdsFields(object, nil)) {
			return true
		}
	}
	return false
}

// matchesKey lets the item leave out key fields that have a default, such as a port's protocol.
func matchesKey(item, key kube.Map) bool {
	for name, value := range key {
		if given, ok := item[name]; ok && !reflect.DeepEqual(given, value) {
			return false
		}
	}
	return true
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
