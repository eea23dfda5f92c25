package typed_test

import (
	"errors"
	"testing"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/dynamic"

	"github.com/syncer/syncer/pkg/typed"
	"github.com/syncer/syncer/test/fakeapi"
)

const configMaps = "/api/v1/namespaces/default/configmaps"

func newCache(server *fakeapi.Server, name string) *typed.Cache[corev1.ConfigMap] {
	resource := dynamic.NewForConfigOrDie(server.Config()).Resource(corev1.SchemeGroupVersion.WithResource("configmaps"))
	return typed.NewCache(typed.CacheConfig[corev1.ConfigMap]{Resource: resource.Namespace("default"), Name: name})
}

func TestCacheFollowsOneObjectByName(t *testing.T) {
	server := fakeapi.Start(t)
	server.Put(configMaps, "{apiVersion: v1, kind: ConfigMap, metadata: {name: other}}")
	cache := newCache(server, "wanted")
	fakeapi.Run(t, cache.Run)

	server.Put(configMaps, "{apiVersion: v1, kind: ConfigMap, metadata: {name: wanted}}")
	fakeapi.Eventually(t, "the object is cached", func() bool { return cache.Get("wanted") != nil })
	server.Delete(configMaps, "wanted")
	fakeapi.Eventually(t, "the cache is empty", func() bool { return len(cache.List()) == 0 })
}

func TestCacheSaysWhyItIsOutOfDateAndRecovers(t *testing.T) {
	server := fakeapi.Start(t)
	server.SetHook(func(fakeapi.Request) *apierrors.StatusError { return apierrors.NewServiceUnavailable("away") })
	cache := newCache(server, "")
	if !errors.Is(cache.Err(), typed.ErrNotListed) {
		t.Fatalf("before it runs, Err() = %v", cache.Err())
	}
	fakeapi.Run(t, cache.Run)
	fakeapi.Eventually(t, "the outage shows", func() bool { return apierrors.IsServiceUnavailable(cache.Err()) })
	server.SetHook(nil)
	fakeapi.Eventually(t, "the cache recovers", func() bool { return cache.Err() == nil })
}

func TestMalformedObjectHidesNoOther(t *testing.T) {
	server := fakeapi.Start(t)
	server.Put(configMaps, "{apiVersion: v1, kind: ConfigMap, metadata: {name: bad}, data: 5}")
	server.Put(configMaps, "{apiVersion: v1, kind: ConfigMap, metadata: {name: good}}")
	cache := newCache(server, "")
	fakeapi.Run(t, cache.Run)
	fakeapi.Eventually(t, "the good object is cached", func() bool { return cache.Get("good") != nil && cache.Err() == nil })
}

func TestBackoffNeverPassesThirtySeconds(t *testing.T) {
	backoff := typed.Backoff()
	for range 1000 {
		if delay := backoff.Step(); delay.Seconds() > 30 {
			t.Fatalf("waits %s", delay)
		}
	}
}
