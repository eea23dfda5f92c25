// Package mirrored is the table of what tenants are shown of a cluster. One more kind is one more row.
package mirrored

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// Kind says which objects of a kind have mirrors, what those show, and which writes they take.
type Kind struct {
	Resource schema.GroupResource
	Name     string
	Tie      Tie
	Watch    Watch
	// Shown are the fields that a mirror has from the real object. A pod template is never among them: it is the tenant's own.
	Shown []string
	// Writable are those that a tenant may change through the mirror. Metadata allows that for labels and annotations.
	Writable []string
	Metadata bool
	// Deletable means that deleting the mirror deletes the real object. So it does for any that was orphaned.
	Deletable bool
}

// Tie says what makes an object in the cluster a tenant's.
type Tie int

// The ties.
const (
	// ByOwner needs a chain of owners that ends at a copy. What was made from a tenant's pod template stays theirs as an orphan.
	ByOwner Tie = iota
	// ByService needs a Service of the same name that has a selector.
	ByService
	// ByOrdinal is ByOwner, or else a name such as a StatefulSet gives to the claims that outlive it.
	// The mirror has no owner, so that kcp's garbage collector never deletes it.
	ByOrdinal
	// Offered is shown to every workspace.
	Offered
)

// Watch says when the cluster's objects of a kind are watched.
type Watch int

// The occasions.
const (
	// Always is for the kinds that warnings need, even where tenants do not have them.
	Always Watch = iota
	// IfExported is when tenants have the kind.
	IfExported
	// ForCustomKinds is when they have custom resources too. Only the operators of those make this kind.
	ForCustomKinds
	// OnRequest is when the location's operator names custom resources whose objects of this kind come back.
	OnRequest
)

var workloadFields = []string{"spec.replicas", "spec.minReadySeconds", "spec.selector"}

// Kinds has a row for each kind that can have mirrors.
var Kinds = []Kind{
	{Resource: kube.Pods, Name: "Pod", Metadata: true, Deletable: true},
	{Resource: kube.ReplicaSets, Name: "ReplicaSet", Shown: workloadFields, Writable: []string{"spec.replicas"}, Metadata: true},
	{
		Resource: kube.Jobs, Name: "Job", Writable: []string{"spec.parallelism", "spec.suspend"}, Metadata: true, Deletable: true,
		Shown: []string{
			"spec.parallelism", "spec.completions", "spec.completionMode", "spec.backoffLimit", "spec.activeDeadlineSeconds", "spec.suspend", "spec.selector",
		},
	},
	{Resource: kube.Revisions, Name: "ControllerRevision", Watch: IfExported, Shown: []string{"revision"}},
	{
		Resource: kube.Claims, Name: "PersistentVolumeClaim", Tie: ByOrdinal, Watch: IfExported,
		Shown:    []string{"spec.accessModes", "spec.resources", "spec.storageClassName", "spec.volumeMode", "spec.volumeName"},
		Writable: []string{"spec.resources.requests.storage"}, Metadata: true, Deletable: true,
	},
	{Resource: kube.Endpoints, Name: "Endpoints", Tie: ByService, Watch: IfExported, Shown: []string{"subsets"}},
	{Resource: kube.EndpointSlices, Name: "EndpointSlice", Watch: IfExported, Shown: []string{"addressType", "endpoints", "ports"}},
	{
		// Its parameters are left out, since they describe the operator's storage.
		Resource: kube.StorageClasses, Name: "StorageClass", Tie: Offered, Watch: IfExported,
		Shown: []string{"provisioner", "reclaimPolicy", "volumeBindingMode", "allowVolumeExpansion"},
	},
	{Resource: kube.IngressClasses, Name: "IngressClass", Tie: Offered, Watch: IfExported, Shown: []string{"spec.controller"}},
	{Resource: kube.Services, Name: "Service", Watch: ForCustomKinds, Shown: []string{"spec"}},
	{Resource: kube.Deployments, Name: "Deployment", Watch: ForCustomKinds, Shown: workloadFields},
	{Resource: kube.StatefulSets, Name: "StatefulSet", Watch: ForCustomKinds, Shown: workloadFields},
	{Resource: kube.DaemonSets, Name: "DaemonSet", Watch: ForCustomKinds, Shown: []string{"spec.selector"}},
	{Resource: kube.CronJobs, Name: "CronJob", Watch: ForCustomKinds, Shown: []string{"spec.schedule", "spec.suspend"}},
	{Resource: kube.Secrets, Name: "Secret", Watch: OnRequest, Shown: []string{"type", "data"}},
	{Resource: kube.ConfigMaps, Name: "ConfigMap", Watch: OnRequest, Shown: []string{"data", "binaryData"}},
}

// Of returns a resource's row.
func Of(resource schema.GroupResource) (Kind, bool) {
	if i := slices.IndexFunc(Kinds, func(k Kind) bool { return k.Resource == resource }); i >= 0 {
		return Kinds[i], true
	}
	return Kind{}, false
}

// Returns names the custom resources whose Secrets and ConfigMaps come back to tenants.
type Returns []schema.GroupResource

// From reports whether a resource is among them. There may be none at all.
func (r *Returns) From(resource schema.GroupResource) bool {
	return r != nil && slices.Contains(*r, resource)
}
