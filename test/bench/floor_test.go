//go:build bench

package bench

import (
	"context"
	"encoding/json"
	"fmt"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/sparetokens"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// bare is the floor: a client that makes only the writes that no syncer can do
// without, each in its cheapest form. It has no cache, checks nothing, rewrites
// no pod, runs no DNS and reports only a Deployment's last status.
type bare struct {
	*run
	up, down kube.Client
	slots    chan struct{}
	work     sync.WaitGroup
	// clusters holds the workspace of each source, and namespaces a function that makes each workspace's.
	clusters, namespaces sync.Map
	// sent holds what was last sent for each copy and status, so that no write is repeated.
	sent sync.Map
}

func (r *run) startFloor() (stop func()) {
	ctx, cancel := context.WithCancel(r.t.Context())
	b := &bare{run: r, down: r.connect(r.syncer.Pod.DownstreamKubeconfig), slots: make(chan struct{}, *floorWorkers)}
	b.up = r.connect(r.syncer.Pod.UpstreamKubeconfig)
	b.lendTokens(ctx)
	b.up = b.up.At(b.endpoint(ctx))
	for _, resource := range kinds {
		ref := kube.Ref{Cluster: kube.AllClusters, Resource: resource.WithVersion("v1")}
		b.work.Go(func() { b.follow(ctx, b.up, ref, kube.Selector{}, b.copyDown) })
	}
	for _, resource := range []schema.GroupResource{kube.Deployments, kube.Services} {
		selector := kube.Selector{Labels: workload.LabelTarget + "=" + r.ourTarget.Key()}
		b.work.Go(func() { b.follow(ctx, b.down, kube.Ref{Resource: resource.WithVersion("v1")}, selector, b.reportUp) })
	}
	stop = func() {
		cancel()
		b.work.Wait()
	}
	r.t.Cleanup(stop)
	return stop
}

// lendTokens spares the floor the fault of some kcp releases, which would make it several times slower than ours.
func (b *bare) lendTokens(ctx context.Context) {
	location := b.ourTarget.Identity.Cluster
	info, err := kube.Read[version.Info](ctx, b.up, "/clusters/"+location+"/version")
	if b.must(err); !sparetokens.Needed(info.GitVersion) {
		return
	}
	issue, err := sparetokens.IssuerFor(ctx, b.up, location)
	b.must(err)
	spares := &sparetokens.Transport{Next: b.up.Transport}
	spares.Enable(issue)
	b.up.Transport = spares
}

// endpoint returns the URL of the virtual workspace.
func (b *bare) endpoint(ctx context.Context) string {
	ref := kube.Ref{Cluster: b.ourTarget.Identity.Cluster, Resource: workload.SyncTargets, Name: b.ourTarget.Name}
	if !b.env.IsV011() {
		ref.Resource, ref.Name = schema.GroupVersionResource{Group: "apis.kcp.io", Version: "v1alpha1", Resource: "apiexportendpointslices"}, workload.ExportName
	}
	holder, err := kube.Get[struct {
		Status struct {
			VirtualWorkspaces, Endpoints []struct{ URL, SyncerURL string }
		}
	}](ctx, b.up, ref)
	b.must(err)
	endpoints := append(holder.Status.VirtualWorkspaces, holder.Status.Endpoints...)
	if len(endpoints) == 0 {
		b.t.Fatalf("%s lists no virtual workspace", ref.Name)
	}
	return endpoints[0].URL + endpoints[0].SyncerURL
}

// A handler returns the write that an object calls for, or nil.
type handler func(schema.GroupResource, *kube.Object) func(context.Context) error

func (b *bare) follow(ctx context.Context, client kube.Client, ref kube.Ref, selector kube.Selector, handle handler) {
	for {
		if err := b.listAndWatch(ctx, client, ref, selector, handle); !apierrors.IsResourceExpired(err) {
			b.check(ctx, err)
			return
		}
	}
}

func (b *bare) listAndWatch(ctx context.Context, client kube.Client, ref kube.Ref, selector kube.Selector, handle handler) error {
	page, err := kube.List(ctx, client, ref, selector, 0, "")
	if err != nil {
		return err
	}
	for _, object := range page.Items {
		b.send(ctx, object, handle(ref.Resource.GroupResource(), object))
	}
	for version := page.Metadata.ResourceVersion; ; {
		events, err := kube.Watch(ctx, client, ref, selector, version)
		if err != nil {
			return err
		}
		for kind, item, err := events.Decode(); err == nil; kind, item, err = events.Decode() {
			object, ok := item.(*kube.Object)
			if !ok {
				events.Close()
				return apierrors.FromObject(item)
			}
			if version = object.ResourceVersion; kind == watch.Added || kind == watch.Modified {
				b.send(ctx, object, handle(ref.Resource.GroupResource(), object))
			}
		}
		events.Close()
	}
}

func (b *bare) check(ctx context.Context, err error) {
	if err != nil && ctx.Err() == nil {
		b.t.Errorf("the floor: %v", err)
	}
}

// send lets a probe's write pass the backlog, and keeps those of one probe in order.
func (b *bare) send(ctx context.Context, object *kube.Object, write func(context.Context) error) {
	switch {
	case write == nil:
	case strings.HasPrefix(object.Name, probePrefix):
		b.check(ctx, write(ctx))
	default:
		b.work.Go(func() {
			b.slots <- struct{}{}
			defer func() { <-b.slots }()
			b.check(ctx, write(ctx))
		})
	}
}

func (b *bare) copyDown(resource schema.GroupResource, object *kube.Object) func(context.Context) error {
	if !strings.HasPrefix(object.Name, workPrefix) && !strings.HasPrefix(object.Name, probePrefix) {
		return nil
	}
	s, data := source{resource: resource, cluster: object.Cluster, name: object.Name}, object.Raw("data")
	switch before, seen := b.sent.Swap(milestone{s.name, copied}, string(data)); {
	case !seen:
		b.clusters.Store(s.name, s.cluster)
		return func(ctx context.Context) error { return b.createCopy(ctx, s, object) }
	case before != string(data):
		return func(ctx context.Context) error { return patch(ctx, b.down, b.copyRef(s), `{"data":%s}`, data) }
	}
	return nil
}

func (b *bare) createCopy(ctx context.Context, s source, object *kube.Object) error {
	if b.isHeld(s) {
		if err := patch(ctx, b.up, s.ref(), `{"metadata":{"finalizers":[%q]}}`, b.ourTarget.Finalizer()); err != nil {
			return err
		}
	}
	ref := b.copyRef(s)
	makeNamespace, _ := b.namespaces.LoadOrStore(s.cluster, sync.OnceValue(func() error {
		namespace := metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Namespace"}, ObjectMeta: metav1.ObjectMeta{Name: ref.Namespace}}
		_, err := kube.Create[struct{}](ctx, b.down, kube.Ref{Resource: kube.Namespaces.WithVersion("v1")}, namespace)
		if apierrors.IsAlreadyExists(err) {
			return nil // The syncer that placed the workspace made it.
		}
		return err
	}))
	if err := makeNamespace.(func() error)(); err != nil {
		return err
	}
	body := struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Data     json.RawMessage   `json:"data,omitempty"`
		Spec     json.RawMessage   `json:"spec,omitempty"`
	}{metav1.ObjectMeta{Name: s.name, Labels: map[string]string{workload.LabelTarget: b.ourTarget.Key()}}, object.Raw("data"), object.Raw("spec")}
	_, err := kube.Create[struct{}](ctx, b.down, ref, body)
	return err
}

