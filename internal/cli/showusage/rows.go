package showusage

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/tenants"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/internal/workspacepath"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// row is one workspace on one target. Scripts depend on its JSON.
type row struct {
	Workspace      string `json:"workspace"`
	LogicalCluster string `json:"logicalCluster"`
	Target         string `json:"target"`
	Namespaces     int    `json:"namespaces"`
	// Requests has cpu, memory, pods and storage.
	Requests corev1.ResourceList `json:"requests"`
	Quota    *quotaUse           `json:"quota,omitempty"`
}

type quotaUse struct {
	quota.Report
	Fullest corev1.ResourceName `json:"fullest"`
	Share   float64             `json:"share"`
}

// preferCounted takes the cluster's own count where there is one. A bare Pod's spec lacks what a LimitRange has added there.
func (r *row) preferCounted(used corev1.ResourceList) {
	for name := range r.Requests {
		if amount, counted := used[corev1.DefaultResourceRequestsPrefix+name]; counted && amount.Cmp(r.Requests[name]) > 0 {
			r.Requests[name] = amount
		}
	}
}

// tally adds up what workspaces show.
type tally struct {
	rows map[[2]string]*row
	// byNamespace goes by the logical cluster and the namespace's name.
	byNamespace map[[2]string]*row
	// defaults holds the annotations of each workspace's namespace "default".
	defaults map[string]map[string]string
}

// count reads the namespaces, pods and claims of some workspaces, on the targets of one location.
func count(ctx context.Context, location string, workspaces ...*kcp.Workspace) ([]*row, error) {
	t := tally{rows: map[[2]string]*row{}, byNamespace: map[[2]string]*row{}, defaults: map[string]map[string]string{}}
	for _, w := range workspaces {
		for _, kind := range []struct {
			resource schema.GroupResource
			add      func(*unstructured.Unstructured)
		}{{kube.Namespaces, func(namespace *unstructured.Unstructured) { t.addNamespace(location, namespace) }}, {kube.Pods, t.addPod}, {kube.Claims, t.addClaim}} {
			// A location need not offer pods or claims.
			if err := w.Each(ctx, kind.resource.WithVersion("v1"), "", metav1.ListOptions{}, kind.add); remote.IgnoreNotFound(err) != nil {
				return nil, fmt.Errorf("listing %s: %w", kind.resource, err)
			}
		}
	}
	for _, r := range t.rows {
		if report := quota.ParseReport(t.defaults[r.LogicalCluster][workload.AnnotationUsagePrefix+r.Target]); len(report.Hard) > 0 {
			r.Quota = &quotaUse{Report: report}
			r.Quota.Fullest, r.Quota.Share = report.Fullest()
			r.preferCounted(report.Used)
		}
	}
	return slices.Collect(maps.Values(t.rows)), nil
}

func clusterOf(object *unstructured.Unstructured) string {
	return object.GetAnnotations()[workload.AnnotationCluster]
}

func (t tally) addNamespace(location string, namespace *unstructured.Unstructured) {
	cluster, annotations := clusterOf(namespace), namespace.GetAnnotations()
	if namespace.GetName() == metav1.NamespaceDefault {
		t.defaults[cluster] = annotations
	}
	placement, _ := workload.ParsePlacement(annotations[workload.AnnotationPlacementPrefix+location])
	if placement.Target == nil || len(validation.IsDNS1123Subdomain(placement.Target.Name)) > 0 {
		return
	}
	id := [2]string{cluster, placement.Target.Name}
	if t.rows[id] == nil {
		t.rows[id] = &row{LogicalCluster: cluster, Target: placement.Target.Name, Requests: corev1.ResourceList{
			corev1.ResourceCPU: {}, corev1.ResourceMemory: {}, corev1.ResourcePods: {}, corev1.ResourceStorage: {},
		}}
	}
	t.rows[id].Namespaces++
	t.byNamespace[[2]string{cluster, namespace.GetName()}] = t.rows[id]
}

func (t tally) add(object *unstructured.Unstructured, requests corev1.ResourceList) {
	if r := t.byNamespace[[2]string{clusterOf(object), object.GetNamespace()}]; r != nil {
		quota.Add(r.Requests, requests)
	}
}

// addPod leaves out one that has ended, and one that has no phase because the cluster has refused it.
func (t tally) addPod(object *unstructured.Unstructured) {
	if pod, err := remote.Decode[corev1.Pod](object, nil); err == nil && (pod.Status.Phase == corev1.PodPending || pod.Status.Phase == corev1.PodRunning) {
		t.add(object, quota.Granted(pod))
	}
}

func (t tally) addClaim(object *unstructured.Unstructured) {
	if claim, err := remote.Decode[corev1.PersistentVolumeClaim](object, nil); err == nil && claim.Status.Phase != "" {
		t.add(object, corev1.ResourceList{corev1.ResourceStorage: *claim.Spec.Resources.Requests.Storage()})
	}
}

func sorted(rows []*row) []*row {
	return slices.SortedFunc(slices.Values(rows), func(a, b *row) int {
		return cmp.Or(cmp.Compare(a.Workspace, b.Workspace), cmp.Compare(a.LogicalCluster, b.LogicalCluster), cmp.Compare(a.Target, b.Target))
	})
}

func readOwn(ctx context.Context, w *kcp.Workspace) ([]*row, error) {
	bindings, err := w.Bindings().List(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing APIBindings: %w", err)
	}
	i := slices.IndexFunc(bindings, func(b *kcp.APIBinding) bool { return b.Spec.Reference.Export.Name == workload.ExportName })
	if i < 0 {
		return nil, fmt.Errorf("%s has no sync target and binds no location; run this in a workspace that does either", w.Path)
	}
	rows, err := count(ctx, bindings[i].Status.ExportCluster, w)
	for _, r := range rows {
		r.Workspace = w.Path
	}
	return sorted(rows), err
}

func readLocation(ctx context.Context, w *kcp.Workspace) ([]*row, error) {
	export, err := w.Exports().Get(ctx, workload.ExportName)
	if err != nil {
		return nil, fmt.Errorf("reading APIExport %s: %w", workload.ExportName, err)
	}
	shards, err := tenants.Everywhere(ctx, w)
	if err != nil {
		return nil, err
	}
	rows, err := count(ctx, export.Annotations[workload.AnnotationCluster], shards...)
	if err != nil {
		return nil, err
	}
	bindings, err := tenants.Bindings(ctx, w)
	rows = slices.DeleteFunc(rows, func(r *row) bool { return bindings[r.LogicalCluster] == nil })
	var group errgroup.Group
	group.SetLimit(16)
	for _, r := range rows {
		group.Go(func() error {
			r.Workspace = pathOf(ctx, w, r.LogicalCluster, bindings[r.LogicalCluster])
			return nil
		})
	}
	_ = group.Wait()
	return sorted(rows), err
}

// pathOf takes the tenant's word only where kcp does not tell us.
func pathOf(ctx context.Context, w *kcp.Workspace, cluster string, binding *kube.Object) string {
	_, path, _ := tenants.Identify(ctx, w, cluster)
	return cmp.Or(path, workspacepath.Of(binding))
}
