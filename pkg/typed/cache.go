package typed

import (
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/dynamic"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"
)

// ErrNotListed is a cache's error until its first list has been answered.
var ErrNotListed = errors.New("not listed yet")

// Backoff returns the delays for retrying a request. With jitter, none passes 30 s.
func Backoff() wait.Backoff {
	return wait.Backoff{Duration: 500 * time.Millisecond, Factor: 2, Jitter: 0.25, Steps: 16, Cap: 24 * time.Second}
}

// CacheConfig describes a Cache.
type CacheConfig[T any] struct {
	// Resource is cluster-scoped, or limited to one namespace.
	Resource dynamic.ResourceInterface
	// Name, if set, limits the cache to one object, as RBAC by name requires.
	Name string
	// Trim, if set, drops from an object what its readers never use.
	Trim func(*T)
	// OnChange, if set, is told of each change; before or after is nil for an
	// object that came or went. It must not block.
	OnChange func(before, after *T)
	// OnHealth, if set, is called when Err may have changed. It must not block.
	OnHealth func()
}

// Cache follows one resource. It logs nothing: its owner reports Err.
// Callers must not change the objects that it returns.
type Cache[T any] struct {
	config CacheConfig[T]

	mu      sync.RWMutex
	objects map[string]*T
	err     error
}

// NewCache returns a cache that is empty until it runs.
func NewCache[T any](config CacheConfig[T]) *Cache[T] {
	return &Cache[T]{config: config, objects: map[string]*T{}, err: ErrNotListed}
}

// Get returns the object of that name, or nil.
func (c *Cache[T]) Get(name string) *T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.objects[name]
}

// List returns every object, ordered by name.
func (c *Cache[T]) List() []*T {
	c.mu.RLock()
	defer c.mu.RUnlock()
	objects := make([]*T, 0, len(c.objects))
	for _, name := range slices.Sorted(maps.Keys(c.objects)) {
		objects = append(objects, c.objects[name])
	}
	return objects
}

// Err says why the cache may be out of date. It is nil while the cache follows the server.
func (c *Cache[T]) Err() error {
	c.mu.RLock()
	defer c.mu.RUnlock()
	return c.err
}

// Run lists and watches until ctx ends. It may be called again afterwards.
func (c *Cache[T]) Run(ctx context.Context) {
	defer c.setErr(ErrNotListed)
	silent := klog.Logger{}
	ctx = klog.NewContext(ctx, silent)
	reflector := cache.NewReflectorWithOptions(listerWatcher{c.listWatch()}, &unstructured.Unstructured{}, store[T]{c},
		cache.ReflectorOptions{Logger: &silent, Backoff: new(Backoff())})
	for backoff := Backoff(); ; {
		started := time.Now()
		if err := reflector.ListAndWatchWithContext(ctx); err != nil && ctx.Err() == nil {
			c.setErr(err)
		}
		if time.Since(started) > time.Minute {
			backoff = Backoff()
		}
		select {
		case <-ctx.Done():
			return
		case <-time.After(backoff.Step()):
		}
	}
}

func (c *Cache[T]) listWatch() *cache.ListWatch {
	selected := func(options metav1.ListOptions) metav1.ListOptions {
		if c.config.Name != "" {
			options.FieldSelector = "metadata.name=" + c.config.Name
		}
		return options
	}
	return &cache.ListWatch{
		ListWithContextFunc: func(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
			ctx, cancel := context.WithTimeout(ctx, 2*requestTimeout)
			defer cancel()
			return c.config.Resource.List(ctx, selected(options))
		},
		WatchFuncWithContext: func(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
			watcher, err := c.config.Resource.Watch(ctx, selected(options))
			if ctx.Err() == nil {
				c.setErr(err)
			}
			return watcher, err
		},
	}
}

func (c *Cache[T]) setErr(err error) {
	c.mu.Lock()
	changed := err != nil || c.err != nil
	c.err = err
	c.mu.Unlock()
	if changed && c.config.OnHealth != nil {
		c.config.OnHealth()
	}
}

// listerWatcher turns streaming lists off: kcp refuses sendInitialEvents.
type listerWatcher struct{ *cache.ListWatch }

func (listerWatcher) IsWatchListSemanticsUnSupported() bool { return true }
