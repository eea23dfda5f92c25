package register

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/syncer/syncer/internal/cli/capability"
	"github.com/syncer/syncer/internal/cli/kcp"
	"github.com/syncer/syncer/internal/cli/remote"
	"github.com/syncer/syncer/internal/cli/syncsettings"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// update returns the settings with this run's flags applied.
func (o *syncOptions) update(s syncsettings.Settings) (syncsettings.Settings, error) {
	if s.OwnKubeconfig && !o.changed("kcp-kubeconfig") {
		return s, fmt.Errorf("this target was registered with --kcp-kubeconfig; give it again, " +
			"or give --kcp-kubeconfig='' to go back to a token")
	}
	if o.replaceResources {
		s.Resources, s.Shown = nil, nil
	}
	s = s.With(o.resources, o.shown)
	s.OwnKubeconfig = o.kcpKubeconfig != ""
	if o.changed("kcp-user") || !s.OwnKubeconfig {
		s.KCPUser = o.kcpUser
	}
	if o.changed("namespace") {
		s.Namespace = o.namespace
	}
	if o.changed("kcp-namespace") {
		s.KCPNamespace = o.kcpNamespace
	}
	if o.changed("relay-events") {
		s.RelayEvents = o.relayEvents
	}
	if o.changed("gateway") {
		s.Gateway = o.gateway
	}
	if o.changed("admission") {
		s.NoAdmission = !o.admission
	}
	if o.changed("syncer-arg") {
		s.SyncerArgs = o.extraArgs
	}
	if o.changed("qps") {
		s.QPS = o.qps
	}
	if o.changed("burst") {
		s.Burst = o.burst
	}
	if o.changed("replicas") {
		s.Replicas = o.replicas
	}
	if s.Replicas > 1 && !syncsettings.ElectsLeader(s.SyncerArgs) {
		if o.changed("replicas") {
			return s, fmt.Errorf("--replicas=%d: with --leader-elect=false they would all sync at once; use --replicas=1, "+
				"or drop that --syncer-arg", s.Replicas)
		}
		s.Replicas = 1
	}
	return s, nil
}

// supportedExports decides spec.supportedAPIExports.
func (o *syncOptions) supportedExports(
	can capability.Set, existing []workload.ExportReference, s syncsettings.Settings,
) []workload.ExportReference {
	own := workload.ExportReference{Export: workload.ExportName}
	if !can.PublishesAPIs {
		return []workload.ExportReference{own}
	}
	exports := slices.Clone(existing)
	if o.changed("apiexports") {
		exports = nil
		for _, export := range o.exports {
			exports = append(exports, workload.ExportReference{Path: export.Path, Export: export.Name})
		}
	} else if len(exports) == 0 {
		exports = []workload.ExportReference{{Path: kcp.RootCompute.Path, Export: kcp.RootCompute.Name}}
	}
	if (len(s.Resources) > 0 || len(exports) == 0) && !slices.Contains(exports, own) {
		exports = append(exports, own)
	}
	return exports
}

// register creates or updates the SyncTarget.
func (o *syncOptions) register(ctx context.Context, w *kcp.Workspace, name string) (*workload.SyncTarget, syncsettings.Settings, error) {
	target, err := w.Targets().Get(ctx, name)
	if apierrors.IsNotFound(err) {
		target, err = &workload.SyncTarget{
			TypeMeta: remote.TypeMeta(workload.SyncTargets, "SyncTarget"), ObjectMeta: metav1.ObjectMeta{Name: name},
		}, nil
	}
	if err != nil {
		return nil, syncsettings.Settings{}, fmt.Errorf("reading sync target %s: %w", name, err)
	}
	if target.DeletionTimestamp != nil {
		return nil, syncsettings.Settings{}, fmt.Errorf("sync target %s is being deleted; run this again once it is gone", name)
	}
	s, err := earlierSettings(ctx, w, target)
	if !w.Can.PublishesAPIs {
		s = s.WithNewDefaults()
	}
	if err == nil {
		s, err = o.update(s)
	}
	if err != nil {
		return nil, s, err
	}
	if target, err = o.writeTarget(ctx, w, target, s); err != nil {
		return nil, s, fmt.Errorf("writing sync target %s: %w", name, err)
	}
	s.Namespace = cmp.Or(s.Namespace, target.Identity().SyncerID())
	return target, s, nil
}

func (o *syncOptions) writeTarget(ctx context.Context, w *kcp.Workspace, target *workload.SyncTarget, s syncsettings.Settings,
) (_ *workload.SyncTarget, err error) {
	exports := o.supportedExports(w.Can, target.Spec.SupportedAPIExports, s)
	if target.UID == "" {
		w.Notef("Creating sync target %s in %s.", target.Name, w.Path)
		target.Spec.SupportedAPIExports = exports
		if target.Annotations, err = locationsQuota(ctx, w); err != nil {
			return nil, err
		}
		if target, err = w.Targets().Create(ctx, target); err != nil {
			return nil, err
		}
	}
	annotations := remote.Fields{workload.AnnotationSettings: s.Encode(target.Identity())}
	spec := remote.Fields{"supportedAPIExports": exports}
	switch detach := lifecycle.ReadDetach(target.Annotations); {
	case detach == lifecycle.DetachUnknown:
		// No detach has drained the target, so a cordon or a drain is the operator's own.
		w.Notef("Removing the unreadable annotation %s from %s.", workload.AnnotationDetach, target.Name)
		annotations[workload.AnnotationDetach] = nil
	case detach.Begun():
		w.Notef("Calling off the unfinished detach of %s.", target.Name)
		annotations[workload.AnnotationDetach], spec["unschedulable"], spec["evictAfter"] = nil, false, nil
	}
	target, err = w.Targets().Patch(ctx, target.Name, remote.Fields{
		"metadata": remote.Fields{"uid": target.UID, "labels": o.labelChanges, "annotations": annotations}, "spec": spec,
	})
	if err != nil {
		return nil, err
	}
	return target, w.ForgetDetached(ctx, target)
}

// locationsQuota returns the annotation by which a new target has the same quotas as the others.
func locationsQuota(ctx context.Context, w *kcp.Workspace) (map[string]string, error) {
	others, err := w.Targets().List(ctx)
	for _, other := range others {
		if text, set := other.Annotations[workload.AnnotationQuota]; set {
			return map[string]string{workload.AnnotationQuota: text}, nil
		}
	}
	return nil, err
}

// syncedResources returns the resources that the syncer needs rights to in the cluster.
func syncedResources(
	ctx context.Context, w *kcp.Workspace, target *workload.SyncTarget, s syncsettings.Settings, timeout time.Duration,
) ([]string, error) {
	if !w.Can.PublishesAPIs {
		return s.Resources, nil
	}
	// kcp v0.11 adds those of the target's exports, which only it can read.
	foreign := slices.ContainsFunc(target.Spec.SupportedAPIExports, func(e workload.ExportReference) bool { return e.Path != "" })
	var exported []string
	err := w.Await(ctx, timeout, func() (string, error) {
		current, err := w.Targets().Get(ctx, target.Name)
		if err != nil {
			return "", err
		}
		if foreign && len(current.Status.SyncedResources) == 0 {
			return "kcp to list the resources of the target's exports; check that --apiexports names exports that exist", nil
		}
		for _, resource := range current.Status.SyncedResources {
			exported = append(exported, resource.GroupResource().String())
		}
		return "", nil
	})
	// The right to create a kind that kcp withholds would go unused.
	return slices.DeleteFunc(sets.List(sets.New(slices.Concat(s.Resources, exported)...)), w.Can.Withholds), err
}
