package kcp

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/util/retry"

	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Targets returns a client for the SyncTargets.
func (w *Workspace) Targets() remote.Client[workload.SyncTarget] {
	return remote.ClientFor[workload.SyncTarget](w.API, workload.SyncTargets, "")
}

// Target reads a SyncTarget. If there is none, the error names those that exist.
func (w *Workspace) Target(ctx context.Context, name string) (*workload.SyncTarget, error) {
	target, err := w.Targets().Get(ctx, name)
	if !apierrors.IsNotFound(err) {
		return target, err
	}
	return nil, fmt.Errorf("workspace %s has no sync target %q; %s", w.Path, name, w.targetHint(ctx))
}

func (w *Workspace) targetHint(ctx context.Context) string {
	if names := w.TargetNames(ctx); len(names) > 0 {
		return "it has " + strings.Join(names, ", ")
	}
	return "it has none at all, so check that it is the location workspace"
}

// TargetNames serves hints and completion, which can do without them.
func (w *Workspace) TargetNames(ctx context.Context) []string {
	targets, _ := w.Targets().List(ctx)
	var names []string
	for _, target := range targets {
		names = append(names, target.Name)
	}
	return names
}

// PatchTarget changes exactly this target, never a later namesake.
func (w *Workspace) PatchTarget(
	ctx context.Context, target *workload.SyncTarget, annotations, spec remote.Fields,
) (*workload.SyncTarget, error) {
	metadata := remote.Fields{"uid": target.UID}
	patch := remote.Fields{"metadata": metadata}
	if annotations != nil {
		metadata["annotations"] = annotations
	}
	if spec != nil {
		patch["spec"] = spec
	}
	patched, err := w.Targets().Patch(ctx, target.Name, patch)
	if err != nil {
		return nil, fmt.Errorf("updating sync target %s: %w", target.Name, err)
	}
	return patched, nil
}

// TargetsOf returns a location's targets, or none if we may not read them, as most tenants may not.
func (w *Workspace) TargetsOf(ctx context.Context, location string) []*workload.SyncTarget {
	other, err := w.At(w.Server + "/clusters/" + location)
	if err != nil {
		return nil
	}
	targets, _ := other.Targets().List(ctx)
	return targets
}

// IsDraining reports whether a target is cordoned, and its namespaces are told to leave.
func IsDraining(target *workload.SyncTarget) bool {
	return target.Spec.Unschedulable && target.Spec.EvictAfter != nil && !target.Spec.EvictAfter.After(time.Now())
}

// StartDraining cordons a target, and tells its namespaces to leave.
func (w *Workspace) StartDraining(ctx context.Context, target *workload.SyncTarget) error {
	_, err := w.PatchTarget(ctx, target, nil, remote.Fields{"unschedulable": true, "evictAfter": metav1.Now()})
	return err
}

// ForgetDetached drops the condition of a detach that was called off, which
// would otherwise pass for the end of the next one.
func (w *Workspace) ForgetDetached(ctx context.Context, target *workload.SyncTarget) error {
	if target.Condition(workload.ConditionDetached).Type == "" {
		return nil
	}
	return retry.RetryOnConflict(retry.DefaultBackoff, func() error {
		current, err := w.Targets().Get(ctx, target.Name)
		if err != nil {
			return err
		}
		conditions := slices.DeleteFunc(current.Status.Conditions,
			func(c workload.Condition) bool { return c.Type == workload.ConditionDetached })
		patch := remote.Fields{
			"metadata": remote.Fields{"resourceVersion": current.ResourceVersion}, "status": remote.Fields{"conditions": conditions},
		}
		_, err = w.Targets().Patch(ctx, target.Name, patch, "status")
		return err
	})
}
