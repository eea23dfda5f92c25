package target

import (
	"context"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// SetResources replaces the target's status.syncedResources, which must not become empty.
func (m *Monitor) SetResources(ctx context.Context, resources []workload.SyncedResource) error {
	return m.patchStatus(ctx, "", workload.SyncTargetStatus{SyncedResources: resources})
}
