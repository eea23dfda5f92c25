package dns

import (
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/apiproxy"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

// follow calls use with each version of one object. What it last said stands while the object is missing or out of reach.
func (o *options) follow(
	ctx context.Context, client kube.Client, resource schema.GroupResource, name string, use func(*kube.Object) error,
) {
	report := o.reporter(ctx, resource, name)
	watch.NewFeed(watch.Config{
		Client: client, Namespace: o.namespace, Selector: kube.Selector{Fields: "metadata.name=" + name},
		Resolve: watch.Fixed(resourcemapper.Mapping{Resource: resource.WithVersion("v1")}), Health: report,
		Changed: func(change watch.Change) {
			if change.New != nil {
				report(use(change.New))
			}
		},
	}).Run(ctx)
}

// reporter returns a function that logs the first of each run of failures.
func (o *options) reporter(ctx context.Context, resource schema.GroupResource, name string) func(error) {
	var failing atomic.Bool
	return func(err error) {
		if was := failing.Swap(err != nil); err != nil && !was {
			klog.FromContext(ctx).Error(err, "Cannot follow the resolver's settings", resource.Resource, klog.KRef(o.namespace, name))
		}
	}
}

func (o *options) followCertificate(ctx context.Context, client kube.Client, certificate *apiproxy.Certificate) {
	o.follow(ctx, client, kube.Secrets, apiproxy.SecretName, func(secret *kube.Object) error {
		return certificate.Set(kube.Field[map[string][]byte](secret, "data"))
	})
}

// configure takes a new version of a workspace's ConfigMap. proxy is nil if it does not run.
func (o *options) configure(configMap *kube.Object, r *resolver, proxy *apiproxy.Server) (err error) {
	current := newNames(o.clusterDomain, kube.Field[map[string]string](configMap, "data"))
	current.loaded = true
	defer r.names.Store(current)
	text, offered := configMap.Annotations[annotationAPI]
	if !offered || proxy == nil {
		return nil
	}
	var to apiproxy.Destination
	if err = json.Unmarshal([]byte(text), &to); err == nil {
		err = proxy.SetDestination(to)
	}
	if err != nil {
		return fmt.Errorf("annotation %s: %w", annotationAPI, err)
	}
	current.api, _ = netip.ParseAddr(rememberedAddress(configMap.Annotations))
	return nil
}
