package placement

import (
	"context"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

// ensureSystemNamespace gives a workspace the kube-system in which charts put Roles and Leases. It is never placed.
func (t *term) ensureSystemNamespace(ctx context.Context, key kube.Key) error {
	// A workspace that is being deleted loses its default namespace too.
	first, found := t.Sources.Get(kube.Key{Resource: kube.Namespaces, Cluster: key.Cluster, Name: metav1.NamespaceDefault})
	if _, exists := t.Sources.Get(key); exists || !found || first.DeletionTimestamp != nil || t.Binding(key.Cluster) == nil {
		return nil
	}
	_, err := first.Shard.Create(ctx, key, kube.Map{"apiVersion": "v1", "kind": "Namespace", "metadata": kube.Map{"name": key.Name}})
	if class := retry.Classify(err); class == retry.Conflict || class == retry.Rejected {
		return nil // It is there, or the tenant's own rules forbid it.
	}
	return err
}
