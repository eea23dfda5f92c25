package watch

import (
	"context"
	"errors"
	"io"
	"sync"
	"sync/atomic"

	"github.com/go-logr/logr"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/internalversion"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/tools/cache"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
)

// No edit is seen until its kind's last page is in, which calls for large pages from kcp. The cluster is
// nearer and its objects are larger, and a page that arrives faster than we read it waits in memory.
const kcpPageSize, clusterPageSize = 500, 250

// reflection joins a client-go reflector to a feed for one list and the
// watches that follow. It ends the reflector at the first failure, instead of
// letting it resume: a server that was away may be back with other contents.
type reflection struct {
	feed    *Feed
	mapping resourcemapper.Mapping
	fail    context.CancelCauseFunc
	// opened is called for each watch that opens.
	opened func()
}

// reflect closes watching once the list is in the cache and the first watch is open.
func (f *Feed) reflect(ctx context.Context, mapping resourcemapper.Mapping, watching chan<- struct{}) error {
	silent := logr.Discard() // The feed reports failures itself, once.
	ctx, fail := context.WithCancelCause(klog.NewContext(ctx, silent))
	defer fail(nil)
	r := &reflection{feed: f, mapping: mapping, fail: fail, opened: sync.OnceFunc(func() {
		f.setErr(nil)
		close(watching)
	})}
	source := cache.ToListWatcherWithWatchListSemantics(&cache.ListWatch{ListWithContextFunc: r.list, WatchFuncWithContext: r.watch}, r)
	reflector := cache.NewReflectorWithOptions(source, nil, r, cache.ReflectorOptions{Name: mapping.Resource.Resource, Logger: &silent})
	if reflector.WatchListPageSize = kcpPageSize; f.config.Cluster == "" {
		reflector.WatchListPageSize = clusterPageSize
	}
	err := reflector.ListAndWatchWithContext(ctx)
	if cause := context.Cause(ctx); cause != nil {
		return cause
	}
	return err
}

// IsWatchListSemanticsUnSupported is true because kcp refuses sendInitialEvents.
func (r *reflection) IsWatchListSemanticsUnSupported() bool { return true }

func (r *reflection) ref() kube.Ref {
	return kube.Ref{Cluster: r.feed.config.Cluster, Resource: r.mapping.Resource, Namespace: r.feed.config.Namespace}
}

func (r *reflection) list(ctx context.Context, options metav1.ListOptions) (runtime.Object, error) {
	selector, empty, previous := r.feed.config.Selector, true, &kube.Object{}
	selector.Keep = func(object *kube.Object) bool {
		if empty = false; !r.admit(object) {
			return false
		}
		object.ShareMetadata(previous) // A list has each namespace's objects together.
		previous = object
		return true
	}
	page, err := kube.List(ctx, r.feed.config.Client, r.ref(), selector, options.Limit, options.Continue)
	if err == nil && empty && page.Metadata.Continue == "" && options.Continue == "" {
		// No watch would ever correct a false "nothing", and asking twice for it is cheap.
		page, err = kube.List(ctx, r.feed.config.Client, r.ref(), selector, options.Limit, "")
	}
	if err != nil {
		r.fail(err)
		return nil, err
	}
	list := &internalversion.List{ListMeta: page.Metadata}
	for _, object := range page.Items {
		list.Items = append(list.Items, object)
	}
	return list, nil
}

// admit fills in the type, which the items of a built-in kind's list lack.
func (r *reflection) admit(object *kube.Object) bool {
	object.APIVersion, object.Kind = r.mapping.Resource.GroupVersion().String(), r.mapping.Kind
	return r.feed.keep(object)
}

func (r *reflection) watch(ctx context.Context, options metav1.ListOptions) (watch.Interface, error) {
	events, err := kube.Watch(ctx, r.feed.config.Client, r.ref(), r.feed.config.Selector, options.ResourceVersion)
	if err != nil {
		r.fail(err)
		return nil, err
	}
	r.opened()
	reporter := apierrors.NewClientErrorReporter(500, "GET", "ClientWatchDecoding")
	return watch.NewStreamWatcherWithLogger(logr.Discard(), &decoder{Events: events, fail: r.fail}, reporter), nil
}

// decoder turns every end of a watch, other than the server's orderly one, into a new list.
type decoder struct {
	*kube.Events
	fail   context.CancelCauseFunc
	closed atomic.Bool
}

func (d *decoder) Decode() (watch.EventType, runtime.Object, error) {
	eventType, object, err := d.Events.Decode()
	switch {
	case err == nil && eventType == watch.Error:
		d.fail(apierrors.FromObject(object))
	case err != nil && !errors.Is(err, io.EOF) && !d.closed.Load():
		d.fail(apierrors.NewResourceExpired("the watch broke: " + err.Error()))
	default:
		return eventType, object, err
	}
	return "", nil, io.EOF
}

func (d *decoder) Close() {
	d.closed.Store(true)
	d.Events.Close()
}

func (r *reflection) Add(item any) error { return r.Update(item) }

func (r *reflection) Update(item any) error {
	if object := item.(*kube.Object); r.admit(object) {
		r.feed.notify(r.feed.store.put(object, nil))
	} else {
		r.feed.notify(r.feed.store.remove(object))
	}
	return nil
}

func (r *reflection) Delete(item any) error {
	object := item.(*kube.Object)
	r.admit(object)
	r.feed.notify(r.feed.store.remove(object))
	return nil
}

func (r *reflection) Replace(items []any, _ string) error {
	objects := make([]*kube.Object, len(items))
	for i, item := range items {
		objects[i] = item.(*kube.Object)
	}
	f := r.feed
	changes := f.store.replace(objects)
	f.mu.Lock()
	f.mapping, f.synced = r.mapping, true
	f.mu.Unlock()
	for _, change := range changes {
		f.config.Changed(change)
	}
	if f.config.Listed != nil {
		f.config.Listed()
	}
	return nil
}

func (r *reflection) Resync() error { return nil }
