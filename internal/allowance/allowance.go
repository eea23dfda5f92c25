// Package allowance keeps each workspace within its quota of synced objects and bytes, and so bounds the syncer's memory.
//
// A source is weighed before it is cached, and is refused if it does not fit beside those that came earlier.
// Once a workspace has a refusal, all its sources are ranked, so that the outcome does not depend on their order.
package allowance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Config describes a Keeper.
type Config struct {
	Sources *upstream.Sources
	Cluster *downstream.Cluster
	Policy  *quota.Current
}

// Keeper is an upstream.Allowance.
type Keeper struct {
	config Config
	queue  *retry.Queue
	pacer  retry.Pacer

	mu       sync.RWMutex
	accounts map[string]*account
	// counted are the kinds whose kept copies are in the accounts.
	counted sets.Set[schema.GroupResource]
}

// New returns a keeper, and has the sources ask it.
func New(config Config) *Keeper {
	k := &Keeper{
		config: config, queue: retry.NewQueue("allowance"), accounts: map[string]*account{}, counted: sets.New[schema.GroupResource](),
		pacer: retry.Pacer{Backoff: retry.Backoff{First: time.Second, Max: 5 * time.Second}, Free: 2},
	}
	config.Sources.Limit(k)
	config.Sources.Subscribe(k.sourceChanged)
	config.Cluster.Subscribe(func(event downstream.Event) { k.copyChanged(event.Key, event.Latest()) })
	config.Cluster.OnAPI(k.countKept)
	return k
}

// Run ranks until ctx ends.
func (k *Keeper) Run(ctx context.Context) { k.queue.Run(ctx, 1, k.rank) }

// PolicyChanged has every workspace ranked again.
func (k *Keeper) PolicyChanged() {
	k.mu.RLock()
	defer k.mu.RUnlock()
	for workspace := range k.accounts {
		k.queue.Add(kube.Key{Cluster: workspace}, retry.Backlog)
	}
}

func (k *Keeper) limits(workspace string) weight {
	policy, _ := k.config.Policy.Get()
	return weight{objects: policy.Synced(workspace, quota.Objects), bytes: policy.Synced(workspace, quota.Bytes)}
}

// Weigh implements upstream.Allowance.
func (k *Keeper) Weigh(key kube.Key, source *kube.Object) {
	k.change(key, func(a *account) bool { return a.admit(key, weightOf(key, source), k.limits(key.Cluster)) })
}

func (k *Keeper) sourceChanged(event upstream.Event) {
	if event.New != nil && event.Old != event.New {
		return // It was weighed on its way into the cache.
	}
	switch source, found := k.config.Sources.Get(event.Key); {
	case !found || !source.Limited():
		k.weighCopy(event.Key)
	case !source.Abridged && k.Refusal(event.Key) == "":
		k.Weigh(event.Key, source.Object) // Its namespace may have come here.
	}
}

func kept(copied *kube.Object) bool {
	return copied != nil && lifecycle.ReadKeep(copied.Annotations) == lifecycle.Kept
}

func (k *Keeper) copyChanged(key kube.Key, copied *kube.Object) {
	if !kept(copied) {
		return
	}
	if source, found := k.config.Sources.Get(key); !found || !source.Limited() {
		k.weighCopy(key)
	}
}

