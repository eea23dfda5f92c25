package webhooks

import (
	"cmp"
	"context"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/internal/route"
	"github.com/syncer/syncer/internal/twins"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

type write func(context.Context) error

// plan returns the writes that a workspace needs now. An original is silenced only in a later turn, once its twin is there.
func (c *Controller) plan(name string) (writes []write) {
	gateway, admission, offered := c.gateway()
	w, consents := twins.Workspace{Name: name, Gateway: gateway, Exported: c.exported()}, c.consents(name)
	// One that is past the workspace's quota cannot be read, and its webhooks must fail and not be skipped.
	if c.oversize(name) && offered && !c.Upstream.Detach().Begun() {
		return nil
	}
	var originals, existing []upstream.Source
	for _, source := range c.configurations(name) {
		if read := twins.Read(source.Object); read.IsTwin() {
			existing = append(existing, source)
		} else if originals = append(originals, source); offered && consents && source.DeletionTimestamp == nil {
			w.Originals = append(w.Originals, read)
		}
	}
	plan := w.Plan()
	for i := range plan.InLocation {
		plan.InLocation[i].OwnerReferences = []metav1.OwnerReference{{APIVersion: admission.APIVersion, Kind: admission.Kind, Name: admission.Name, UID: admission.UID}}
	}
	for _, resource := range sorts {
		writes = append(writes, c.location[resource].plan(name, plan.InLocation)...)
	}
	writes = append(writes, c.planPodWebhook(w, plan)...)
	if !consents {
		return writes
	}
	crds := slices.DeleteFunc(c.Sources.List(kube.CRDs, name, ""), func(crd upstream.Source) bool { return !offered || !twins.Converts(crd.Object) })
	if len(crds) > 0 {
		plan.Own = append(plan.Own, w.CRDWebhook())
	}
	writes = append(writes, c.planOwn(name, existing, plan.Own)...)
	return slices.Concat(writes, planSilence(originals, existing, plan), planCRDs(w, crds))
}

func (c *Controller) exported() []schema.GroupResource {
	exported := slices.DeleteFunc(c.Sources.CopiedResources(), func(resource schema.GroupResource) bool { return !c.Upstream.Finalizes(resource) })
	slices.SortFunc(exported, func(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) })
	return exported
}

func (c *Controller) planPodWebhook(w twins.Workspace, plan twins.Plan) []write {
	cluster := twins.Cluster{Target: c.Target}
	for _, namespace := range c.Sources.List(kube.Namespaces, w.Name, "") {
		cluster.Namespaces = append(cluster.Namespaces, netpolicy.Namespace{Real: c.Cluster.Namespace(w.Name, namespace.Name), Labels: namespace.Labels})
	}
	wanted, needed := w.PodWebhook(plan, cluster)
	// Pods must not need us after a detach, or once this target's admission is turned off.
	if !needed || c.Upstream.Detach().Begun() || !slices.Contains(w.Gateway.Passes, route.PassOf(c.Target)) {
		return c.cluster.plan(w.Name, nil)
	}
	if len(c.cluster.plan(w.Name, []twins.Configuration{wanted})) == 0 {
		return nil
	}
	return []write{func(ctx context.Context) error {
		owner, err := kube.Get[corev1.Namespace](ctx, c.Client, kube.Ref{Resource: kube.Namespaces.WithVersion("v1"), Name: c.Namespace})
		if err != nil {
			return err
		}
		wanted.OwnerReferences = []metav1.OwnerReference{{APIVersion: "v1", Kind: "Namespace", Name: owner.Name, UID: owner.UID}}
		for _, write := range c.cluster.plan(w.Name, []twins.Configuration{wanted}) {
			err = cmp.Or(err, write(ctx))
		}
		return err
	}}
}

// planOwn keeps the twins in the tenant's workspace.
func (c *Controller) planOwn(workspace string, existing []upstream.Source, wanted []twins.Configuration) (writes []write) {
	left := slices.Clone(existing)
	for _, twin := range wanted {
		key := kube.Key{Resource: twin.Resource(), Cluster: workspace, Name: twin.Name}
		i := slices.IndexFunc(left, func(source upstream.Source) bool { return source.Key == key })
		if i < 0 {
			writes = append(writes, func(ctx context.Context) error { return c.create(ctx, key, twin) })
			continue
		}
		source := left[i]
		if left = slices.Delete(left, i, i+1); outdated(source.Object, twin) {
			writes = append(writes, patching(source, update(twin)))
		}
	}
	for _, source := range left {
		writes = append(writes, source.Delete)
	}
	return writes
}

func (c *Controller) create(ctx context.Context, key kube.Key, twin twins.Configuration) error {
	bindings := c.Sources.List(kube.APIBindings, key.Cluster, "")
	if len(bindings) == 0 {
		return upstream.ErrStale
	}
	_, err := bindings[0].Shard.Create(ctx, key, kube.Map{"apiVersion": twin.APIVersion, "kind": twin.Kind, "metadata": twin.ObjectMeta, "webhooks": twin.Webhooks})
	return err
}

func planSilence(originals, existing []upstream.Source, plan twins.Plan) (writes []write) {
	for _, original := range originals {
		ownedBy := func(meta metav1.ObjectMeta) bool {
			return len(meta.OwnerReferences) > 0 && meta.OwnerReferences[0].UID == original.UID
		}
		relayed := slices.ContainsFunc(plan.Own, func(twin twins.Configuration) bool { return ownedBy(twin.ObjectMeta) })
		if relayed && !slices.ContainsFunc(existing, func(twin upstream.Source) bool { return ownedBy(twin.ObjectMeta) }) {
			continue
		}
		if patch := twins.Silence(original.Object, relayed, plan.Warnings[original.UID]); patch != nil {
			writes = append(writes, patching(original, patch))
		}
	}
	return writes
}

// planCRDs has our webhook do the change. So we own no field that the tenant's next apply would conflict with.
func planCRDs(w twins.Workspace, crds []upstream.Source) (writes []write) {
	for _, crd := range crds {
		if len(w.PointAtGateway(crd.Object, crd.Object)) > 0 {
			writes = append(writes, patching(crd, twins.Nudge))
		}
	}
	return writes
}

func patching(source upstream.Source, patch kube.Map) write {
	return func(ctx context.Context) error {
		_, err := source.Patch(ctx, patch)
		return err
	}
}

func outdated(existing *kube.Object, wanted twins.Configuration) bool {
	return existing.Annotations[twins.AnnotationDigest] != wanted.Annotations[twins.AnnotationDigest] ||
		len(wanted.OwnerReferences) > 0 && !slices.Equal(existing.OwnerReferences, wanted.OwnerReferences)
}

func update(wanted twins.Configuration) kube.Map {
	return kube.Map{"metadata": kube.Map{"annotations": wanted.Annotations, "ownerReferences": wanted.OwnerReferences}, "webhooks": wanted.Webhooks}
}
