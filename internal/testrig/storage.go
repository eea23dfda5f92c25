package testrig

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"strconv"
	"strings"

	jsonpatch "gopkg.in/evanphx/json-patch.v4"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	kjson "k8s.io/apimachinery/pkg/util/json"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/structured-merge-diff/v6/typed"
	"sigs.k8s.io/yaml"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// must is for what can only go wrong through a mistake in a test.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func decode(data []byte) *unstructured.Unstructured {
	object := &unstructured.Unstructured{Object: kube.Map{}}
	return must(object, kjson.Unmarshal(data, &object.Object))
}

func merged(old *unstructured.Unstructured, patch []byte) *unstructured.Unstructured {
	if old == nil {
		return decode(patch)
	}
	return decode(must(jsonpatch.MergePatch(must(json.Marshal(old.Object)), patch)))
}

// Put merges YAML into an object, which it makes if need be.
func (s *Server) Put(key kube.Key, patch string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(key, merged(s.objects[key], must(yaml.YAMLToJSON([]byte(patch)))))
}

// Annotate sets one annotation.
func (s *Server) Annotate(key kube.Key, name, value string) {
	s.Put(key, fmt.Sprintf("metadata: {annotations: {%q: %q}}", name, value))
}

// Get returns an object, or nil.
func (s *Server) Get(key kube.Key) *kube.Object {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.objects[key] == nil {
		return nil
	}
	return must(kube.Decode(must(json.Marshal(s.objects[key].Object))))
}

// Delete deletes as a client does, and so waits for finalizers.
func (s *Server) Delete(key kube.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.delete(key)
}

// Lose removes an object whatever its finalizers.
func (s *Server) Lose(key kube.Key) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.record(watch.Deleted, key, s.objects[key].DeepCopy())
}

func (s *Server) delete(key kube.Key) *unstructured.Unstructured {
	object := s.objects[key].DeepCopy()
	object.SetDeletionTimestamp(new(metav1.Now()))
	object.SetDeletionGracePeriodSeconds(new(int64(0)))
	return s.store(key, object)
}

func (s *Server) store(key kube.Key, object *unstructured.Unstructured) *unstructured.Unstructured {
	old := s.objects[key]
	switch {
	case old == nil:
		object.SetAPIVersion(key.Resource.WithVersion("v1").GroupVersion().String())
		object.SetKind(kinds[key.Resource])
		object.SetNamespace(key.Namespace)
		object.SetName(key.Name)
		object.SetUID(types.UID(fmt.Sprint("uid-", len(s.history))))
		object.SetCreationTimestamp(metav1.Now())
		if key.Cluster != "" {
			must(0, unstructured.SetNestedField(object.Object, key.Cluster, "metadata", "annotations", workload.AnnotationCluster))
		}
		return s.record(watch.Added, key, object)
	case object.GetDeletionGracePeriodSeconds() != nil && len(object.GetFinalizers()) == 0:
		return s.record(watch.Deleted, key, object)
	case reflect.DeepEqual(old, object):
		return old
	}
	return s.record(watch.Modified, key, object)
}

func (s *Server) record(what watch.EventType, key kube.Key, object *unstructured.Unstructured) *unstructured.Unstructured {
	object.SetResourceVersion(strconv.Itoa(len(s.history) + 1))
	if s.objects[key] = object; what == watch.Deleted {
		delete(s.objects, key)
	}
	s.history = append(s.history, event{Type: what, Object: object, key: key, encoded: must(json.Marshal(object.Object)), labels: object.GetLabels()})
	close(s.changed)
	s.changed = make(chan struct{})
	return object
}

// serve answers a request about one object.
func (s *Server) serve(r Request) (*unstructured.Unstructured, *apierrors.StatusError) {
	if r.Verb == "create" {
		r.Key.Name = decode([]byte(r.Body)).GetName()
	}
	key, old := r.Key, s.objects[r.Key]
	switch writes := r.Verb != "get" && r.Verb != "delete"; {
	case writes && key.Namespace != "" && key.Namespace != OwnNamespace && s.objects[key.NamespaceKey()] == nil:
		return nil, apierrors.NewNotFound(kube.Namespaces, key.Namespace)
	case old == nil && r.Verb != "create" && r.Verb != "apply":
		return nil, apierrors.NewNotFound(key.Resource, key.Name)
	case r.Verb == "get":
		return old, nil
	case old != nil && r.Verb == "create":
		return nil, apierrors.NewAlreadyExists(key.Resource, key.Name)
	case strings.HasPrefix(r.Body, "["): // A JSON patch.
		r.Body = string(must(must(jsonpatch.DecodePatch([]byte(r.Body))).Apply(must(json.Marshal(old.Object)))))
		if pinnedTo(old, r) {
			return s.store(key, decode([]byte(r.Body))), nil
		}
		fallthrough
	case old != nil && !pinnedTo(old, r):
		return nil, apierrors.NewConflict(key.Resource, key.Name, errors.New("the object has been modified"))
	case r.Verb == "delete":
		return s.delete(key), nil
	case r.Verb == "apply":
		return s.store(key, applied(old, r.Body)), nil
	}
	return s.store(key, merged(old, []byte(r.Body))), nil
}

func pinnedTo(object *unstructured.Unstructured, r Request) bool {
	var body struct {
		Metadata, Preconditions struct{ UID, ResourceVersion string }
	}
	must(0, json.Unmarshal([]byte(r.Body), &body))
	uid, version := body.Metadata.UID+body.Preconditions.UID, body.Metadata.ResourceVersion+body.Preconditions.ResourceVersion
	return (uid == "" || uid == string(object.GetUID())) && (version == "" || version == object.GetResourceVersion())
}

// applied only adds and changes fields, and records them for a schema in which every list is atomic.
func applied(old *unstructured.Unstructured, body string) *unstructured.Unstructured {
	fields := must(must(typed.DeducedParseableType.FromUnstructured(decode([]byte(body)).Object)).ToFieldSet())
	object := merged(old, []byte(body))
	object.SetManagedFields([]metav1.ManagedFieldsEntry{{
		Manager: workload.FieldManager, Operation: metav1.ManagedFieldsOperationApply,
		FieldsV1: metav1.NewFieldsV1(string(must(fields.ToJSON()))),
	}})
	return object
}
