package webhooks

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/twins"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

type shelfConfig struct {
	side   string
	client kube.Client
	board  *health.Board
	// cluster is the location's, or empty for the physical cluster.
	cluster  string
	resource schema.GroupResource
	selector kube.Selector
	changed  func(*kube.Object)
}

// shelf holds the configurations of one sort, in the location workspace or in the cluster.
type shelf struct {
	shelfConfig
	feed     *watch.Feed
	router   *resourcemapper.Router
	reporter watch.Reporter
}

func newShelf(config shelfConfig) *shelf {
	s := &shelf{
		shelfConfig: config, router: resourcemapper.NewRouter(config.side, config.client, config.board),
		reporter: watch.Reporter{Board: config.board, What: config.resource.Resource, Server: config.client.URL},
	}
	kind := map[schema.GroupResource]string{kube.MutatingWebhooks: "MutatingWebhookConfiguration", kube.ValidatingWebhooks: "ValidatingWebhookConfiguration"}
	s.feed = watch.NewFeed(watch.Config{
		Client: config.client, Cluster: config.cluster, Selector: config.selector, Health: s.reporter.Report,
		Resolve: watch.Fixed(resourcemapper.Mapping{Resource: config.resource.WithVersion("v1"), Kind: kind[config.resource]}),
		Changed: func(change watch.Change) { config.changed(change.Latest()) },
	})
	return s
}

func (s *shelf) start(ctx context.Context) (stop func()) {
	stopFeed := s.feed.Start(ctx)
	return func() {
		stopFeed()
		s.reporter.Stopped()
		s.router.Gates.Stop()
	}
}

// plan returns the writes that leave a workspace with exactly the wanted twins of this sort.
func (s *shelf) plan(workspace string, wanted []twins.Configuration) (writes []write) {
	left := map[string]*kube.Object{}
	for _, object := range s.feed.List("", "") {
		if object.Labels[twins.Label] == workspace {
			left[object.Name] = object
		}
	}
	for _, twin := range wanted {
		if twin.Resource() != s.resource {
			continue
		}
		existing := left[twin.Name]
		switch delete(left, twin.Name); {
		case existing == nil:
			writes = append(writes, s.send(workspace, twin.Name, func(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
				return kube.Create[kube.Object](ctx, s.client, ref, twin)
			}))
		case outdated(existing, twin):
			writes = append(writes, s.send(workspace, twin.Name, func(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
				return kube.Patch[kube.Object](ctx, s.client, ref, kube.Pinned(update(twin), existing.UID))
			}))
		}
	}
	for name, object := range left {
		writes = append(writes, s.send(workspace, name, func(ctx context.Context, ref kube.Ref) (*kube.Object, error) {
			return nil, kube.Delete(ctx, s.client, ref, object.UID)
		}))
	}
	return writes
}

func (s *shelf) send(workspace, name string, request func(context.Context, kube.Ref) (*kube.Object, error)) write {
	return func(ctx context.Context) error {
		scope := retry.Scope{Server: s.client.URL, Cluster: workspace, Resource: s.resource, Operation: "write the twins of"}
		return s.router.Gates.Do(ctx, scope, name, func() error {
			ticket := s.feed.Ticket()
			answer, err := request(ctx, kube.Ref{Cluster: s.cluster, Resource: s.resource.WithVersion("v1"), Name: name})
			if err == nil && answer != nil {
				s.feed.Record(ticket, answer)
			}
			return err
		})
	}
}
