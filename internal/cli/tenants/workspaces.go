package tenants

import (
	"cmp"
	"context"
	"fmt"
	"net/url"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/workspacepath"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Everywhere returns a client for all tenants of each shard, on current kcp.
func Everywhere(ctx context.Context, w *kcp.Workspace) (shards []*kcp.Workspace, err error) {
	addresses, err := Endpoints(ctx, w, workload.Identity{})
	if err != nil {
		return nil, fmt.Errorf("finding the virtual workspaces: %w", err)
	}
	for _, address := range addresses {
		all, err := w.At(address + "/clusters/*")
		if err != nil {
			return nil, err
		}
		shards = append(shards, all)
	}
	return shards, nil
}

// Bindings returns the metadata of a location's APIBindings, by logical cluster.
func Bindings(ctx context.Context, w *kcp.Workspace) (map[string]*kube.Object, error) {
	shards, err := Everywhere(ctx, w)
	bindings := map[string]*kube.Object{}
	for _, shard := range shards {
		found, listErr := remote.ClientFor[metav1.PartialObjectMetadata](shard.API, w.APIs("apibindings"), "").List(ctx)
		err = cmp.Or(err, remote.IgnoreNotFound(listErr))
		for _, binding := range found {
			bindings[binding.Annotations[workload.AnnotationCluster]] = &kube.Object{ObjectMeta: binding.ObjectMeta}
		}
	}
	return bindings, err
}

// Identify asks kcp for the logical cluster and the path of a workspace, given either. It needs a right in that workspace.
func Identify(ctx context.Context, w *kcp.Workspace, workspace string) (cluster, path string, err error) {
	there, err := w.At(w.Server + "/clusters/" + url.PathEscape(workspace))
	if err != nil {
		return "", "", err
	}
	found, err := remote.ClientFor[metav1.PartialObjectMetadata](there.API, kcp.LogicalClusterResource, "").Get(ctx, "cluster")
	if err != nil {
		return "", "", err
	}
	return found.Annotations[workload.AnnotationCluster], found.Annotations[workspacepath.Annotation], nil
}
