package apiexport

import (
	"context"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/upstream"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

var (
	exports        = schema.GroupResource{Group: "apis.kcp.io", Resource: "apiexports"}
	endpointSlices = schema.GroupResource{Group: "apis.kcp.io", Resource: "apiexportendpointslices"}
)

// Run follows the export's schemas and endpoints.
func (u *Upstream) Run(ctx context.Context) {
	issues := u.config.Board.Group("export")
	defer issues.Drop()
	sources := u.config.Sources
	defer sources.Follow(ctx, nil, nil)
	var wg sync.WaitGroup
	defer wg.Wait()
	for _, run := range u.workers {
		wg.Go(func() { run(ctx) })
	}
	mapper := resourcemapper.New(resourcemapper.Upstream, u.config.Client)
	// Our role names these two objects.
	byName := kube.Selector{Fields: "metadata.name=" + workload.ExportName}
	exportFeed, stopExport := u.watchLocation(ctx, mapper, exports, byName)
	defer stopExport()
	sliceFeed, stopSlice := u.watchLocation(ctx, mapper, endpointSlices, byName)
	defer stopSlice()
	targetFeed, stopTargets := u.watchLocation(ctx, mapper, workload.SyncTargets.GroupResource(), kube.Selector{})
	defer stopTargets()

	issues.Replace(map[string]health.Issue{
		"state": {Condition: workload.ConditionSyncing, Pending: true, Unready: true, Message: "reading the APIExport"},
	})
	detach := u.Detach()
	for {
		select {
		case <-ctx.Done():
			return
		case <-u.changed:
		}
		if now := u.Detach(); now != detach {
			detach = now
			sources.Touch(append(sources.List(kube.Namespaces, "", ""), sources.All("", "")...))
		}
		// Without all three, a shard or a seal would look as if it did not exist.
		if exportFeed.Synced() && sliceFeed.Synced() && targetFeed.Synced() {
			cluster := u.config.Identity.Cluster
			u.targetsChanged(targetFeed.List("", ""))
			issues.Replace(u.follow(ctx, exportFeed.Get(cluster, "", workload.ExportName), sliceFeed.Get(cluster, "", workload.ExportName)))
		}
	}
}

func (u *Upstream) follow(ctx context.Context, export, slice *kube.Object) map[string]health.Issue {
	issues := map[string]health.Issue{}
	if export == nil {
		u.config.Sources.Follow(ctx, nil, nil)
		issues["state"] = health.Issue{
			Condition: workload.ConditionSyncing, Reason: "ExportMissing", Unready: true,
			Message: "APIExport " + workload.ExportName + " does not exist, so nothing syncs and nothing is deleted. " +
				"Run `kubectl kcp workload sync " + u.config.Identity.Name + "` again to bring it back with its objects",
		}
		return issues
	}
	// Newer kcp lists no endpoint until somebody binds, so having none is no fault.
	u.config.Sources.Follow(ctx, u.withLingering(endpoints(slice, export)), u.apis(export))
	u.claimIssues(issues)
	return issues
}

// watchLocation follows objects of the location workspace.
func (u *Upstream) watchLocation(
	ctx context.Context, mapper *resourcemapper.Mapper, resource schema.GroupResource, selector kube.Selector,
) (*watch.Feed, func()) {
	cluster := u.config.Identity.Cluster
	reporter := watch.Reporter{Board: u.config.Board, What: resource.String(), Server: u.config.Client.URL}
	reporter.Starting()
	feed := watch.NewFeed(watch.Config{
		Client: u.config.Client, Cluster: cluster, Selector: selector,
		Resolve: func(ctx context.Context, retrying bool) (resourcemapper.Mapping, error) {
			if retrying {
				mapper.Invalidate(cluster, resource.Group)
			}
			return mapper.Resolve(ctx, cluster, resource)
		},
		Changed: func(change watch.Change) {
			// Of a target only the UID matters, and not each heartbeat.
			if resource != workload.SyncTargets.GroupResource() || change.Old == nil || change.New == nil || change.Old.UID != change.New.UID {
				u.wake()
			}
		},
		Listed: u.wake, Health: reporter.Report,
	})
	stop := feed.Start(ctx)
	return feed, func() {
		stop()
		reporter.Stopped()
	}
}

func (u *Upstream) apis(export *kube.Object) []upstream.API {
	apis := []upstream.API{
		{Resource: kube.APIBindings, Version: "v1alpha2"}, // The older version does not show a claim's selector or verbs.
		{Resource: kube.Namespaces},
		{Resource: kube.ServiceAccounts, Copied: u.config.CopyAccounts},
		{Resource: kube.ConfigMaps, Copied: true},
		{Resource: kube.Secrets, Copied: true},
	}
	claims := consent.Of(export)
	if u.config.CopyQuotas && claims.Index(kube.Quotas.String()) >= 0 {
		apis = append(apis, upstream.API{Resource: kube.Quotas, Copied: true})
	}
	for _, resource := range consent.Webhooks {
		if u.config.ReadWebhooks && claims.Index(resource.String()) >= 0 {
			apis = append(apis, upstream.API{Resource: resource, Version: "v1"})
		}
	}
	spec := kube.Field[struct {
		V1alpha1 []string `json:"latestResourceSchemas"`
		V1alpha2 []struct {
			Schema string `json:"schema"`
		} `json:"resources"`
	}](export, "spec")
	schemas := slices.Clone(spec.V1alpha1)
	for _, resource := range spec.V1alpha2 {
		schemas = append(schemas, resource.Schema)
	}
	bound, pending := u.schemas.byResource(), u.awaitsBindings()
	for _, name := range schemas {
		// kcp requires PREFIX.PLURAL.GROUP, with "core" for the empty group.
		if parts := strings.SplitN(name, ".", 3); len(parts) == 3 {
			resource := schema.GroupResource{Group: parts[2], Resource: parts[1]}
			if resource.Group == "core" {
				resource.Group = ""
			}
			apis = append(apis, upstream.API{
				Resource: resource, Revision: name + " " + strings.Join(bound[resource], " "), Unbound: len(bound[resource]) == 0, Copied: true,
				Pending: pending,
			})
		}
	}
	return apis
}

// awaitsBindings reports whether no shard has answered for its bindings yet. Exported kinds that were listed before would have to be listed again.
func (u *Upstream) awaitsBindings() bool {
	return !slices.ContainsFunc(u.config.Sources.Shards(), func(shard *upstream.Shard) bool { return shard.Answered(kube.APIBindings) })
}