func (b *bare) reportUp(resource schema.GroupResource, object *kube.Object) func(context.Context) error {
	status := object.Raw("status")
	cluster, known := b.clusters.Load(object.Name)
	if known && b.who == sameWrites && resource == kube.Services {
		return b.showAddress(source{resource: resource, cluster: cluster.(string), name: object.Name}.ref(), object)
	}
	if _, edited := numberAfter(status, editPrefix); !known || !edited && !isFinal(status) {
		return nil
	}
	if before, _ := b.sent.Swap(milestone{object.Name, reported}, string(status)); before == string(status) {
		return nil
	}
	ref := source{resource: resource, cluster: cluster.(string), name: object.Name}.ref()
	ref.Subresource = "status"
	return func(ctx context.Context) error { return patch(ctx, b.up, ref, `{"status":%s}`, status) }
}

// showAddress makes the two writes without which kubectl shows no address for a Service, and Helm waits for ever.
func (b *bare) showAddress(ref kube.Ref, copied *kube.Object) func(context.Context) error {
	if _, shown := b.sent.Swap(milestone{ref.Name, reported}, ""); shown {
		return nil
	}
	return func(ctx context.Context) error {
		if err := patch(ctx, b.up, ref, `{"spec":{"clusterIP":%q}}`, kube.Field[corev1.ServiceSpec](copied, "spec").ClusterIP); err != nil {
			return err
		}
		ref.Subresource = "status"
		return patch(ctx, b.up, ref, `{"status":{"observedGeneration":%s}}`, "2")
	}
}

func patch[T string | json.RawMessage](ctx context.Context, client kube.Client, ref kube.Ref, format string, value T) error {
	_, err := kube.Patch[struct{}](ctx, client, ref, json.RawMessage(fmt.Sprintf(format, value)))
	return err
}
