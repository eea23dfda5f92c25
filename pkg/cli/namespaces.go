package cli

import (
	"context"
	"fmt"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// placedNamespace is a tenant's namespace and where it runs. On kcp v0.11, one that is on two targets appears twice.
type placedNamespace struct {
	workload.Placement
	cluster, name string
}

func (n placedNamespace) String() string { return n.cluster + "|" + n.name }

func (n placedNamespace) isOn(target string) bool { return n.Target != nil && n.Target.Name == target }

// placedNamespaces returns at least the namespaces of these targets.
func (w *workspace) placedNamespaces(ctx context.Context, targets []*workload.SyncTarget) (placed []placedNamespace, err error) {
	if !w.legacy {
		targets = targets[:1] // One export shows them all.
	}
	for _, target := range targets {
		id := target.Identity()
		namespaces, err := w.visibleNamespaces(ctx, id)
		if err != nil {
			return nil, err
		}
		for _, namespace := range namespaces {
			placement := workload.Placement{Target: &workload.Grant{Name: id.Name}}
			if !w.legacy {
				placement, _ = workload.ParsePlacement(namespace.Annotations[id.PlacementAnnotation()])
			}
			placed = append(placed, placedNamespace{Placement: placement, cluster: namespace.Annotations[workload.AnnotationCluster], name: namespace.Name})
		}
	}
	return placed, nil
}

// visibleNamespaces lists the tenants' namespaces that a target's syncer sees.
func (w *workspace) visibleNamespaces(ctx context.Context, id workload.Identity) (namespaces []*metav1.PartialObjectMetadata, err error) {
	endpoints, err := w.endpoints(ctx, id)
	if err != nil {
		return nil, fmt.Errorf("finding the virtual workspaces: %w", err)
	}
	for _, endpoint := range endpoints {
		all, err := w.at(endpoint + "/clusters/*")
		if err != nil {
			return nil, err
		}
		found, err := clientFor[metav1.PartialObjectMetadata](all, namespaceResource, "").list(ctx)
		if ignoreNotFound(err) != nil {
			return nil, fmt.Errorf("listing namespaces at %s: %w", endpoint, err)
		}
		namespaces = append(namespaces, found...)
	}
	return namespaces, nil
}
