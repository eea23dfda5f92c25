// Package spec makes each copy match its source. It also owns the finalizer:
// on the source before the copy exists, and off only once the copy is gone.
package spec

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/singleflight"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/fate"
	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/hosts"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// These waits are polled, which costs no request.
const (
	evictionRecheck = 2 * time.Second
	cacheWait       = 500 * time.Millisecond
)

// Config describes the controller.
type Config struct {
	Sources  *upstream.Sources
	Upstream upstream.Upstream
	Cluster  *downstream.Cluster
	Problems *health.Objects
	Settings translate.Settings
	Workers  int
	// Nameserver returns a workspace's resolver. It is nil when DNS is off.
	Nameserver func(ctx context.Context, cluster string) (string, error)
	// Isolated returns nil once a source's namespace may have copies.
	Isolated func(source kube.Key) error
	// Authorities, if set, returns what pods must trust besides their workspace's own, once that is known.
	Authorities func() (bundle []byte, known bool)
	// AllowedDrivers may serve inline CSI volumes even if they get a token of the cluster.
	AllowedDrivers  []string
	Network         Network
	NamespaceFields translate.NamespaceFields
	Quotas          Quotas
	// ReadOnly are the kinds that tenants are only shown.
	ReadOnly []schema.GroupResource
	// WatchAutoscalers and WatchDrivers are false when RBAC does not allow it.
	WatchAutoscalers, WatchDrivers bool
}

// Controller syncs sources down.
type Controller struct {
	config    Config
	judge     fate.Judge
	finalizer string
	queue     *retry.Queue
	// autoscalers and drivers are nil if they are not watched.
	autoscalers, drivers *downstream.Related
	// repairs slows a fight with a controller that keeps undoing one of our fields.
	repairs retry.Pacer
	// logs keeps one workspace's refusals from filling the log.
	logs   retry.Pacer
	hosts  hosts.Book
	tokens singleflight.Group
	seen   sightings
	// lastDropped is the source whose data was dropped last. The next is likely to have the same markers.
	lastDropped atomic.Pointer[kube.Object]

	mu      sync.Mutex
	applied map[kube.Key]applied
	waiting map[kube.Key]time.Time
}

// New returns the controller and subscribes it to both sides.
func New(config Config) *Controller {
	c := &Controller{
		config: config, finalizer: config.Settings.Target.Finalizer(), queue: retry.NewQueue("spec"),
		judge: fate.Judge{
			Sources: config.Sources, KCP: generation.Of(config.Upstream), Cluster: config.Cluster, TargetKey: config.Settings.TargetKey,
		},
		repairs: retry.Pacer{Backoff: retry.Backoff{First: time.Second, Max: retry.MaxDelay}, Free: 3},
		logs:    retry.Pacer{Backoff: retry.Backoff{First: time.Second, Max: retry.MaxDelay}, Free: 50}, hosts: hosts.Book{Cluster: config.Cluster},
		applied: map[kube.Key]applied{}, waiting: map[kube.Key]time.Time{},
	}
	config.Sources.Subscribe(c.sourceChanged)
	config.Cluster.Subscribe(c.copyChanged)
	config.Cluster.OnAPI(func(resource schema.GroupResource) {
		if config.Sources.Copied(resource) {
			c.enqueue(config.Sources.List(resource, "", ""))
		}
	})
	config.Sources.OnAPI(func(resource schema.GroupResource) {
		if resource == kube.ServiceAccounts || resource == kube.Secrets {
			c.enqueuePods("", "")
		}
	})
	if config.WatchAutoscalers {
		c.autoscalers = c.newAutoscalers()
	}
	if config.WatchDrivers {
		c.drivers = config.Cluster.NewClusterScoped(kube.CSIDrivers, func() { c.enqueuePods("", "") })
	}
	return c
}

// Run syncs until ctx ends.
func (c *Controller) Run(ctx context.Context) {
	var wg sync.WaitGroup
	for _, cache := range []*downstream.Related{c.autoscalers, c.drivers} {
		if cache != nil {
			wg.Go(func() { cache.Run(ctx) })
		}
	}
	c.queue.Run(ctx, c.config.Workers, c.reconcile)
	wg.Wait()
}

// ResolverMoved writes a workspace's pod specs again.
//
// Deprecated: Touch the workspace's sources.
func (c *Controller) ResolverMoved(cluster string) { c.enqueuePods(cluster, "") }

