package tenants

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// PlacedNamespace is a tenant's namespace and where it runs. On kcp v0.11, one that is on two targets appears twice.
type PlacedNamespace struct {
	workload.Placement
	cluster, name string
}

func (n PlacedNamespace) String() string { return n.cluster + "|" + n.name }

// IsOn reports whether the namespace runs on that target now.
func (n PlacedNamespace) IsOn(target string) bool { return n.Target != nil && n.Target.Name == target }

// PlacedNamespaces returns at least the namespaces of these targets.
func PlacedNamespaces(ctx context.Context, w *kcp.Workspace, targets []*workload.SyncTarget) (placed []PlacedNamespace, err error) {
	if !w.Can.SyncerWorkspaces {
		targets = targets[:1] // One export shows them all.
	}
	for _, target := range targets {
		id := target.Identity()
		namespaces, err := visibleNamespaces(ctx, w, id)
		if err != nil {
			return nil, err
		}
		for _, namespace := range namespaces {
			decided := workload.Placement{Target: &workload.Grant{Name: id.Name}}
			if !w.Can.PlacesNamespaces {
				if namespace.DeletionTimestamp != nil || workload.IsSystemNamespace(namespace.Name) {
					continue // The placer leaves it alone, so its annotation says nothing.
				}
				decided, _ = workload.ParsePlacement(namespace.Annotations[id.PlacementAnnotation()])
			}
			placed = append(placed, PlacedNamespace{
				Placement: decided, cluster: namespace.Annotations[workload.AnnotationCluster], name: namespace.Name,
			})
		}
	}
	return placed, nil
}

// visibleNamespaces lists the tenants' namespaces that a target's syncer sees.
func visibleNamespaces(
	ctx context.Context, w *kcp.Workspace, id workload.Identity,
) (namespaces []*metav1.PartialObjectMetadata, err error) {
	shards, err := Endpoints(ctx, w, id)
	if err != nil {
		return nil, fmt.Errorf("finding the virtual workspaces: %w", err)
	}
	for _, address := range shards {
		all, err := w.At(address + "/clusters/*")
		if err != nil {
			return nil, err
		}
		found, err := remote.ClientFor[metav1.PartialObjectMetadata](all.API, kcp.NamespaceResource, "").List(ctx)
		if remote.IgnoreNotFound(err) != nil {
			return nil, fmt.Errorf("listing namespaces at %s: %w", address, err)
		}
		namespaces = append(namespaces, found...)
	}
	return namespaces, nil
}
