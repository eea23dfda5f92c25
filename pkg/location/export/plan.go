package export

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	apiresource "github.com/kcp-dev/kcp/sdk/apis/apiresource/v1alpha1"

	"github.com/syncer/syncer/internal/failure"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxNamedFields keeps a message short enough for a condition.
const maxNamedFields = 5

// offer is everything that decides how one resource is exported.
type offer struct {
	// targets names the active targets.
	targets []string
	// imports holds the resource's imports, by target.
	imports map[string][]*apiresource.APIResourceImport
	// exported is nil for a resource that tenants have never had.
	exported *api
}

// isActive reports whether the export must fit a target. One whose syncer has never run
// has imported nothing, and must not hold up the others.
func isActive(target *kube.Object) bool {
	status := kube.Field[workload.SyncTargetStatus](target, "status")
	return status.LastSyncerHeartbeatTime != nil && target.DeletionTimestamp == nil && !lifecycle.ReadDetach(target.Annotations).Begun()
}

// plan returns the API to export, which is nil if there is none yet, and what
// keeps it from being all that the targets serve.
func (o offer) plan() (*api, error) {
	missing := slices.DeleteFunc(slices.Clone(o.targets), func(target string) bool { return len(o.imports[target]) > 0 })
	switch {
	case len(missing) == len(o.targets):
		return o.exported, nil
	case len(missing) > 0 && o.exported == nil:
		return nil, failure.Errorf(ReasonWaiting,
			"not every target has imported it (missing: %s): install it there and name it in their --resources",
			strings.Join(missing, ", "))
	}
	next, err := o.common()
	if err != nil {
		return o.exported, err
	}
	var refused []string
	if o.exported != nil {
		if next, refused = evolve(o.exported, next); next == o.exported {
			return next, refusal(refused)
		}
	}
	if cut := next.chooseStorage(); len(cut) > 0 && len(refused) == 0 {
		return next, failure.Errorf(ReasonIncompatible, "objects are stored as %s, which lacks fields of %s: give one version the fields of all",
			next.storage, strings.Join(cut, ", "))
	}
	return next, refusal(refused)
}

// common returns what all the targets that have the resource accept.
func (o offer) common() (*api, error) {
	var result *api
	var agreed []string
	for _, target := range slices.Sorted(maps.Keys(o.imports)) {
		if !slices.Contains(o.targets, target) {
			continue
		}
		served, err := fromImports(o.imports[target])
		if err != nil {
			return nil, failure.Errorf(ReasonInvalidSchema, "%w", err)
		}
		if result == nil {
			result = served
		} else if err := result.intersect(served); err != nil {
			return nil, failure.Errorf(ReasonIncompatible, "targets %s and %s disagree: %w: install the same definition in each",
				strings.Join(agreed, ", "), target, err)
		}
		agreed = append(agreed, target)
	}
	return result, nil
}

func refusal(changes []string) error {
	if len(changes) == 0 {
		return nil
	}
	if extra := len(changes) - maxNamedFields; extra > 0 {
		changes = append(changes[:maxNamedFields:maxNamedFields], fmt.Sprintf("and %d more", extra))
	}
	return failure.Errorf(ReasonIncompatible,
		"tenants keep the earlier schema where the targets' would lose data (%s): undo that change in the cluster",
		strings.Join(changes, "; "))
}
