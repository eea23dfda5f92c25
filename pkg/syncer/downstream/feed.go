package downstream

import (
	"context"
	"encoding/json"
	"errors"
	"maps"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

type copyFeed struct {
	*watch.Feed
	reporter    watch.Reporter
	version     atomic.Pointer[string]
	uninstalled atomic.Bool
	declined    atomic.Bool
	working     atomic.Bool
}

func (c *Cluster) reporter(resource schema.GroupResource) watch.Reporter {
	return watch.Reporter{Board: c.config.Board, What: resource.String(), Server: c.config.Client.URL}
}

func (c *Cluster) selector() kube.Selector {
	return kube.Selector{Labels: workload.LabelTarget + "=" + c.targetKey}
}

func (c *Cluster) newFeed(resource schema.GroupResource) *copyFeed {
	feed := &copyFeed{reporter: c.reporter(resource)}
	feed.Feed = watch.NewFeed(watch.Config{
		Client: c.config.Client, Selector: c.selector(),
		Resolve: func(ctx context.Context, retrying bool) (resourcemapper.Mapping, error) {
			mapping, err := c.resolve(ctx, resource, *feed.version.Load(), retrying)
			feed.uninstalled.Store(errors.Is(err, retry.ErrNotServed) && c.crdGone(ctx, resource))
			return mapping, err
		},
		Keep: func(object *kube.Object) bool {
			trim(resource, object)
			return translate.Owned(c.targetKey, resource, object)
		},
		Changed: func(change watch.Change) {
			if key, ok := c.keyOf(resource, change.Latest()); ok {
				c.emit(Event{Key: key, Change: change})
			}
		},
		Health: func(err error) { c.health(resource, feed, err) },
	})
	return feed
}

func (c *Cluster) resolve(
	ctx context.Context, resource schema.GroupResource, version string, retrying bool,
) (resourcemapper.Mapping, error) {
	if retrying {
		c.router.Mapper.Invalidate("", resource.Group)
	}
	return c.router.Mapper.Resolve(ctx, "", resource, version)
}

// crdGone is the evidence that a kind is uninstalled. Discovery alone is not: it has gaps while a server starts.
func (c *Cluster) crdGone(ctx context.Context, resource schema.GroupResource) bool {
	if !translate.Custom(resource) {
		return false
	}
	_, err := kube.Get[struct{}](ctx, c.config.Client, kube.Ref{Resource: kube.CRDs.WithVersion("v1"), Name: resource.String()})
	return retry.Gone(err, resource.String())
}

// trim drops what no controller reads from a cached copy.
func trim(resource schema.GroupResource, object *kube.Object) {
	if resource != kube.Pods { // Services select those.
		maps.DeleteFunc(object.Labels, func(label, _ string) bool { return label != workload.LabelTarget })
	}
	switch {
	case translate.Custom(resource):
	case resource == kube.Services, resource == kube.Claims, resource == kube.StatefulSets, resource == kube.Ingresses:
		object.KeepOnly("spec", "status")
	case resource == kube.ConfigMaps, resource == kube.Secrets:
		object.KeepOnly()
	case resource == kube.Pods:
		spec := requestsOnly(object)
		object.KeepOnly("status")
		object.SetField("spec", spec)
	case translate.RunsPods(resource):
		// These are written back to the source, or tell whether pods are missing.
		spec, _ := json.Marshal(kube.Field[struct { // It was decoded from JSON.
			Replicas    json.RawMessage `json:"replicas,omitempty"`
			Parallelism json.RawMessage `json:"parallelism,omitempty"`
			Completions json.RawMessage `json:"completions,omitempty"`
			Selector    json.RawMessage `json:"selector,omitempty"`
		}](object, "spec"))
		object.KeepOnly("status")
		object.SetField("spec", spec)
	default:
		object.KeepOnly("status")
	}
}

func (c *Cluster) health(resource schema.GroupResource, feed *copyFeed, err error) {
	class := retry.Classify(err)
	feed.declined.Store(class == retry.Forbidden && !feed.Synced() && c.config.NeverServed != nil && c.config.NeverServed(resource))
	switch {
	case err == nil:
		feed.reporter.Report(nil)
		c.router.Gates.Hurry(c.config.Client.URL, resource)
	case feed.declined.Load():
		feed.reporter.Stopped()
	case errors.Is(err, retry.ErrNotServed):
		issue := feed.reporter.Issue(err)
		issue.Reason, issue.Unready = "Unsupported", !translate.Custom(resource) && feed.Synced()
		feed.reporter.Set(issue)
	case class == retry.Forbidden:
		issue := feed.reporter.Issue(err)
		issue.Condition, issue.Reason = workload.ConditionAuthorized, "SyncerUnauthorized"
		feed.reporter.Set(issue)
	default:
		feed.reporter.Report(err)
	}
	if wasWorking := feed.working.Swap(err == nil); err == nil && !wasWorking || err != nil && (!feed.Synced() || feed.uninstalled.Load()) {
		c.emitAPI(resource)
	}
}
