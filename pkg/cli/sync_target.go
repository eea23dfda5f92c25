package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/syncer/syncer/pkg/apis/workload"
)

const (
	exportName         = workload.ExportName
	annotationSettings = workload.AnnotationSettings
	defaultReplicas    = 2
)

// rootCompute is kcp v0.11's export of Deployments, Services, Ingresses and Pods.
var rootCompute = exportReference{Path: "root:compute", Name: exportName}

// settings are the choices of earlier runs of sync. Forgetting one would break
// the syncer that is running, so they are kept on the SyncTarget.
type settings struct {
	Resources     []string `json:"resources,omitempty"`
	Namespace     string   `json:"namespace,omitempty"`
	KCPNamespace  string   `json:"kcpNamespace"`
	Replicas      int32    `json:"replicas"`
	OwnKubeconfig bool     `json:"ownKubeconfig,omitempty"`
	KCPUser       string   `json:"kcpUser,omitempty"`
	RelayEvents   bool     `json:"relayEvents,omitempty"`
	SyncerArgs    []string `json:"syncerArgs,omitempty"`
}

// settingsOf returns the defaults where nothing is recorded, as on a target
// that the stock plugin registered.
func (f flavour) settingsOf(target *workload.SyncTarget) (settings, error) {
	s := settings{KCPNamespace: metav1.NamespaceDefault, Replicas: 1}
	if target.UID == "" {
		// Not for a target that has a syncer already: the stock one would be scaled up before it is replaced.
		s.Replicas = defaultReplicas
	}
	recorded, found := target.Annotations[annotationSettings]
	if !found && !f.legacy {
		s.Resources = slices.Clone(defaultResources)
	}
	if err := json.Unmarshal([]byte(cmp.Or(recorded, "{}")), &s); err != nil {
		return s, fmt.Errorf("annotation %s of sync target %s is damaged; remove it, and run sync with all its flags: %w", annotationSettings, target.Name, err)
	}
	return s, nil
}

// update returns the settings with this run's flags applied.
func (o *syncOptions) update(s settings) (settings, error) {
	if s.OwnKubeconfig && !o.changed("kcp-kubeconfig") {
		return s, fmt.Errorf("this target was registered with --kcp-kubeconfig; give it again, or give --kcp-kubeconfig='' to go back to a token")
	}
	if o.replaceResources {
		s.Resources = nil
	}
	s.Resources = sortedSet(s.Resources, o.resources)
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
	if o.changed("syncer-arg") {
		s.SyncerArgs = o.extraArgs
	}
	if o.changed("replicas") {
		s.Replicas = o.replicas
	}
	if s.Replicas > 1 && !electsLeader(s.SyncerArgs) {
		if o.changed("replicas") {
			return s, fmt.Errorf("--replicas=%d: with --leader-elect=false they would all sync at once; use --replicas=1, or drop that --syncer-arg", s.Replicas)
		}
		s.Replicas = 1
	}
	return s, nil
}

// supportedExports decides spec.supportedAPIExports.
func (o *syncOptions) supportedExports(f flavour, existing []workload.ExportReference, s settings) []workload.ExportReference {
	own := workload.ExportReference{Export: exportName}
	if !f.legacy {
		return []workload.ExportReference{own}
	}
	exports := slices.Clone(existing)
	if o.changed("apiexports") {
		exports = nil
		for _, export := range o.exports {
			exports = append(exports, workload.ExportReference{Path: export.Path, Export: export.Name})
		}
	} else if len(exports) == 0 {
		exports = []workload.ExportReference{{Path: rootCompute.Path, Export: rootCompute.Name}}
	}
	if (len(s.Resources) > 0 || len(exports) == 0) && !slices.Contains(exports, own) {
		exports = append(exports, own)
	}
	return exports
}

// register creates or updates the SyncTarget.
func (o *syncOptions) register(ctx context.Context, w *workspace, name string) (*workload.SyncTarget, settings, error) {
	target, err := w.targets().get(ctx, name)
	if apierrors.IsNotFound(err) {
		target, err = &workload.SyncTarget{TypeMeta: typeMeta(workload.SyncTargets, "SyncTarget"), ObjectMeta: metav1.ObjectMeta{Name: name}}, nil
	}
	if err != nil {
		return nil, settings{}, fmt.Errorf("reading sync target %s: %w", name, err)
	}
	if target.DeletionTimestamp != nil {
		return nil, settings{}, fmt.Errorf("sync target %s is being deleted; run this again once it is gone", name)
	}
	s, err := w.settingsOf(target)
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

func (o *syncOptions) writeTarget(ctx context.Context, w *workspace, target *workload.SyncTarget, s settings) (*workload.SyncTarget, error) {
	recorded, err := json.Marshal(s)
	if err != nil {
		return nil, err
	}
	exports := o.supportedExports(w.flavour, target.Spec.SupportedAPIExports, s)
	if target.UID == "" {
		w.notef("Creating sync target %s in %s.", target.Name, w.path)
		target.Spec.SupportedAPIExports = exports
		if target, err = w.targets().create(ctx, target); err != nil {
			return nil, err
		}
	}
	annotations, spec := fields{annotationSettings: string(recorded)}, fields{"supportedAPIExports": exports}
	_, detaching := target.Annotations[workload.AnnotationDetach]
	if detaching {
		w.notef("Calling off the unfinished detach of %s.", target.Name)
		annotations[workload.AnnotationDetach], spec["unschedulable"], spec["evictAfter"] = nil, false, nil
	}
	target, err = w.targets().patch(ctx, target.Name, fields{
		"metadata": fields{"uid": target.UID, "labels": o.labelChanges, "annotations": annotations}, "spec": spec,
	})
	if err != nil {
		return nil, err
	}
	return target, w.forgetDetached(ctx, target)
}

// syncedResources returns the resources that the syncer needs rights to in the cluster.
func (w *workspace) syncedResources(ctx context.Context, target *workload.SyncTarget, s settings, timeout time.Duration) ([]string, error) {
	if !w.legacy {
		return s.Resources, nil
	}
	// kcp v0.11 adds those of the target's exports, which only it can read.
	foreign := slices.ContainsFunc(target.Spec.SupportedAPIExports, func(e workload.ExportReference) bool { return e.Path != "" })
	var exported []string
	err := w.await(ctx, timeout, func() (string, error) {
		current, err := w.targets().get(ctx, target.Name)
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
	// It never hands Pods to a syncer, so the right to create them would go unused.
	return slices.DeleteFunc(sortedSet(s.Resources, exported), func(r string) bool { return r == "pods" }), err
}
