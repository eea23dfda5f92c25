package fakeapi

import (
	"encoding/json"
	"errors"
	"net/http"
	"path"
	"reflect"
	"strconv"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"
	"sigs.k8s.io/yaml"
)

// event is one change. Its place in the list of events is its resource version.
type event struct {
	Type   watch.EventType            `json:"type"`
	Object *unstructured.Unstructured `json:"object"`
	key    string
}

// Put stores YAML in a collection, such as /api/v1/namespaces/default/services, in place of any namesake.
func (s *Server) Put(collection, manifest string) {
	s.t.Helper()
	object := &unstructured.Unstructured{}
	if err := yaml.Unmarshal([]byte(manifest), object); err != nil {
		s.t.Fatal(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.store(path.Join(collection, object.GetName()), object)
}

// Delete removes an object, if it is there.
func (s *Server) Delete(collection, name string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.remove(path.Join(collection, name))
}

// Get returns a stored object as a T, or nil.
func Get[T any](s *Server, collection, name string) *T {
	s.t.Helper()
	s.mu.Lock()
	defer s.mu.Unlock()
	object := s.objects[path.Join(collection, name)]
	if object == nil {
		return nil
	}
	data, err := object.MarshalJSON()
	result := new(T)
	if err := errors.Join(err, json.Unmarshal(data, result)); err != nil {
		s.t.Fatal(err)
	}
	return result
}

func (s *Server) store(key string, object *unstructured.Unstructured) {
	version, kind := strconv.Itoa(len(s.events)+1), watch.Added
	object.SetGeneration(1)
	if old := s.objects[key]; old != nil {
		kind = watch.Modified
		object.SetUID(old.GetUID())
		object.SetGeneration(old.GetGeneration())
		if !reflect.DeepEqual(old.Object["spec"], object.Object["spec"]) {
			object.SetGeneration(old.GetGeneration() + 1)
		}
	} else if object.GetUID() == "" {
		object.SetUID(types.UID("uid-" + version))
	}
	s.objects[key] = object
	s.announce(kind, key, object)
}

func (s *Server) remove(key string) {
	if object := s.objects[key]; object != nil {
		delete(s.objects, key)
		s.announce(watch.Deleted, key, object.DeepCopy())
	}
}

func (s *Server) announce(kind watch.EventType, key string, object *unstructured.Unstructured) {
	object.SetResourceVersion(strconv.Itoa(len(s.events) + 1))
	s.events = append(s.events, event{Type: kind, Object: object, key: key})
	close(s.changed)
	s.changed = make(chan struct{})
}

func (s *Server) answer(r Request) ([]byte, *apierrors.StatusError) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.requests = append(s.requests, r)
	if s.hook != nil {
		if err := s.hook(r); err != nil {
			return nil, err
		}
	}
	if document, found := s.documents[r.Path]; found {
		return []byte(document), nil
	}
	if r.Verb == "list" || r.Verb == "watch" {
		return encode(s.list(r))
	}
	key, resource := path.Join(r.Collection, r.Name), schema.GroupResource{Resource: r.Resource()}
	stored := s.objects[key]
	switch {
	case r.Verb == "create" && stored != nil:
		return nil, apierrors.NewAlreadyExists(resource, r.Name)
	case r.Verb != "create" && stored == nil:
		return nil, apierrors.NewNotFound(resource, r.Name)
	case r.Verb == "update" && r.Object.GetResourceVersion() != stored.GetResourceVersion():
		return nil, apierrors.NewConflict(resource, r.Name, errors.New("the object has been modified"))
	case r.Verb == "delete":
		s.remove(key)
	case r.IsWrite():
		stored = r.Object
		s.store(key, stored)
	}
	return encode(stored)
}

func encode(object json.Marshaler) ([]byte, *apierrors.StatusError) {
	data, err := object.MarshalJSON()
	if err != nil {
		return nil, apierrors.NewInternalError(err)
	}
	return data, nil
}

func (r Request) selects(key string) bool {
	return path.Dir(key) == r.Collection && (r.Name == "" || r.Name == path.Base(key))
}

func (s *Server) list(r Request) *unstructured.UnstructuredList {
	list := &unstructured.UnstructuredList{}
	list.SetAPIVersion("v1")
	list.SetKind("List")
	list.SetResourceVersion(strconv.Itoa(len(s.events)))
	for key, object := range s.objects {
		if r.selects(key) {
			list.Items = append(list.Items, *object)
		}
	}
	return list
}

func (s *Server) watch(w http.ResponseWriter, r *http.Request, request Request) {
	next, _ := strconv.Atoi(r.URL.Query().Get("resourceVersion"))
	for {
		s.mu.Lock()
		pending, changed := s.events[next:], s.changed
		s.mu.Unlock()
		for _, e := range pending {
			if request.selects(e.key) {
				_ = json.NewEncoder(w).Encode(e)
			}
		}
		next += len(pending)
		_ = http.NewResponseController(w).Flush()
		select {
		case <-r.Context().Done():
			return
		case <-changed:
		}
	}
}
