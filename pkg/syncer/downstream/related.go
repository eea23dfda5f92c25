package downstream

import (
	"context"
	"fmt"
	"strings"

	authorizationv1 "k8s.io/api/authorization/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/resourcemapper"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/watch"
)

// Rule is a permission in the cluster.
type Rule struct {
	Resource schema.GroupResource
	Verbs    []string
	// Namespace is empty for all.
	Namespace string
}

// Missing asks the cluster which of these rules we lack, and names them. It is empty when we hold them all.
func Missing(ctx context.Context, client kube.Client, rules ...Rule) (string, error) {
	var missing []string
	for _, rule := range rules {
		var denied []string
		for _, verb := range rule.Verbs {
			allowed, err := review(ctx, client, rule, verb)
			if err != nil {
				return "", err
			}
			if !allowed {
				denied = append(denied, verb)
			}
		}
		if len(denied) > 0 {
			missing = append(missing, fmt.Sprintf("%s on %s", strings.Join(denied, ", "), rule.Resource))
		}
	}
	return strings.Join(missing, "; "), nil
}

func review(ctx context.Context, client kube.Client, rule Rule, verb string) (bool, error) {
	answer, err := kube.Create[authorizationv1.SelfSubjectAccessReview](ctx, client,
		kube.Ref{Resource: authorizationv1.SchemeGroupVersion.WithResource("selfsubjectaccessreviews")},
		authorizationv1.SelfSubjectAccessReview{
			TypeMeta: metav1.TypeMeta{APIVersion: authorizationv1.SchemeGroupVersion.String(), Kind: "SelfSubjectAccessReview"},
			Spec: authorizationv1.SelfSubjectAccessReviewSpec{ResourceAttributes: &authorizationv1.ResourceAttributes{
				Verb: verb, Group: rule.Resource.Group, Resource: rule.Resource.Resource, Namespace: rule.Namespace,
			}},
		})
	return err == nil && answer.Status.Allowed, err
}

// RelatedConfig describes a cache of objects in our namespaces that are not
// copies, such as the pods of a copy. They carry no label of ours to select by.
type RelatedConfig struct {
	Resource schema.GroupResource
	Selector kube.Selector
	// Keep, if set, may trim an object, and says whether to cache it.
	Keep func(*kube.Object) bool
	// KeepOthers, if set, is Keep for the objects outside our namespaces, of which nobody is told.
	KeepOthers func(*kube.Object) bool
	// Changed gets the object's key in upstream terms.
	Changed func(Event)
	// Listed, if set, is called after each list.
	Listed func()
}

// Related is a cache of related objects, by downstream namespace.
type Related struct {
	*watch.Feed
	reporter watch.Reporter
}

// NewRelated must be called before Run.
func (c *Cluster) NewRelated(config RelatedConfig) *Related {
	related := &Related{reporter: c.reporter(config.Resource)}
	related.reporter.What += " (all)"
	changed := func(change watch.Change) {
		if key, ok := c.Locate(change.Latest().Namespace); ok {
			config.Changed(Event{Key: key.Sibling(config.Resource, change.Latest().Name), Change: change})
		}
	}
	related.Feed = watch.NewFeed(watch.Config{
		Client: c.config.Client, Selector: config.Selector, Changed: changed, Listed: config.Listed,
		Resolve: func(ctx context.Context, retrying bool) (resourcemapper.Mapping, error) {
			return c.resolve(ctx, config.Resource, "", retrying)
		},
		Keep: func(object *kube.Object) bool {
			if !c.mayBeOurs(object.Namespace) {
				return config.KeepOthers != nil && config.KeepOthers(object)
			}
			return config.Keep == nil || config.Keep(object)
		},
		Health: func(err error) {
			if retry.Classify(err) == retry.RouteMissing {
				issue := related.reporter.Issue(err)
				issue.Unready = false // Syncing goes on without it.
				related.reporter.Set(issue)
				return
			}
			related.reporter.Report(err)
		},
	})
	c.Subscribe(func(event Event) {
		if event.Key.Resource == kube.Namespaces && event.Old == nil {
			for _, object := range related.List("", event.New.Name) {
				changed(watch.Change{New: object, Listed: true})
			}
		}
	})
	return related
}

// NewClusterScoped is NewRelated for a kind that has no namespace.
func (c *Cluster) NewClusterScoped(resource schema.GroupResource, changed func()) *Related {
	related := &Related{reporter: c.reporter(resource)}
	related.reporter.What += " (all)"
	related.Feed = watch.NewFeed(watch.Config{
		Client: c.config.Client, Changed: func(watch.Change) { changed() }, Health: related.reporter.Report,
		Resolve: func(ctx context.Context, retrying bool) (resourcemapper.Mapping, error) {
			return c.resolve(ctx, resource, "", retrying)
		},
	})
	return related
}

// mayBeOurs goes by the name too, since an object can be seen before its namespace.
func (c *Cluster) mayBeOurs(namespace string) bool {
	_, known := c.namespaces.locate(namespace)
	return known || strings.HasPrefix(namespace, workload.NamespacePrefix)
}

// Run keeps the cache current until ctx ends.
func (r *Related) Run(ctx context.Context) {
	r.reporter.Starting()
	defer r.reporter.Stopped()
	r.Feed.Run(ctx)
}

// DeleteRelated removes the object with that UID, which is no copy, from one of our namespaces.
func (c *Cluster) DeleteRelated(ctx context.Context, key kube.Key, uid types.UID) error {
	err := c.Do(ctx, resourcemapper.Request{Operation: "delete", Key: key}, func(client kube.Client, ref kube.Ref) error {
		return kube.Delete(ctx, client, ref, uid)
	})
	if retry.Classify(err) == retry.NotFound {
		return nil
	}
	return err
}