// countKept goes through a kind's copies once the cache can be read. Their events may have come before that.
func (k *Keeper) countKept(resource schema.GroupResource) {
	if _, err := k.config.Cluster.Copy(kube.Key{Resource: resource}); errors.Is(err, downstream.ErrNotListed) {
		return
	}
	for key, copied := range k.config.Cluster.Copies(resource, "") {
		k.copyChanged(key, copied)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.counted.Insert(resource)
}

func (k *Keeper) keptAreCounted() bool {
	resources := k.config.Sources.CopiedResources()
	k.mu.RLock()
	defer k.mu.RUnlock()
	return k.counted.HasAll(resources...)
}

// weighCopy is for a source that is gone, or elsewhere. A copy that is kept goes on counting, or a tenant could leave any number behind.
func (k *Keeper) weighCopy(key kube.Key) {
	copied, _ := k.config.Cluster.Copy(key)
	k.change(key, func(a *account) bool {
		if kept(copied) {
			return a.admit(key, weightOf(key, copied), weight{quota.Max, quota.Max})
		}
		return a.forget(key)
	})
}

// change ranks a workspace again if the edit reports a difference, and not all fits there.
func (k *Keeper) change(key kube.Key, edit func(*account) bool) {
	k.mu.Lock()
	defer k.mu.Unlock()
	a := k.accounts[key.Cluster]
	if a == nil {
		a = newAccount()
		a.opened, k.accounts[key.Cluster] = time.Now(), a
	}
	if edit(a) && a.contested(k.limits(key.Cluster)) {
		k.queue.Add(kube.Key{Cluster: key.Cluster}, retry.Backlog)
	}
	if len(a.admitted)+len(a.refused) == 0 {
		delete(k.accounts, key.Cluster)
	}
}

// Refusal implements upstream.Allowance.
func (k *Keeper) Refusal(key kube.Key) string {
	k.mu.RLock()
	defer k.mu.RUnlock()
	if a := k.accounts[key.Cluster]; a != nil && a.refused[key].limit != "" {
		return k.explain(key.Cluster, a.refused[key].limit)
	}
	return ""
}

// Foresee is Refusal for a new source that kcp has yet to store.
func (k *Keeper) Foresee(source upstream.Source) string {
	k.mu.RLock()
	defer k.mu.RUnlock()
	used := cmp.Or(k.accounts[source.Key.Cluster], &account{}).used
	if passed := used.plus(weightOf(source.Key, source.Object), 1).passes(k.limits(source.Key.Cluster)); passed != "" {
		return k.explain(source.Key.Cluster, passed)
	}
	return ""
}

// Undecided reports whether a source must wait for its first copy, or to be told of a refusal.
// After a restart it may have been admitted or refused only for its place in a list.
func (k *Keeper) Undecided(source upstream.Source) bool {
	// Asked before the account, to which a list that ends meanwhile would add.
	incomplete := k.limits(source.Key.Cluster).objects < quota.Max && (k.loading(source.Shard) || !k.keptAreCounted())
	young, contested := k.opening(source.Key.Cluster)
	return young && (contested || incomplete)
}

// opening reports whether an account may still wait for its first ranking, which a cache that never loads would put off for ever.
func (k *Keeper) opening(workspace string) (young, contested bool) {
	k.mu.RLock()
	defer k.mu.RUnlock()
	a := cmp.Or(k.accounts[workspace], &account{})
	return time.Since(a.opened) < retry.MaxDelay, a.contested(k.limits(workspace))
}

func (k *Keeper) loading(shard *upstream.Shard) bool {
	return slices.ContainsFunc(k.config.Sources.CopiedResources(), shard.Loading)
}

func (k *Keeper) explain(workspace string, passed corev1.ResourceName) string {
	limits := k.limits(workspace)
	limit := fmt.Sprintf("%d objects", limits.objects)
	if passed == quota.Bytes {
		limit = resource.NewQuantity(limits.bytes, resource.BinarySI).String() + " bytes of objects"
	}
	return fmt.Sprintf("exceeded quota: the workspace may have %s on one cluster, so this one is not synced, and any copy stays as it is. "+
		"Delete some, or ask the location's operator to raise the limit on %s", limit, passed)
}

// Used returns what a workspace has of both limits. The bytes are rounded up to 64 KiB, so that not every edit changes them.
func (k *Keeper) Used(workspace string) corev1.ResourceList {
	const step = 64 << 10
	k.mu.RLock()
	defer k.mu.RUnlock()
	used := cmp.Or(k.accounts[workspace], &account{}).used
	return corev1.ResourceList{
		quota.Objects: *resource.NewQuantity(used.objects, resource.DecimalSI),
		quota.Bytes:   *resource.NewQuantity((used.bytes+step-1)/step*step, resource.BinarySI),
	}
}

func (k *Keeper) rank(_ context.Context, key kube.Key) error {
	var sources []upstream.Source
	for resource := range sets.New(upstream.Consulted...).Insert(k.config.Sources.CopiedResources()...) {
		sources = append(sources, k.config.Sources.List(resource, key.Cluster, "")...)
	}
	// A list that is under way has been weighed, but is not in the cache yet.
	if len(sources) == 0 || k.loading(sources[0].Shard) {
		return k.awaitCaches(len(sources) > 0)
	}
	if wait := k.pacer.Take(key); wait > 0 {
		return retry.Later(wait)
	}
	entries, err := k.entries(key.Cluster, sources)
	if err != nil {
		return err
	}
	k.mu.Lock()
	changed := cmp.Or(k.accounts[key.Cluster], newAccount()).rank(entries, k.limits(key.Cluster))
	k.mu.Unlock()
	k.config.Sources.Touch(changed)
	return nil
}

func (k *Keeper) entries(workspace string, sources []upstream.Source) (entries []entry, err error) {
	young, _ := k.opening(workspace)
	if young && !k.keptAreCounted() {
		return nil, retry.Later(time.Second)
	}
	for _, source := range sources {
		copied, err := k.config.Cluster.Copy(source.Key)
		unlisted := errors.Is(err, downstream.ErrNotListed)
		switch _, mirror := source.Mirror(); {
		case !source.Limited():
		case mirror || slices.Contains(upstream.Consulted, source.Key.Resource):
			entries = append(entries, entry{Source: source, running: true})
		default:
			entries = append(entries, entry{Source: source, running: copied != nil || unlisted})
		}
	}
	return entries, nil
}

func (k *Keeper) awaitCaches(loading bool) error {
	if loading || !k.config.Sources.Settled() {
		return retry.Later(time.Second)
	}
	return nil
}
