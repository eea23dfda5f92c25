package typed

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// store is the side of a Cache that client-go's reflector writes to.
type store[T any] struct{ cache *Cache[T] }

func (s store[T]) Add(item any) error { return s.Update(item) }

func (s store[T]) Update(item any) error {
	name, object, err := s.decode(item)
	if err == nil {
		s.set(name, object)
	}
	return err
}

func (s store[T]) Delete(item any) error {
	name, _, err := s.decode(item)
	if name != "" {
		s.set(name, nil)
	}
	return err
}

// Replace leaves out an object that does not fit T, so that it cannot hide the others.
func (s store[T]) Replace(items []any, _ string) error {
	listed := make(map[string]*T, len(items))
	for _, item := range items {
		if name, object, err := s.decode(item); err == nil {
			listed[name] = object
		}
	}
	s.cache.mu.Lock()
	previous := s.cache.objects
	s.cache.objects = listed
	s.cache.mu.Unlock()
	for name, before := range previous {
		if listed[name] == nil {
			s.notify(before, nil)
		}
	}
	for name, after := range listed {
		s.notify(previous[name], after)
	}
	return nil
}

func (store[T]) Resync() error { return nil }

func (s store[T]) set(name string, after *T) {
	s.cache.mu.Lock()
	before := s.cache.objects[name]
	if after == nil {
		delete(s.cache.objects, name)
	} else {
		s.cache.objects[name] = after
	}
	s.cache.mu.Unlock()
	if before != nil || after != nil {
		s.notify(before, after)
	}
}

func (s store[T]) notify(before, after *T) {
	if s.cache.config.OnChange != nil {
		s.cache.config.OnChange(before, after)
	}
}

func (s store[T]) decode(item any) (string, *T, error) {
	raw, ok := item.(*unstructured.Unstructured)
	if !ok {
		return "", nil, fmt.Errorf("unexpected %T in a watch", item)
	}
	raw.SetManagedFields(nil)
	object, err := Decode[T](raw)
	if err == nil && s.cache.config.Trim != nil {
		s.cache.config.Trim(object)
	}
	return raw.GetName(), object, err
}
