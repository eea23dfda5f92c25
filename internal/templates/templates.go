// Package templates reads the pod templates of a tenant's namespace, for the objects that refer to their ports by name.
package templates

import (
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Reader without Sources finds none.
type Reader struct{ Sources *upstream.Sources }

// Of returns those of the sources in a namespace and, if asked, those of its mirrors.
func (r Reader) Of(namespace kube.Key, mirrors bool) (all []translate.Template) {
	if r.Sources == nil {
		return nil
	}
	for _, resource := range r.Sources.CopiedResources() {
		if !translate.RunsPods(resource) {
			continue
		}
		for _, source := range r.Sources.List(resource, namespace.Cluster, namespace.Name) {
			if _, mirror := source.Mirror(); mirrors || !mirror {
				all = append(all, translate.TemplateOf(resource, source.Object))
			}
		}
	}
	return all
}

// Loading reports whether Of may yet find more for a namespace, because a kind has not been listed.
func (r Reader) Loading(namespace kube.Key) bool {
	if r.Sources == nil {
		return false
	}
	settled := r.Sources.Settled()
	source, found := r.Sources.Get(namespace)
	if !found {
		return !settled
	}
	return slices.ContainsFunc(r.Sources.CopiedResources(), func(resource schema.GroupResource) bool {
		return translate.RunsPods(resource) && source.Shard.Loading(resource)
	})
}

// Ports returns those of every container in a namespace.
func (r Reader) Ports(namespace kube.Key) (ports []corev1.ContainerPort) {
	for _, template := range r.Of(namespace, true) {
		ports = append(ports, template.Ports()...)
	}
	return ports
}
