// Package shares holds a workspace to its quota across all its namespaces in the cluster.
//
// Each namespace has a ResourceQuota, and together they add up to the workspace's, so the cluster keeps the
// quota by itself. What is free is divided evenly. A namespace that runs short gets all of it for a turn.
package shares

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
)

const (
	workers = 4
	// pending polls the caches, which costs no request.
	pending = retry.Later(100 * time.Millisecond)
)

// Config describes the controller.
type Config struct {
	Cluster  *downstream.Cluster
	Children *downstream.Children
	Board    *health.Board
	Policy   *quota.Current
	// Settled is told of a namespace for which Ready's answer has just become nil.
	Settled func(namespace kube.Key)
}

// Controller keeps the shares.
type Controller struct {
	config Config
	cache  *downstream.Related
	queue  *retry.Queue
	// repairs slows a fight with a controller that keeps undoing a share.
	repairs retry.Pacer

	mu         sync.Mutex
	workspaces map[string]*workspace
}

// workspace is what is remembered of one that has a quota.
type workspace struct {
	// turns belongs to the worker. The controller's lock guards the rest.
	turns turns
	// ready holds the namespaces whose first share is in force, and asked those in which a copy waits for more.
	ready, asked sets.Set[string]
	activity     activity
}

// New returns the controller and subscribes it to the cluster.
func New(config Config) *Controller {
	c := &Controller{
		config: config, queue: retry.NewQueue("quota"), workspaces: map[string]*workspace{},
		repairs: retry.Pacer{Backoff: retry.Backoff{First: 100 * time.Millisecond, Max: time.Second}, Free: 20},
	}
	c.cache = config.Cluster.NewRelated(downstream.RelatedConfig{
		Resource: kube.Quotas, Selector: kube.Selector{Fields: "metadata.name=" + quota.Name},
		Changed: func(event downstream.Event) {
			if admits(event) {
				c.noteActivity(event.Key)
			}
			c.enqueue(event.Key.Cluster)
		},
	})
	changed := func(event downstream.Event) {
		if starts(event) {
			c.noteActivity(event.Key)
		}
		if resource := event.Key.Resource; (resource == kube.Namespaces || slices.Contains(podMakers, resource)) && len(c.limits(event.Key.Cluster)) > 0 {
			c.enqueue(event.Key.Cluster)
		}
	}
	config.Cluster.Subscribe(changed)
	config.Children.Subscribe(changed)
	return c
}

// Run keeps the shares until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var wg sync.WaitGroup
	wg.Go(func() { c.cache.Run(ctx) })
	c.queue.Run(ctx, workers, c.reconcile)
	wg.Wait()
	for name := range c.workspaces {
		c.config.Board.Drop(issueID(name))
	}
}

// PolicyChanged has every workspace looked at again.
func (c *Controller) PolicyChanged() {
	for _, key := range c.config.Cluster.NamespaceKeys() {
		c.enqueue(key.Cluster)
	}
}

func (c *Controller) enqueue(cluster string) { c.queue.Add(kube.Key{Cluster: cluster}, retry.Fresh) }

func (c *Controller) noteActivity(key kube.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.workspaces[key.Cluster]; w != nil {
		w.activity.note(key.Namespace, time.Now())
	}
}

func (c *Controller) limits(cluster string) corev1.ResourceList {
	policy, _ := c.config.Policy.Get()
	return policy.InCluster(cluster)
}

