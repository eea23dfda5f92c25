package placement

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/syncer/syncer/internal/capacity"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// nearly is how much of the most room counts as being as good. Reports lag, so among such targets the namespaces are counted.
const nearly = 0.8

// reportsRoom is false for a target that has not said, or that grows.
func (c *candidate) reportsRoom() bool { return len(c.Status.Capacity) > 0 && !c.elastic }

func (c *candidate) free(name corev1.ResourceName) int64 {
	return quota.Count(name, c.Status.Allocatable[name])
}

// fitting returns the targets that have room for the namespace. One that is full has none even for an empty namespace.
func (r request) fitting(open fleet) fleet {
	return open.where(func(c *candidate) bool { return !c.reportsRoom() || r.shortage(c) == "" })
}

func (r request) shortage(c *candidate) corev1.ResourceName {
	for _, name := range capacity.Measured {
		if _, has := c.Status.Capacity[name]; has && c.free(name) < max(quota.Count(name, r.needs()[name]), 1) {
			return name
		}
	}
	return ""
}

// roomiest goes by each target's scarcest resource, as a share of the most that any of them has free.
func (r request) roomiest(open fleet) *candidate {
	most, scores, best := map[corev1.ResourceName]int64{}, map[*candidate]float64{}, 0.0
	reporting := open.where((*candidate).reportsRoom)
	for _, c := range reporting {
		for _, name := range capacity.Measured {
			most[name] = max(most[name], c.free(name))
		}
	}
	for _, c := range reporting {
		scores[c] = 1
		for name, amount := range most {
			scores[c] = min(scores[c], float64(c.free(name)+1)/float64(amount+1))
		}
		best = max(best, scores[c])
	}
	roomy := open.where(func(c *candidate) bool { return !c.reportsRoom() || scores[c] >= nearly*best })
	return slices.MinFunc(roomy, func(a, b *candidate) int { return cmp.Compare(r.load[a.Name], r.load[b.Name]) })
}

// needs adds up what the pods of a namespace's workloads will request. A DaemonSet counts once, and a CronJob not at all.
func (t *term) needs(namespace upstream.Source) corev1.ResourceList {
	needs := corev1.ResourceList{}
	for _, source := range t.Sources.At(namespace.Key) {
		resource := source.Key.Resource
		if _, mirror := source.Mirror(); mirror || !translate.RunsPods(resource) || resource == kube.CronJobs || source.DeletionTimestamp != nil {
			continue
		}
		if translate.Finished(resource, source.Object) {
			continue
		}
		spec := kube.Field[struct {
			corev1.PodSpec
			Replicas    *int32                 `json:"replicas"`
			Parallelism *int32                 `json:"parallelism"`
			Template    corev1.PodTemplateSpec `json:"template"`
		}](source.Object, "spec")
		if resource != kube.Pods {
			spec.PodSpec = spec.Template.Spec
		}
		requests := quota.Requests(spec.PodSpec)
		for name, amount := range requests {
			amount.Mul(int64(max(ptr.Deref(cmp.Or(spec.Replicas, spec.Parallelism), 1), 0)))
			requests[name] = amount
		}
		quota.Add(needs, requests)
	}
	return needs
}
