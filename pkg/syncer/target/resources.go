package target

import (
	"context"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

// SetResources replaces the target's status.syncedResources, which must not become empty.
func (m *Monitor) SetResources(ctx context.Context, resources []workload.SyncedResource) error {
	return m.patchStatus(ctx, "", workload.SyncTargetStatus{SyncedResources: resources})
}

// SetCapacity has the next heartbeat say what the cluster can run, and how much of that is free.
func (m *Monitor) SetCapacity(capacity, free corev1.ResourceList) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.room.Capacity == nil && m.current.Status.Capacity == nil {
		m.requestCheck()
	}
	m.room.Capacity, m.room.Allocatable = capacity, free
}
