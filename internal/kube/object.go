// Package kube talks to Kubernetes-style API servers in raw JSON. Objects stay
// encoded until a reconcile needs them, which keeps the caches small, and no
// body ever reaches a log, whatever the verbosity.
package kube

import (
	"bytes"
	"encoding/json"
	"fmt"
	"hash/maphash"
	"maps"
	"path"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unique"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"
)

// Key names a source, and through it its copy, in upstream terms.
type Key struct {
	Resource  schema.GroupResource
	Cluster   string
	Namespace string
	Name      string
}

func (k Key) String() string {
	return k.Resource.String() + " " + k.Cluster + "|" + path.Join(k.Namespace, k.Name)
}

// KeyHash stands for a key in a map that holds every object, at a tenth of the size.
// Nobody can aim at a collision, since each process has its own seed.
type KeyHash uint64

var keySeed = maphash.MakeSeed()

// Hash returns the same for equal keys, within one process.
func (k Key) Hash() KeyHash { return KeyHash(maphash.Comparable(keySeed, k)) }

// Sibling returns the key of another object in the same namespace.
func (k Key) Sibling(resource schema.GroupResource, name string) Key {
	return Key{Resource: resource, Cluster: k.Cluster, Namespace: k.Namespace, Name: name}
}

// NamespaceKey returns the key of the namespace that holds k.
func (k Key) NamespaceKey() Key {
	return Key{Resource: Namespaces, Cluster: k.Cluster, Name: k.Namespace}
}

// Home returns the key of the namespace whose placement k follows. Cluster-scoped
// objects follow the one namespace that every workspace has.
func (k Key) Home() Key {
	if k.Resource == Namespaces {
		return k
	}
	if k.Namespace == "" {
		k.Namespace = metav1.NamespaceDefault
	}
	return k.NamespaceKey()
}

// Map is the decoded JSON object of a kind that is known only at run time.
type Map = map[string]any

// Object is one API object. Once cached it is shared and must not be changed.
type Object struct {
	metav1.TypeMeta
	metav1.ObjectMeta

	// Cluster is the logical cluster of an upstream object.
	Cluster string
	// Applied is the set of fields that the syncer's field manager holds, as FieldsV1 JSON.
	Applied string
	// Abridged is true when only the metadata was kept, and Oversize when that is because its workspace is past its limit.
	Abridged, Oversize bool
	// Size is about how many bytes the whole object had when it was read.
	Size int32
	// Receipt is set on a source whose data was dropped.
	Receipt *Receipt

	applied unique.Handle[string] // Keeps Applied shared between objects of one shape.
	fields  []field
}

// Receipt describes the copy that has a source's data: the hash in its stamp, and its Applied.
type Receipt struct{ Hash, Fields string }

// IsMarker reports whether the key of a label or annotation is in kcp's domain, which ours are in too.
func IsMarker(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return strings.HasSuffix(domain, "kcp.io")
}

// WithoutData returns a ConfigMap or Secret that has a receipt in the place of its data and of its tenant's own labels.
func (o *Object) WithoutData(receipt Receipt) *Object {
	short := *o
	short.Receipt, short.fields, short.Labels = &receipt, nil, maps.Clone(o.Labels)
	maps.DeleteFunc(short.Labels, func(key, _ string) bool { return !IsMarker(key) })
	for _, f := range o.fields {
		if f.name != "data" && f.name != "binaryData" {
			short.fields = append(short.fields, f)
		}
	}
	return &short
}

// Whole is false for an object that is Abridged, or has a Receipt.
func (o *Object) Whole() bool { return !o.Abridged && o.Receipt == nil }

// ShareMetadata takes another object's labels or annotations in the place of its own, if they are equal.
// Even the smallest map is as large as the rest of an object. Call it before the object is shared.
func (o *Object) ShareMetadata(other *Object) {
	if maps.Equal(o.Labels, other.Labels) {
		o.Labels = other.Labels
	}
	if maps.Equal(o.Annotations, other.Annotations) {
		o.Annotations = other.Annotations
	}
}

// field is a top-level field other than apiVersion, kind and metadata.
type field struct {
	name  string
	value json.RawMessage
}