// Ready reports whether a source's namespace has its share, so that no copy ever runs without one.
func (c *Controller) Ready(source kube.Key) bool {
	if _, known := c.config.Policy.Get(); !known {
		return c.cache.Get("", c.config.Cluster.Namespace(source.Cluster, source.Namespace), quota.Name) != nil
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	w := c.workspaces[source.Cluster]
	return w != nil && w.ready.Has(source.Namespace) || len(c.limits(source.Cluster)) == 0
}

// Used returns what a workspace's namespaces use of its limits.
func (c *Controller) Used(cluster string) corev1.ResourceList {
	used := c.leaving(cluster)
	quota.Add(used, usedBy(c.shares(cluster)))
	return used
}

// HasRoom reports whether an error is a refusal by one namespace's share, for something that fits in its workspace's quota.
func (c *Controller) HasRoom(cluster string, err error) bool {
	status, _ := kube.StatusOf(err)
	needed := quota.Requested(status.Message)
	if needed == nil {
		return false
	}
	limits, used := c.limits(cluster), c.Used(cluster)
	for name, amount := range needed {
		if limit, limited := limits[name]; limited && quota.Count(name, used[name])+quota.Count(name, amount) > quota.Count(name, limit) {
			return false
		}
	}
	return true
}

// Ask gives a source's namespace a turn.
func (c *Controller) Ask(source kube.Key) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w := c.workspaces[source.Cluster]; w != nil {
		w.asked.Insert(source.Namespace)
		c.enqueue(source.Cluster)
	}
}

func (c *Controller) shares(cluster string) (shares []share) {
	names := c.config.Cluster.NamespacesOf(cluster)
	for _, name := range slices.Sorted(maps.Keys(names)) {
		if namespace := c.config.Cluster.NamespaceObject(cluster, name); namespace != nil && namespace.DeletionTimestamp == nil {
			shares = append(shares, shareOf(name, c.cache.Get("", namespace.Name, quota.Name)))
		}
	}
	return shares
}

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	if _, known := c.config.Policy.Get(); !known {
		return nil
	}
	if !c.cache.Synced() || !c.config.Children.Listed() {
		return 5 * pending
	}
	limits, shares := c.limits(key.Cluster), c.shares(key.Cluster)
	if len(limits) == 0 || len(shares) == 0 {
		return c.lift(ctx, key.Cluster, shares)
	}
	limits = without(limits, c.leaving(key.Cluster))
	w, asked := c.workspace(key.Cluster, shares)
	short := c.shortWorkloads(key.Cluster, shares)
	turn := w.turns.advance(time.Now(), demand{short: short, asked: asked, state: quota.Format(limits) + quota.Format(usedBy(shares))})
	settled, err := c.divide(ctx, key, w, shares, plan(limits, shares, turn))
	if c.report(key.Cluster, err); err != nil || !settled {
		return err // The cluster's next status brings us back.
	}
	if err := c.wake(ctx, short, w.turns.inForce(time.Now())); err != nil {
		return err
	}
	if w.turns.pending() {
		return 2 * pending
	}
	return nil
}

// workspace also takes the namespaces that have asked since the last call.
func (c *Controller) workspace(cluster string, shares []share) (w *workspace, asked sets.Set[string]) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if w = c.workspaces[cluster]; w == nil {
		w = &workspace{activity: newActivity()}
		c.workspaces[cluster] = w
	}
	ready := sets.New[string]()
	for _, s := range shares {
		if w.ready.Has(s.namespace) && s.object != nil {
			ready.Insert(s.namespace)
		}
	}
	asked, w.asked, w.ready = w.asked, sets.New[string](), ready
	return w, asked
}

// lift removes the shares of a workspace that has no quota.
func (c *Controller) lift(ctx context.Context, cluster string, shares []share) (err error) {
	for _, s := range shares {
		if s.object != nil {
			err = cmp.Or(err, c.config.Cluster.DeleteRelated(ctx, keyOf(cluster, s), s.object.UID))
		}
	}
	c.report(cluster, nil)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.workspaces, cluster)
	return err
}

// report shows a refusal to the operator. The router shows the faults that are not about one object.
func (c *Controller) report(cluster string, err error) {
	if err == nil {
		c.config.Board.Resolve(issueID(cluster))
	} else if retry.Classify(err) == retry.Rejected {
		c.config.Board.Set(issueID(cluster), health.Issue{
			Condition: workload.ConditionSyncing, Reason: "QuotaFailing", Topic: "quotas", Message: fmt.Sprintf("cannot set the quota of workspace %s: %v", cluster, err),
		})
	}
}

func issueID(cluster string) string { return "the quota of " + cluster }
