// Package apiexport is the upstream of unmodified current kcp, where objects
// reach us through the virtual workspace of the location's APIExport. Nothing
// there guards our markers or tells a deletion from a withdrawn claim, so the
// tenant's APIBinding is the consent and the evidence.
package apiexport

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// claimed are the kinds that belong to the tenant, who only lets us see them.
var claimed = []schema.GroupResource{kube.Namespaces, kube.ConfigMaps, kube.Secrets, kube.ServiceAccounts}

// Config describes the upstream.
type Config struct {
	// Client reaches the location workspace.
	Client   kube.Client
	Identity workload.Identity
	Sources  *upstream.Sources
	Target   *target.Monitor
	Board    *health.Board
	// CopyAccounts syncs ServiceAccounts down, instead of only reading them.
	CopyAccounts bool
}

// Upstream implements upstream.Upstream.
type Upstream struct {
	config  Config
	changed chan struct{}

	mu       sync.RWMutex
	bindings map[string]binding
	// released holds the workspaces whose binding we saw being deleted, and since when.
	released map[string]time.Time

	placements *placements
	census     bindingCensus
	emptying   emptying
	abridger   *upstream.Abridger
}

// New returns the upstream. It must be the first subscriber of the Sources, so
// that the others see its state up to date.
func New(config Config) *Upstream {
	u := &Upstream{
		config: config, placements: newPlacements(config.Identity),
		changed: make(chan struct{}, 1), bindings: map[string]binding{}, released: map[string]time.Time{},
	}
	config.Sources.Subscribe(u.sourceChanged)
	config.Target.Subscribe(u.wake)
	u.abridger = config.Sources.Abridge(u.elsewhere)
	return u
}

func (u *Upstream) wake() {
	select {
	case u.changed <- struct{}{}:
	default:
	}
}

func (u *Upstream) sourceChanged(event upstream.Event) {
	sources, key := u.config.Sources, event.Key
	u.emptying.observe(event)
	switch {
	case event.Old == event.New:
	case key.Resource == kube.APIBindings:
		if u.bindingChanged(event) {
			sources.Touch(append(sources.List(kube.Namespaces, key.Cluster, ""), sources.All(key.Cluster, "")...))
		}
		u.wake()
	case key.Resource == kube.Namespaces && u.placements.update(event.Old, event.New):
		sources.Touch(sources.At(key))
	}
}

// elsewhere reports whether an object's namespace is known not to be placed here.
func (u *Upstream) elsewhere(shard *upstream.Shard, key kube.Key) bool {
	namespace, _ := shard.Get(key.Home())
	return u.placements.state(namespace.Object) == upstream.Removed
}

// State decides from the source, its binding and its namespace.
func (u *Upstream) State(source upstream.Source) upstream.State {
	namespace, _ := source.Shard.Get(source.Key.Home())
	return u.state(source, namespace.Object)
}

func (u *Upstream) state(source upstream.Source, namespace *kube.Object) upstream.State {
	binding, bound, released := u.binding(source.Key.Cluster)
	switch {
	case IsMirror(source.Object):
		return upstream.Idle
	case source.DeletionTimestamp != nil || released:
		return upstream.Deleting
	case u.config.Target.Detach() != "":
		return upstream.Removed
	case !bound:
		return upstream.Idle
	case !binding.shows(source.Key.Resource) || !binding.shows(kube.Namespaces):
		return upstream.Blind
	}
	state := u.placements.state(namespace)
	if state != upstream.Removed && source.Abridged || state == upstream.Arriving && translate.RunsOnce(source.Key.Resource, source.Object) {
		return upstream.Idle
	}
	return state
}

// IsMirror reports whether an upstream object only shows one in a cluster. It is never synced down.
func IsMirror(object *kube.Object) bool {
	_, mirror := object.Mirror()
	return mirror
}

// Finalizes is false for claimed kinds: a withdrawn claim would put the finalizer out of our reach.
func (u *Upstream) Finalizes(resource schema.GroupResource) bool {
	return !slices.Contains(claimed, resource)
}

// Writable is true: an export's owner may write its objects like any client.
func (u *Upstream) Writable() bool { return true }
