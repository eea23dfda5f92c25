package apiexport

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"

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

// consent is what a binding lets us see. Each array follows the order of claimed.
type consent struct {
	uid        types.UID
	generation int64
	accepted   [4]bool
	// whole marks a claim that is applied, and to all objects of its kind. Only
	// then does "not found" mean that there is no such object.
	whole [4]bool
}

type binding struct {
	consent
	name string
	// since is when we first saw this consent.
	since time.Time
}

// claim has the fields of both v1alpha1 and v1alpha2.
type claim struct {
	Group    string `json:"group"`
	Resource string `json:"resource"`
	State    string `json:"state"`
	All      bool   `json:"all"`
	Selector struct {
		MatchAll bool `json:"matchAll"`
	} `json:"selector"`
}

func consentOf(object *kube.Object) consent {
	c := consent{uid: object.UID, generation: object.Generation}
	spec := kube.Field[struct {
		Claims []claim `json:"permissionClaims"`
	}](object, "spec")
	status := kube.Field[struct {
		Applied []claim `json:"appliedPermissionClaims"`
	}](object, "status")
	for i, resource := range claimed {
		names := func(c claim) bool { return c.Group == resource.Group && c.Resource == resource.Resource }
		if at := slices.IndexFunc(spec.Claims, names); at >= 0 && spec.Claims[at].State == "Accepted" {
			c.accepted[i] = true
			c.whole[i] = (spec.Claims[at].All || spec.Claims[at].Selector.MatchAll) && slices.ContainsFunc(status.Applied, names)
		}
	}
	return c
}

// shows reports whether the tenant lets us use a kind. kcp v0.26 does not always enforce that itself.
func (c consent) shows(resource schema.GroupResource) bool {
	i := slices.Index(claimed, resource)
	return i < 0 || c.accepted[i]
}

func (c consent) showsAll(resource schema.GroupResource) bool {
	i := slices.Index(claimed, resource)
	return i < 0 || c.whole[i]
}

// Binding returns a workspace's APIBinding if it stands and accepts the claim on namespaces, or else nil.
func (u *Upstream) Binding(cluster string) *kube.Object {
	b, bound, _ := u.binding(cluster)
	if !bound || !b.shows(kube.Namespaces) {
		return nil
	}
	source, _ := u.config.Sources.Get(kube.Key{Resource: kube.APIBindings, Cluster: cluster, Name: b.name})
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
	if next := consentOf(standing); !wasBound || next != old.consent {
		u.bindings[cluster] = binding{consent: next, name: standing.Name, since: time.Now()}
		return true
	}
	return false
}

// claimIssues names the workspaces that do not accept every claim.
func (u *Upstream) claimIssues(issues map[string]health.Issue) {
	u.mu.RLock()
	defer u.mu.RUnlock()
	for cluster, b := range u.bindings {
		var missing []string
		for i, resource := range claimed {
			if !b.accepted[i] {
				missing = append(missing, resource.String())
			}
		}
		if len(missing) > 0 {
			issues["claims of "+cluster] = health.Issue{
				Condition: workload.ConditionSyncing, Reason: "ClaimNotAccepted",
				Message: fmt.Sprintf("APIBinding %s in workspace %s does not accept the claim on %s, so those copies are left as they are. "+
					"Its tenant can run `kubectl kcp workload bind` again", b.name, cluster, strings.Join(missing, ", ")),
			}
		}
	}
}
