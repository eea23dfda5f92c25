package workload

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"time"

	"k8s.io/apimachinery/pkg/types"
)

// Placement is the placer's decision for one tenant namespace on current kcp.
// It is stored on the namespace, where the tenant can edit it. So a target takes
// the namespace only with a grant, and gives it up only for a seal, neither of
// which a tenant can compute.
type Placement struct {
	// Target runs the namespace and reports its status. It is nil when there is none.
	Target *Grant `json:"target,omitempty"`
	// Next is starting copies, and takes over once they are ready.
	Next *Grant `json:"next,omitempty"`
	// Reason says why the namespace has no target, is moving, or cannot move.
	Reason string `json:"reason,omitempty"`
	// Orphaned is true when Target was detached with its copies left running.
	Orphaned bool `json:"orphaned,omitempty"`
	// Unfit is true while no target has room. Syncers then keep its objects whole, for the placer to add up.
	Unfit bool `json:"unfit,omitempty"`
	// Arrival is the one part that Next writes, and not the placer.
	Arrival Arrival `json:"arrival,omitzero"`
	// Selector is the last one that could be read. It holds while the tenant's cannot.
	Selector string `json:"selector,omitempty"`
	// Volumes is the last AnnotationVolumes that Target was there to vouch for.
	Volumes bool `json:"volumes,omitempty"`
	// Serial grows with each change of Target or Next, so that an old decision cannot pass for the current one.
	Serial int64 `json:"serial,omitempty"`
	// Seal covers the namespace, Target, Next and Serial. It names the target whose UID is its key.
	Seal Grant `json:"seal,omitzero"`
}

// Arrival says how far the next target has come.
type Arrival struct {
	Ready bool `json:"ready,omitempty"`
	// Awaiting names something that is not ready.
	Awaiting string `json:"awaiting,omitempty"`
}

// Names reports whether a target runs the namespace or is about to.
func (p Placement) Names(target string) bool {
	return p.Target != nil && p.Target.Name == target || p.Next != nil && p.Next.Name == target
}

// Annotations that steer placement on current kcp.
const (
	// AnnotationExclude, when "true" on a namespace, keeps it off every cluster.
	AnnotationExclude = "workload.kcp.io/exclude"
	// AnnotationMovable, when "true" on a namespace or on its SyncTarget, lets it move although it holds volumes.
	AnnotationMovable = "workload.kcp.io/movable"
	// AnnotationSpread, when "true" on an APIBinding, has each of the workspace's namespaces placed by itself.
	AnnotationSpread = "workload.kcp.io/spread"
	// AnnotationElastic, when "true" on a SyncTarget, says that its cluster grows when pods do not fit.
	AnnotationElastic = "workload.kcp.io/elastic"
	// AnnotationVolumes is set to "true" by the syncer on a namespace that has volume claims in its cluster.
	AnnotationVolumes = "workload.kcp.io/volumes"
	// AnnotationFailoverAfter, on a SyncTarget, is how long it may be not ready before its namespaces move, or "never".
	AnnotationFailoverAfter = "workload.kcp.io/failover-after"
	// AnnotationHandoverTimeout, on a SyncTarget, is how long a leaving namespace waits to be ready elsewhere.
	AnnotationHandoverTimeout = "workload.kcp.io/handover-timeout"
)

// The defaults of AnnotationFailoverAfter and AnnotationHandoverTimeout.
const (
	DefaultFailoverAfter   = 5 * time.Minute
	DefaultHandoverTimeout = 5 * time.Minute
)

// IsSystemNamespace reports whether a tenant's namespace is one of those that are never placed.
func IsSystemNamespace(name string) bool {
	return name == "kube-system" || name == "kube-public" || name == "kube-node-lease" || name == "kcp-system"
}

// Grant gives one namespace to one target.
type Grant struct {
	Name  string `json:"name"`
	Proof string `json:"proof"`
}

// PlacementAnnotation returns the key under which the target's location stores placements.
func (id Identity) PlacementAnnotation() string { return AnnotationPlacementPrefix + id.Cluster }

// Grant gives a namespace to the target. Its key is the target's UID, which
// only those who may read the location workspace or the cluster know.
func (id Identity) Grant(cluster string, namespace types.UID) Grant {
	mac := hmac.New(sha256.New, []byte(id.UID))
	mac.Write([]byte(cluster + "/" + string(namespace)))
	return Grant{Name: id.Name, Proof: base64.RawURLEncoding.EncodeToString(mac.Sum(nil)[:16])}
}

// ParsePlacement reads a placement. It reports false for none, and for one
// that decides nothing, since neither is a reason to remove a workload.
func ParsePlacement(value string) (Placement, bool) {
	var p Placement
	if err := json.Unmarshal([]byte(value), &p); err != nil {
		return Placement{}, false
	}
	return p, p.Target != nil || p.Reason != ""
}

// String returns the annotation's value.
func (p Placement) String() string {
	data, _ := json.Marshal(p) // A struct of strings always encodes.
	return string(data)
}
