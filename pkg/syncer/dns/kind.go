package dns

import (
	"context"
	"fmt"
	"reflect"
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/collection"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

var (
	servicesResource        = corev1.SchemeGroupVersion.WithResource("services")
	configMapsResource      = corev1.SchemeGroupVersion.WithResource("configmaps")
	serviceAccountsResource = corev1.SchemeGroupVersion.WithResource("serviceaccounts")
	rolesResource           = rbacv1.SchemeGroupVersion.WithResource("roles")
	roleBindingsResource    = rbacv1.SchemeGroupVersion.WithResource("rolebindings")
	deploymentsResource     = appsv1.SchemeGroupVersion.WithResource("deployments")
	networkPoliciesResource = networkingv1.SchemeGroupVersion.WithResource("networkpolicies")
)

// part is one of the objects that make up a resolver.
type part interface {
	run(context.Context)
	// watchErr says why the cache cannot be trusted.
	watchErr() error
	exists(name string) bool
	ensure(context.Context, blueprint) error
	remove(ctx context.Context, name string) error
}

// object is a pointer to an API type.
type object[T any] interface {
	*T
	metav1.Object
}

// kindConfig says how the objects of one API type are made and kept.
type kindConfig[T any] struct {
	resource schema.GroupVersionResource
	build    func(blueprint) *T
	// repair is nil for a kind that is never updated.
	repair func(stored, wanted *T) *T
}

// kind is the part for one API type.
type kind[T any, P object[T]] struct {
	kindConfig[T]
	client collection.Of[T]
	cache  *collection.Cache
	// suffix follows the blueprint's name in the object's.
	suffix string
	// update writes what repair has returned.
	update func(context.Context, metav1.Object) (*T, error)
}

func newKind[T any, P object[T]](p *Provisioner, config kindConfig[T]) *kind[T, P] {
	k := &kind[T, P]{kindConfig: config}
	k.client = collection.Of[T]{Router: p.router, Ref: kube.Ref{Resource: k.resource, Namespace: p.config.Namespace}}
	k.update = k.client.Update
	k.cache = k.client.NewCache(collection.CacheConfig{
		Kind:          reflect.TypeFor[T]().Name(),
		Changed:       func(change watch.Change) { p.enqueue(strings.TrimSuffix(change.Latest().Name, portPolicySuffix)) },
		HealthChanged: func() { p.enqueue(everyResolver) },
	})
	return k
}

func (k *kind[T, P]) run(ctx context.Context) { k.cache.Run(ctx) }

func (k *kind[T, P]) watchErr() error { return k.wrap("watch", k.cache.Err()) }

func (k *kind[T, P]) get(name string) *kube.Object { return k.cache.Get(name + k.suffix) }

func (k *kind[T, P]) exists(name string) bool { return k.get(name) != nil }

// ensure takes a write that lost to a stale cache as done: the event that
// updates the cache brings the resolver back into the queue.
func (k *kind[T, P]) ensure(ctx context.Context, b blueprint) error {
	cached := k.get(b.name)
	if cached == nil {
		create := func() (*kube.Object, error) { return collection.Of[kube.Object](k.client).Create(ctx, P(k.build(b))) }
		if err := k.cache.Record(create); !apierrors.IsAlreadyExists(err) {
			return k.wrap("create", err)
		}
		return nil
	}
	if k.repair == nil {
		return nil
	}
	stored, err := kube.As[T](cached)
	if err != nil {
		return k.wrap("read", err)
	}
	if next := k.repair(stored, k.build(b)); next != nil {
		if _, err := k.update(ctx, P(next)); !overtaken(err) {
			return k.wrap("update", err)
		}
	}
	return nil
}

func (k *kind[T, P]) remove(ctx context.Context, name string) error {
	cached := k.get(name)
	if cached == nil || cached.DeletionTimestamp != nil {
		return nil
	}
	if err := k.client.Delete(ctx, cached); !overtaken(err) {
		return k.wrap("delete", err)
	}
	return nil
}

// overtaken reports whether a write failed because the object has changed or gone since it was cached.
func overtaken(err error) bool {
	return apierrors.IsConflict(err) || retry.Classify(err) == retry.NotFound
}

func (k *kind[T, P]) wrap(verb string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s %s for DNS: %w", verb, k.resource.Resource, err)
}
