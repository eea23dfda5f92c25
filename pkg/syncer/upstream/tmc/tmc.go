// Package tmc is the upstream of kcp v0.11, where the server places objects
// and shows them to us through the syncer virtual workspace.
package tmc

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/syncer/syncer/internal/generation"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/target"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Config describes the upstream.
type Config struct {
	Sources *upstream.Sources
	Target  *target.Monitor
	Board   *health.Board
	// Cluster, if set, is asked to watch the kinds that kcp has withdrawn.
	Cluster *downstream.Cluster
	// CopyAccounts syncs ServiceAccounts down, instead of only reading them.
	CopyAccounts bool
	// RemovalGrace is how long after a fault kcp gets to choose this target again.
	RemovalGrace time.Duration
}

// Upstream implements upstream.Upstream.
type Upstream struct {
	config Config
	// key is the target's. finalizer and hold, the annotation by which kcp holds a removal back, are made from it.
	key, finalizer, hold string
	changed              chan struct{}
	reader               generation.TargetReader
	kindsKnown           atomic.Bool

	mu sync.Mutex
	// unaccepted names the APIs that kcp last did not accept, and verdictsAt is when we saw that change.
	unaccepted string
	verdictsAt time.Time
}

// Detect reports whether the target lives on kcp v0.11, from what the server offers.
func Detect(ctx context.Context, client kube.Client, t *workload.SyncTarget) (bool, error) {
	if len(t.Status.VirtualWorkspaces) > 0 {
		return true, nil
	}
	scheduling := schema.GroupVersion{Group: "scheduling.kcp.io", Version: "v1alpha1"}
	resources, err := kube.Read[struct {
		Resources []struct{} `json:"resources"`
	}](ctx, client, kube.GroupVersionPath(t.Identity().Cluster, scheduling))
	if retry.Classify(err) == retry.RouteMissing {
		return false, nil
	}
	return err == nil && len(resources.Resources) > 0, err
}

// New returns the upstream.
func New(config Config) *Upstream {
	u := &Upstream{config: config, changed: make(chan struct{}, 1)}
	current := config.Target.Current()
	u.key, u.finalizer = current.Identity().Key(), current.Identity().Finalizer()
	u.hold = workload.AnnotationHoldPrefix + u.key
	u.unaccepted = unaccepted(current)
	if (u.unaccepted != "") != (current.Condition(workload.ConditionAPIsCompatible).Status == "False") {
		u.verdictsAt = time.Now() // It changed while we were away.
	}
	config.Target.Subscribe(u.targetChanged)
	return u
}

func (u *Upstream) targetChanged() {
	u.mu.Lock()
	if names := unaccepted(u.config.Target.Current()); names != u.unaccepted {
		u.unaccepted, u.verdictsAt = names, time.Now()
	}
	u.mu.Unlock()
	select {
	case u.changed <- struct{}{}:
	default:
	}
}

func unaccepted(t *workload.SyncTarget) string {
	var names []string
	for _, r := range t.Status.SyncedResources {
		if r.State != workload.ResourceAccepted {
			names = append(names, r.GroupResource().String())
		}
	}
	slices.Sort(names)
	return strings.Join(names, ",")
}

// Run follows the SyncTarget's virtual workspaces and accepted resources.
func (u *Upstream) Run(ctx context.Context) {
	issues := u.config.Board.Group("tmc")
	defer issues.Drop()
	defer u.config.Sources.Follow(ctx, nil, nil)
	for {
		t := u.config.Target.Current()
		var urls []string
		for _, vw := range t.Status.VirtualWorkspaces {
			urls = append(urls, vw.SyncerURL)
		}
		u.config.Sources.Follow(ctx, urls, u.apis(t))
		if len(urls) > 0 && len(t.Status.SyncedResources) > 0 && !u.KindsKnown() {
			u.watchWithdrawn(t)
			u.kindsKnown.Store(true)
		}
		issues.Replace(targetIssues(t, u.settling(t)))
		select {
		case <-ctx.Done():
			return
		case <-u.changed:
		case <-time.After(time.Second):
		}
	}
}

// watchWithdrawn finds the copies of the kinds that we do not follow. Their namespaces would look empty otherwise.
func (u *Upstream) watchWithdrawn(t *workload.SyncTarget) {
	for _, r := range t.Status.SyncedResources {
		if u.config.Cluster != nil && r.State != workload.ResourceAccepted && r.GroupResource() != kube.Pods {
			u.config.Cluster.Watch(r.GroupResource(), "")
		}
	}
}

// How long kcp gets to judge changed imports, and a new target's first ones.
// Until those exist it calls every API incompatible.
const (
	verdictSettle      = 3 * time.Second
	firstVerdictSettle = 90 * time.Second
)

func (u *Upstream) settling(t *workload.SyncTarget) bool {
	u.mu.Lock()
	defer u.mu.Unlock()
	first := t.Condition(workload.ConditionAPIsCompatible).Status == ""
	return time.Since(u.verdictsAt) < verdictSettle || first && time.Since(u.verdictsAt) < firstVerdictSettle
}

func targetIssues(t *workload.SyncTarget, settling bool) map[string]health.Issue {
	issues := map[string]health.Issue{
		// kcp publishes APIs itself, so this condition is never written.
		"export": {Condition: workload.ConditionAPIsExported, Pending: true},
	}
	if len(t.Status.VirtualWorkspaces) == 0 {
		issues["endpoints"] = health.Issue{
			Condition: workload.ConditionSyncing, Reason: "NoEndpoint", Unready: true,
			Message: "kcp has not published a virtual workspace URL in the SyncTarget's status",
		}
	}
	for _, r := range t.Status.SyncedResources {
		if r.State != workload.ResourceAccepted {
			issues[r.GroupResource().String()] = health.Issue{
				Condition: workload.ConditionAPIsCompatible, Reason: "NotAccepted", Pending: settling,
				Message: fmt.Sprintf("kcp marks %s as %s: its import is missing, or lacks something that the export's schema has. "+
					"kcp places no workspace that binds it here; what runs is kept until this is fixed or the target is drained", r.GroupResource(),
					r.State),
			}
		}
	}
	if len(t.Status.SyncedResources) == 0 {
		issues["resources"] = health.Issue{Condition: workload.ConditionAPIsCompatible, Pending: true}
	}
	return issues
}

// neverServed are accepted like any resource, but belong to the upsyncer's virtual workspace.
var neverServed = []schema.GroupResource{kube.Pods, {Resource: "endpoints"}}

func (u *Upstream) apis(t *workload.SyncTarget) []upstream.API {
	apis := []upstream.API{
		{Resource: kube.Namespaces},
		{Resource: kube.ServiceAccounts, Copied: u.config.CopyAccounts},
		{Resource: kube.ConfigMaps, Copied: true},
		{Resource: kube.Secrets, Copied: true},
	}
	for _, r := range t.Status.SyncedResources {
		if r.State == workload.ResourceAccepted && len(r.Versions) > 0 && !slices.Contains(neverServed, r.GroupResource()) {
			apis = append(apis, upstream.API{
				Resource: r.GroupResource(), Version: slices.MaxFunc(r.Versions, version.CompareKubeAwareVersionStrings),
				Revision: r.IdentityHash, Copied: true,
			})
		}
	}
	return apis
}