// NamespaceIsolated wakes the sources that wait for it.
//
// Deprecated: Touch the namespace's sources.
func (c *Controller) NamespaceIsolated(namespace kube.Key) {
	c.enqueue(c.config.Sources.All(namespace.Cluster, namespace.Name))
}

// enqueue is for sources that have not changed themselves. One event can wake any number, so they do not overtake an edit.
func (c *Controller) enqueue(sources []upstream.Source) {
	for _, source := range sources {
		c.queue.Add(source.Key, retry.Backlog)
	}
}

func (c *Controller) enqueuePods(cluster, namespace string) {
	for _, resource := range c.config.Sources.CopiedResources() {
		if translate.RunsPods(resource) {
			c.enqueue(c.config.Sources.List(resource, cluster, namespace))
		}
	}
}

func (c *Controller) sourceChanged(event upstream.Event) {
	key := event.Key
	if event.New != nil && c.config.Sources.Copied(key.Resource) {
		c.seen.noteSource(key, event.New)
	}
	if c.config.Sources.Copied(key.Resource) && !c.onlyReported(event) || event.New == nil {
		c.queue.Add(key, event.Priority())
	}
	if event.Old != nil && event.New != nil && event.Old.UID != event.New.UID {
		c.config.Problems.Forget(key) // A namesake's generations start again.
	}
	c.wakeDependents(event)
	if key.Resource == kube.ServiceAccounts || key.Resource == kube.Secrets && tokenOwner(event.Latest()) != "" {
		c.enqueuePods(key.Cluster, key.Namespace)
	}
}

// onlyReported spares a translation for the echo of each status that we write.
func (c *Controller) onlyReported(event upstream.Event) bool {
	old, updated := event.Old, event.New
	return !event.Listed && old != nil && updated != nil && old.SameButForStatus(updated) &&
		translate.Finished(event.Key.Resource, old) == translate.Finished(event.Key.Resource, updated) &&
		translate.Expiry(event.Key.Resource, old).Equal(translate.Expiry(event.Key.Resource, updated))
}

func (c *Controller) copyChanged(event downstream.Event) {
	switch {
	case event.Key.Resource != kube.Namespaces:
		if event.New == nil {
			c.seen.noteGoneCopy(event.Key, event.Old)
		}
		if !onlyStatusChanged(event.Key, event.Old, event.New) {
			c.queue.Add(event.Key, event.Priority())
		}
	case event.New == nil:
		c.enqueue(c.config.Sources.All(event.Key.Cluster, event.Key.Name))
	}
}

// onlyStatusChanged spares a translation for the commonest event. Any edit to a
// field of ours changes Applied, except in a custom resource's free-form parts.
func onlyStatusChanged(key kube.Key, old, updated *kube.Object) bool {
	return old != nil && updated != nil && old.UID == updated.UID && old.Applied == updated.Applied && old.APIVersion == updated.APIVersion &&
		translate.StampOf(old).Hash == translate.StampOf(updated).Hash && updated.DeletionTimestamp == nil &&
		(!translate.Custom(key.Resource) || old.Generation == updated.Generation)
}

func (c *Controller) reconcile(ctx context.Context, key kube.Key) error {
	source, ok := c.config.Sources.Get(key)
	if !ok || !c.config.Sources.Copied(key.Resource) {
		c.seen.forget(key)
		c.forget(key)
		return nil
	}
	v, err := c.withData(ctx, c.look(source))
	if err != nil {
		return err
	}
	source, err = v.Source, c.sync(ctx, v)
	if ctx.Err() != nil {
		return err
	}
	if err = c.report(ctx, source, err); err != nil {
		return err
	}
	return c.awaitExpiry(v)
}

// awaitExpiry goes by the verdict and not by the clock. A Job's time may run out during its sync, and no event would tell of that.
func (c *Controller) awaitExpiry(v fate.Verdict) error {
	expiry := translate.Expiry(v.Key.Resource, v.Source.Object)
	if expiry.IsZero() || v.Facts.Progress == lifecycle.Expired || !c.judge.KCP.Capabilities().WriteBack {
		return nil
	}
	return retry.Later(time.Until(expiry))
}

func (c *Controller) forget(key kube.Key) {
	c.config.Problems.Forget(key)
	c.mu.Lock()
	defer c.mu.Unlock()
	delete(c.applied, key)
	delete(c.waiting, key)
}
