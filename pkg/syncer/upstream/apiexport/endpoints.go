package apiexport

import (
	"context"
	"slices"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// endpoints returns the virtual workspaces that these objects list, any of which may be nil.
// A slice lists only the shards that have a binding. Until kcp v0.27 the export lists them all.
func endpoints(objects ...*kube.Object) (urls []string) {
	type endpoint struct {
		URL string `json:"url"`
	}
	for _, object := range objects {
		if object == nil {
			continue
		}
		status := kube.Field[struct {
			OfSlice  []endpoint `json:"endpoints"`
			OfExport []endpoint `json:"virtualWorkspaces"`
		}](object, "status")
		for _, e := range slices.Concat(status.OfSlice, status.OfExport) {
			if !slices.Contains(urls, e.URL) {
				urls = append(urls, e.URL)
			}
		}
	}
	return urls
}

// withLingering adds the shards that are no longer listed, but still show bindings: the slice may only
// have been made again, or be ahead of the shard's own watch. A new URL could be an old shard's, so with one none lingers.
func (u *Upstream) withLingering(listed []string) []string {
	shards := u.config.Sources.Shards()
	if !allFollowed(listed, shards) || len(listed) == len(shards) {
		return listed
	}
	for _, binding := range u.config.Sources.List(kube.APIBindings, "", "") {
		if url := binding.Shard.URL(); !slices.Contains(listed, url) && binding.Shard.Current(kube.APIBindings) {
			listed = append(listed, url)
		}
	}
	return listed
}

func allFollowed(urls []string, shards []*upstream.Shard) bool {
	return !slices.ContainsFunc(urls, func(url string) bool {
		return !slices.ContainsFunc(shards, func(shard *upstream.Shard) bool { return shard.URL() == url })
	})
}

// searchUnlisted is for a workspace whose shard we do not follow. kcp drops a shard with its last binding, so nobody is left to ask.
func (u *Upstream) searchUnlisted(ctx context.Context, cluster string) (lifecycle.Source, error) {
	shards := u.config.Sources.Shards()
	if !u.KindsKnown() || slices.ContainsFunc(shards, func(shard *upstream.Shard) bool { return !shard.Current(kube.APIBindings) }) {
		return lifecycle.Missing, nil
	}
	slice, err := kube.Get[kube.Object](ctx, u.config.Client,
		kube.Ref{Cluster: u.config.Identity.Cluster, Resource: endpointSlices.WithVersion("v1alpha1"), Name: workload.ExportName})
	switch {
	case retry.Gone(err, workload.ExportName):
		return lifecycle.Missing, nil
	case err != nil:
		return lifecycle.Missing, err
	case !allFollowed(endpoints(slice), shards):
		return lifecycle.Missing, upstream.ErrStale
	}
	for _, shard := range shards {
		if err := u.listed.requireUnbound(ctx, shard, cluster); err != nil {
			return lifecycle.Missing, err
		}
	}
	return lifecycle.Unlisted, nil
}
