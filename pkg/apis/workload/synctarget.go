package workload

import (
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// SyncTargets is the resource that holds SyncTarget objects.
var SyncTargets = schema.GroupVersionResource{Group: "workload.kcp.io", Version: "v1alpha1", Resource: "synctargets"}

// SyncTarget is one registered cluster. It is cluster-scoped.
type SyncTarget struct {
	metav1.TypeMeta   `json:",inline"`
	metav1.ObjectMeta `json:"metadata,omitempty"`

	Spec   SyncTargetSpec   `json:"spec"`
	Status SyncTargetStatus `json:"status,omitzero"`
}

// SyncTargetSpec is what the operator asks of a target.
type SyncTargetSpec struct {
	// Unschedulable keeps new namespaces off the target. On kcp v0.11 it evicts too.
	Unschedulable bool `json:"unschedulable"`
	// EvictAfter is the time from which namespaces are moved off the target.
	EvictAfter          *metav1.Time      `json:"evictAfter,omitempty"`
	SupportedAPIExports []ExportReference `json:"supportedAPIExports,omitempty"`
	Cells               map[string]string `json:"cells,omitempty"`
}

// ExportReference names an APIExport. An empty path is the target's own workspace.
type ExportReference struct {
	Path   string `json:"path,omitempty"`
	Export string `json:"export"`
}

// SyncTargetStatus is what kcp and the syncer know of a target.
type SyncTargetStatus struct {
	Allocatable             corev1.ResourceList `json:"allocatable,omitempty"`
	Capacity                corev1.ResourceList `json:"capacity,omitempty"`
	Conditions              []Condition         `json:"conditions,omitempty"`
	SyncedResources         []SyncedResource    `json:"syncedResources,omitempty"`
	LastSyncerHeartbeatTime *metav1.Time        `json:"lastSyncerHeartbeatTime,omitempty"`
	VirtualWorkspaces       []VirtualWorkspace  `json:"virtualWorkspaces,omitempty"`
}

// States of a SyncedResource.
const (
	ResourcePending      = "Pending"
	ResourceAccepted     = "Accepted"
	ResourceIncompatible = "Incompatible"
)

// SyncedResource says whether a target serves one exported API. kcp v0.11
// decides that itself; on current kcp the target's syncer does.
type SyncedResource struct {
	Group        string   `json:"group,omitempty"`
	Resource     string   `json:"resource"`
	Versions     []string `json:"versions,omitempty"`
	IdentityHash string   `json:"identityHash,omitempty"`
	State        string   `json:"state,omitempty"`
}

// GroupResource names the API.
func (r SyncedResource) GroupResource() schema.GroupResource {
	return schema.GroupResource{Group: r.Group, Resource: r.Resource}
}

// VirtualWorkspace holds the URLs at which one kcp v0.11 shard serves the target.
type VirtualWorkspace struct {
	SyncerURL   string `json:"syncerURL"`
	UpsyncerURL string `json:"upsyncerURL"`
}

// Identity returns the target's identity.
func (t *SyncTarget) Identity() Identity {
	return Identity{Cluster: t.Annotations[AnnotationCluster], Name: t.Name, UID: t.UID}
}

// ResourceState returns the state of an exported API, or "" if it has none yet.
func (t *SyncTarget) ResourceState(resource schema.GroupResource) string {
	for _, r := range t.Status.SyncedResources {
		if r.GroupResource() == resource {
			return r.State
		}
	}
	return ""
}

// Condition returns the condition of that type, or the zero Condition.
func (t *SyncTarget) Condition(conditionType string) Condition {
	for _, c := range t.Status.Conditions {
		if c.Type == conditionType {
			return c
		}
	}
	return Condition{}
}
