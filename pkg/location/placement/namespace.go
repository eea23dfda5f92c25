package placement

import (
	"slices"
	"strings"
	"sync"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// contents leaves out mirrors, and the kinds that every cluster has.
func (t *term) contents(namespace upstream.Source) contents {
	c := contents{whole: t.Sources.Current(namespace.Shard)}
	for _, source := range t.Sources.At(namespace.Key) {
		kind := source.Key.Resource
		if _, mirror := source.Mirror(); mirror || !t.Upstream.Finalizes(kind) || source.DeletionTimestamp != nil {
			continue
		}
		if !slices.Contains(c.kinds, kind) {
			c.kinds = append(c.kinds, kind)
		}
		c.stateful = c.stateful || kind == kube.Claims || kind == kube.StatefulSets
		for _, key := range source.Holders() {
			if !slices.Contains(c.holders, key) {
				c.holders = append(c.holders, key)
			}
		}
	}
	slices.SortFunc(c.kinds, func(a, b schema.GroupResource) int { return strings.Compare(a.String(), b.String()) })
	return c
}

// request gathers what the tenant has said of a namespace.
func (t *term) request(namespace upstream.Source, binding *kube.Object, targets fleet) request {
	r := request{
		cluster: namespace.Key.Cluster, uid: namespace.UID, current: t.stored(namespace), targets: targets,
		selector: binding.Annotations[workload.AnnotationSelector], excluded: namespace.Flag(workload.AnnotationExclude),
		movable: namespace.Flag(workload.AnnotationMovable), volumes: namespace.Flag(workload.AnnotationVolumes),
		inherited: namespace.CreationTimestamp.Before(&t.began) && binding.CreationTimestamp.Before(&t.began),
		contents:  sync.OnceValue(func() contents { return t.contents(namespace) }),
		needs:     sync.OnceValue(func() corev1.ResourceList { return t.needs(namespace) }),
		together:  staysTogether(namespace.Object, binding),
		family:    func(target string) family { return t.family(namespace.Key.Cluster, target, binding) },
	}
	if own, overridden := namespace.Annotations[workload.AnnotationSelector]; overridden {
		r.selector, r.bindingSelector = own, r.selector
	}
	for label := range namespace.Labels {
		if key, state := strings.CutPrefix(label, workload.LabelStatePrefix); state {
			r.labelled = append(r.labelled, key)
		}
	}
	return r
}

// patch stores a placement, or is nil if it is stored. The state labels only
// show it, as on kcp v0.11; no syncer believes them.
func (t *term) patch(namespace upstream.Source, placement workload.Placement, targets fleet) kube.Map {
	labels := kube.Map{}
	for label := range namespace.Labels {
		// Labels of targets that we do not know may be another location's.
		if key, state := strings.CutPrefix(label, workload.LabelStatePrefix); state && targets.withKey(key) != nil {
			labels[label] = nil
		}
	}
	if before := t.stored(namespace).Target; before != nil && namespace.Labels[t.label(before)] != "" {
		labels[t.label(before)] = nil
	}
	for _, grant := range []*workload.Grant{placement.Target, placement.Next} {
		if grant == nil {
			continue
		}
		if label := t.label(grant); namespace.Labels[label] == workload.StateSync {
			delete(labels, label)
		} else {
			labels[label] = workload.StateSync
		}
	}
	if len(labels) == 0 && namespace.Annotations[t.annotation] == placement.String() {
		return nil
	}
	return kube.Map{"metadata": kube.Map{
		"resourceVersion": namespace.ResourceVersion, "labels": labels, "annotations": kube.Map{t.annotation: placement.String()},
	}}
}

func (t *term) label(grant *workload.Grant) string {
	return workload.LabelStatePrefix + t.keyOf(grant)
}

func (t *term) keyOf(grant *workload.Grant) string {
	return workload.Identity{Cluster: t.Location, Name: grant.Name}.Key()
}
