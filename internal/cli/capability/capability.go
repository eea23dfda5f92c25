// Package capability says what a kcp does by itself. It is the one place where the
// plugin tells the generations of kcp apart: commands ask what the server can do.
package capability

import (
	"fmt"
	"slices"
)

// The group of exports and bindings, and the versions of it that the plugin can write.
const (
	APIsGroup = "apis.kcp.io"
	V1alpha1  = "v1alpha1"
	V1alpha2  = "v1alpha2"
)

// Set is what one kcp does. The zero value leaves everything to the syncers, as current kcp does.
type Set struct {
	// WorkloadKinds means that every workspace serves SyncTargets and APIResourceImports. Otherwise sync installs them.
	WorkloadKinds bool
	// PublishesAPIs means that kcp makes exports from the imports, and judges each target's against those that it names.
	PublishesAPIs bool
	// PlacesNamespaces means that kcp places namespaces by a tenant's Placement, and says where in labels.
	PlacesNamespaces bool
	// EvictsAtOnce means that a cordon or a drain takes every namespace off a target without a handover.
	EvictsAtOnce bool
	// SyncerWorkspaces means that each target has a virtual workspace of its own, as the stock syncer needs. It shows what is
	// placed there, without claims or bindings, and takes only status and finalizers. Otherwise all use that of the export.
	SyncerWorkspaces bool
	// ReleasesFinalizers means that kcp removes a deleted target's finalizers from the tenants' objects.
	ReleasesFinalizers bool
	// WithholdsPods means that tenants can create Pods, but that kcp hands none to a syncer.
	WithholdsPods bool
	// APIsVersion is the version of APIsGroup for exports and bindings: the newest, since a write at an older one loses fields.
	APIsVersion string
}

// V011 is kcp v0.11.
var V011 = Set{
	WorkloadKinds: true, PublishesAPIs: true, PlacesNamespaces: true, EvictsAtOnce: true,
	SyncerWorkspaces: true, ReleasesFinalizers: true, WithholdsPods: true, APIsVersion: V1alpha1,
}

// Of goes by what a workspace serves, since version numbers depend on how a server was built.
func Of(groupVersions []string) (Set, error) {
	for _, version := range []string{V1alpha2, V1alpha1} {
		switch {
		case !slices.Contains(groupVersions, APIsGroup+"/"+version):
		case slices.Contains(groupVersions, "scheduling.kcp.io/v1alpha1"):
			return V011, nil
		default:
			return Set{APIsVersion: version}, nil
		}
	}
	return Set{}, fmt.Errorf("the server offers neither %s nor %s of %s; it must be kcp v0.11, or v0.26 or later",
		V1alpha1, V1alpha2, APIsGroup)
}

// NeedsLocationLease reports whether the syncers elect one to do for the whole location what kcp does not.
func (s Set) NeedsLocationLease() bool { return !s.PublishesAPIs || !s.PlacesNamespaces }

// Withholds reports whether a resource, written PLURAL.GROUP, never reaches a syncer although tenants have it.
func (s Set) Withholds(resource string) bool { return s.WithholdsPods && resource == "pods" }

func (s Set) String() string {
	if s == V011 {
		return "kcp v0.11, which publishes APIs and places namespaces itself"
	}
	return "current kcp, where the syncers publish APIs and place namespaces"
}