// DeepCopyObject shares the encoded fields, which are never changed.
func (o *Object) DeepCopyObject() runtime.Object {
	clone := *o
	clone.ObjectMeta = *o.DeepCopy()
	clone.fields = slices.Clone(o.fields)
	return &clone
}

// KeepOnly drops all other top-level fields. Call it before the object is shared.
func (o *Object) KeepOnly(names ...string) {
	o.fields = slices.DeleteFunc(o.fields, func(f field) bool { return !slices.Contains(names, f.name) })
	if len(o.fields) == 0 {
		o.fields = nil
	}
}

// Raw returns a top-level field as JSON, or nil.
func (o *Object) Raw(name string) json.RawMessage {
	for _, f := range o.fields {
		if f.name == name {
			return f.value
		}
	}
	return nil
}

// Field decodes a top-level field. One that is absent, or does not have the
// shape of T, gives T's zero value in the parts that do not fit.
func Field[T any](o *Object, name string) T {
	var value T
	if raw := o.Raw(name); raw != nil {
		_ = kjson.Unmarshal(raw, &value)
	}
	return value
}

// SetField replaces a top-level field. Call it before the object is shared.
func (o *Object) SetField(name string, value json.RawMessage) {
	o.fields = append(slices.DeleteFunc(o.fields, func(f field) bool { return f.name == name }), field{name, value})
}

// As decodes a whole object into a type of its own, ignoring the fields that T lacks.
func As[T any](o *Object) (*T, error) {
	whole := Map{"apiVersion": o.APIVersion, "kind": o.Kind, "metadata": &o.ObjectMeta}
	for _, f := range o.fields {
		whole[f.name] = f.value
	}
	data, err := json.Marshal(whole)
	if err != nil {
		return nil, err
	}
	value := new(T)
	if err := kjson.Unmarshal(data, value); err != nil {
		return nil, fmt.Errorf("decode %s %s: %w", o.Kind, o.Name, err)
	}
	return value, nil
}

// Content decodes the top-level fields, other than apiVersion, kind and
// metadata, into a new map. Whole numbers keep all 64 bits.
func (o *Object) Content(except ...string) Map {
	content := make(Map, len(o.fields)+3)
	for _, f := range o.fields {
		if !slices.Contains(except, f.name) {
			content[f.name] = Field[any](o, f.name)
		}
	}
	return content
}

// Key returns the key of an upstream object.
func (o *Object) Key(resource schema.GroupResource) Key {
	return Key{Resource: resource, Cluster: o.Cluster, Namespace: o.Namespace, Name: o.Name}
}

// HasFinalizer reports whether the object carries that finalizer.
func (o *Object) HasFinalizer(name string) bool { return slices.Contains(o.Finalizers, name) }

// Flag reports whether an annotation says yes, however people spell that.
func (o *Object) Flag(annotation string) bool {
	switch strings.ToLower(strings.TrimSpace(o.Annotations[annotation])) {
	case "true", "yes", "on", "1":
		return true
	}
	return false
}

// OlderThan reports whether o is provably an earlier state than other. Versions
// that are not numbers prove nothing.
func (o *Object) OlderThan(other *Object) bool {
	mine, err1 := strconv.ParseUint(o.ResourceVersion, 10, 64)
	theirs, err2 := strconv.ParseUint(other.ResourceVersion, 10, 64)
	return err1 == nil && err2 == nil && mine < theirs
}

// SameButForStatus reports whether two versions of an object differ in nothing else.
func (o *Object) SameButForStatus(other *Object) bool {
	for _, f := range slices.Concat(o.fields, other.fields) {
		if f.name != "status" && !bytes.Equal(o.Raw(f.name), other.Raw(f.name)) {
			return false
		}
	}
	metadata := other.ObjectMeta
	metadata.ResourceVersion = o.ResourceVersion
	return o.TypeMeta == other.TypeMeta && o.Abridged == other.Abridged && o.Receipt == other.Receipt && reflect.DeepEqual(&o.ObjectMeta, &metadata)
}

// CreatedBefore orders objects by age, and those of one second by name.
func (o *Object) CreatedBefore(other *Object) bool {
	if o.CreationTimestamp.Equal(&other.CreationTimestamp) {
		return o.Name < other.Name
	}
	return o.CreationTimestamp.Before(&other.CreationTimestamp)
}
