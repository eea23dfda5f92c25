package apiexport

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/consent"
	"github.com/syncer/syncer/internal/health"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

const (
	// claimSettle is how long kcp gets to relabel objects after a claim has changed.
	claimSettle = 5 * time.Second
	// releaseMemory is how long the copies of a released workspace count as ordinary deletions.
	releaseMemory = 24 * time.Hour
)

// access is what a binding lets us see. Each array follows the order of consent.Claimed.
type access struct {
	uid        types.UID
	generation int64
	usable     [len(consent.Claimed)]bool
	// whole marks a claim that is applied, and to all objects of its kind. Only
	// then does "not found" mean that there is no such object.
	whole [len(consent.Claimed)]bool
}

type binding struct {
	access
	name   string
	claims consent.Claims
	// since is when we first saw this access.
	since time.Time
}

func accessOf(object *kube.Object) access {
	a := access{uid: object.UID, generation: object.Generation}
	claims, applied := consent.Of(object), kube.Field[struct {
		Claims consent.Claims `json:"appliedPermissionClaims"`
	}](object, "status").Claims
	for i, resource := range consent.Claimed {
		claim, inForce := claims.On(resource.String()), applied.On(resource.String())
		inForce.State = consent.Accepted
		a.usable[i], a.whole[i] = claim.Usable(), claim.Whole() && inForce.Whole()
	}
	return a
}

// claimIndex returns a resource's place in consent.Claimed, or -1 for an exported kind.
func claimIndex(resource schema.GroupResource) int { return slices.Index(consent.Claimed[:], resource) }

// shows reports whether the tenant lets us use a kind. kcp v0.26 does not always enforce that itself.
func (a access) shows(resource schema.GroupResource) bool {
	i := claimIndex(resource)
	return i < 0 || a.usable[i]
}

func (a access) showsAll(resource schema.GroupResource) bool {
	i := claimIndex(resource)
	return i < 0 || a.whole[i]
}

// ClaimGap says what a workspace's binding keeps from us of a kind.
func (u *Upstream) ClaimGap(cluster string, resource schema.GroupResource) string {
	if b, bound, _ := u.binding(cluster); bound && claimIndex(resource) >= 0 {
		return b.claims.On(resource.String()).Gap()
	}
	return ""
}

// Binding returns a workspace's APIBinding if it stands, is in force and accepts the claim on namespaces, or else nil.
func (u *Upstream) Binding(cluster string) *kube.Object {
	b, bound, _ := u.binding(cluster)
	if !bound || !b.shows(kube.Namespaces) {
		return nil
	}
	source, _ := u.config.Sources.Get(kube.Key{Resource: kube.APIBindings, Cluster: cluster, Name: b.name})
	// kcp shows a new binding at once, but refuses every request to its workspace until it has found the export.
	if source.Object == nil || kube.Field[struct {
		Export string `json:"apiExportClusterName"`
	}](source.Object, "status").Export == "" {
		return nil
	}
	return source.Object
}

func (u *Upstream) binding(cluster string) (b binding, bound, released bool) {
	u.mu.RLock()
	defer u.mu.RUnlock()
	b, bound = u.bindings[cluster]
	_, released = u.released[cluster]
	return b, bound, released
}

// bindingChanged reports whether the change matters to the workspace's objects.
func (u *Upstream) bindingChanged(event upstream.Event) bool {
	cluster := event.Key.Cluster
	u.mu.Lock()
	defer u.mu.Unlock()
	cached, _ := u.config.Sources.Get(event.Key)
	u.schemas.update(event.Key, cached.Object)
	// A workspace can bind one export twice. It is served while either stands.
	var standing *kube.Object
	for _, source := range u.config.Sources.List(kube.APIBindings, cluster, "") {
		if source.DeletionTimestamp == nil && (standing == nil || source.CreatedBefore(standing)) {
			standing = source.Object
		}
	}
	old, wasBound := u.bindings[cluster]
	if standing == nil {
		delete(u.bindings, cluster)
		maps.DeleteFunc(u.released, func(_ string, at time.Time) bool { return time.Since(at) > releaseMemory })
		if event.Latest().DeletionTimestamp != nil {
			u.released[cluster] = time.Now()
		}
		return true
	}
	delete(u.released, cluster)
	if next := accessOf(standing); !wasBound || next != old.access {
		u.bindings[cluster] = binding{access: next, name: standing.Name, claims: consent.Of(standing), since: time.Now()}
		return true
	}
	return false
}

// claimIssues names the workspaces that do not accept every claim in full.
func (u *Upstream) claimIssues(issues map[string]health.Issue) {
	u.mu.RLock()
	defer u.mu.RUnlock()
	for cluster, b := range u.bindings {
		if gaps := b.claims.Gaps(); gaps != "" {
			issues["claims of "+cluster] = health.Issue{
				Condition: workload.ConditionSyncing, Reason: "ClaimNotAccepted",
				Message: fmt.Sprintf("APIBinding %s in workspace %s %s, so the copies of what it hides are left as they are. "+
					"Its tenant can run `kubectl kcp workload bind` again", b.name, cluster, gaps),
			}
		}
	}
}
