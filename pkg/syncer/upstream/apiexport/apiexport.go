// Package apiexport is the upstream of unmodified current kcp, where objects
// reach us through the virtual workspace of the location's APIExport. Nothing
// there guards our markers or tells a deletion from a withdrawn claim, so the
// tenant's APIBinding is the consent and the evidence.
package apiexport

import (
	"context"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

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
	// CopyQuotas syncs tenants' ResourceQuotas down, and ReadWebhooks caches their webhooks. Each needs the export to claim them.
	CopyQuotas, ReadWebhooks bool
	// Cluster, if set, keeps a record of each namespace's placement. MayRecord is false when RBAC does not let us update one.
	Cluster   *downstream.Cluster
	MayRecord bool
}

// Upstream implements upstream.Upstream.
type Upstream struct {
	config    Config
	finalizer string
	changed   chan struct{}
	reader    generation.TargetReader

	mu       sync.RWMutex
	bindings map[string]binding
	// released holds the workspaces whose binding we saw being deleted, and since when.
	released map[string]time.Time

	placements         *placements
	schemas            *boundSchemas
	listed             boundWorkspaces
	namespaceDeletions namespaceDeletions
	// workers run for as long as Run does.
	workers []func(context.Context)
}

// New returns the upstream.
func New(config Config) *Upstream {
	u := &Upstream{
		config: config, finalizer: config.Identity.Finalizer(), placements: newPlacements(config.Identity), schemas: newBoundSchemas(),
		changed: make(chan struct{}, 1), bindings: map[string]binding{}, released: map[string]time.Time{},
	}
	config.Sources.Interpret(u.sourceChanged)
	config.Target.Subscribe(u.wake)
	config.Sources.OnAPI(func(resource schema.GroupResource) {
		if resource == kube.APIBindings {
			u.wake()
		}
	})
	u.workers = append(u.workers, config.Sources.Abridge(u.elsewhere).Run)
	if config.Cluster != nil {
		u.workers = append(u.workers, newRecorder(u).run)
	}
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
	u.namespaceDeletions.observe(event)
	switch {
	case event.Old == event.New:
	case key.Resource == kube.APIBindings:
		if u.bindingChanged(event) {
			sources.Touch(append(sources.List(kube.Namespaces, key.Cluster, ""), sources.All(key.Cluster, "")...))
		}
		u.wake()
	case key.Resource == kube.Namespaces:
		if u.placements.update(event.Old, event.New) || event.Old == nil || event.New == nil {
			sources.Touch(sources.At(key))
		}
	}
}

// targetsChanged judges every seal again when a target comes or goes, since its UID is their key.
func (u *Upstream) targetsChanged(objects []*kube.Object) {
	targets := map[string]workload.Identity{}
	for _, object := range objects {
		targets[object.Name] = workload.Identity{Cluster: u.config.Identity.Cluster, Name: object.Name, UID: object.UID}
	}
	if sources := u.config.Sources; u.placements.setTargets(targets) {
		for _, namespace := range sources.List(kube.Namespaces, "", "") {
			if u.placements.update(namespace.Object, namespace.Object) {
				sources.Touch(sources.At(namespace.Key))
			}
			sources.Touch([]upstream.Source{namespace})
		}
	}
}

// elsewhere reports whether an object's namespace is known not to be placed here.
func (u *Upstream) elsewhere(shard *upstream.Shard, key kube.Key) bool {
	namespace, _ := shard.Get(key.Home())
	placement := u.placements.current(namespace.Object)
	return placement.fact == lifecycle.Elsewhere && !placement.unfit
}
