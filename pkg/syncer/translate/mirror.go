package translate

import (
	"encoding/json"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// Mirror is everything that the upstream image of an object in the cluster depends on.
//
// It has the fields that package mirrored lists. A pod spec is built up from what the tenant wrote,
// never trimmed down from the real one, so whatever the cluster injects, such as credentials, cannot show.
type Mirror struct {
	TargetKey string
	Key       kube.Key
	// Real is the object in the cluster.
	Real *kube.Object
	// ReplicaSet is Real or its owner, if either is a Deployment's ReplicaSet.
	ReplicaSet *kube.Object
	// SourceKey, Source and Copy are those of the workload that Real belongs to, if there is one.
	SourceKey    kube.Key
	Source, Copy *kube.Object
	// Shown is the mirror, if it exists.
	Shown *kube.Object
	// Pods, if set, knows the pods that Endpoints name.
	Pods interface {
		UIDOf(name string) types.UID
	}
	// Refusal is why the cluster has just refused the tenant's edit. It is nil if there was no edit.
	Refusal *string
	// FixedSchemas is true when kcp has the schemas of Kubernetes 1.24, and not the cluster's.
	FixedSchemas bool
}

func (m Mirror) kind() mirrored.Kind {
	kind, _ := mirrored.Of(m.Key.Resource)
	return kind
}

// Object returns the mirror without its name, owner and status.
func (m Mirror) Object() kube.Map {
	real, object := m.Real.Content("status"), kube.Map{}
	for _, field := range m.kind().Shown {
		if value := valueAt(real, field); value != nil {
			setAt(object, field, value)
		}
	}
	template, known := m.template()
	m.addTemplate(object, real, template, known)
	m.translateTargets(object)
	dropNulls(object)
	labels := portable(m.Real.Labels)
	labels[workload.LabelMirror] = m.TargetKey
	object["metadata"] = kube.Map{"labels": labels, "annotations": m.annotations(template, known)}
	child(object, "metadata", "annotations")[workload.AnnotationMirrorState] = m.stateOf(object).String()
	return object
}

// translateTargets names the pods behind Endpoints as the tenant knows them.
func (m Mirror) translateTargets(object kube.Map) {
	for _, target := range targetRefs(m.Key.Resource, object) {
		target["namespace"] = m.Key.Namespace
		delete(target, "resourceVersion")
		if delete(target, "uid"); m.Pods != nil {
			if uid := m.Pods.UIDOf(text(target, "name")); uid != "" {
				target["uid"] = string(uid)
			}
		}
	}
}

// shownAnnotations are the beginnings of those that Kubernetes sets, and that its clients read.
var shownAnnotations = []string{
	"kubernetes.io/change-cause", "deployment.kubernetes.io/", "batch.kubernetes.io/",
	"storageclass.kubernetes.io/is-default-class", "ingressclass.kubernetes.io/is-default-class", workload.AnnotationKeep,
}

// annotations keeps those that the tenant or Kubernetes itself set.
func (m Mirror) annotations(template kube.Map, known bool) kube.Map {
	annotations := kube.Map{}
	for key, value := range m.Real.Annotations {
		_, own := child(template, "metadata", "annotations")[key]
		if m.Key.Resource == kube.ReplicaSets && m.Source != nil {
			_, own = m.Source.Annotations[key]
		}
		switch {
		case key == revisionAnnotation:
			// Without a revision, kubectl cannot roll back to a template that is only an outline.
			if known {
				annotations[key] = value
			}
		case own && !isLocal(key), slices.ContainsFunc(shownAnnotations, func(start string) bool { return strings.HasPrefix(key, start) }):
			annotations[key] = value
		}
	}
	m.keepTenantsAnnotations(annotations)
	stamp := workload.MirrorStamp{Target: m.TargetKey, Name: m.Key.Name, In: m.Key.Cluster + "/" + m.Key.Namespace, UID: m.Real.UID}
	if !slices.Contains(kube.PodMakers, m.Key.Resource) {
		stamp.Kind = m.kind().Name
	}
	annotations[workload.AnnotationMirror] = stamp.String()
	return annotations
}

// keepTenantsAnnotations takes their values from the mirror. Taken from the real object, a tenant could read any by naming it.
func (m Mirror) keepTenantsAnnotations(annotations kube.Map) {
	if m.Shown == nil {
		return
	}
	refusal := m.Shown.Annotations[workload.AnnotationError]
	if m.Refusal != nil {
		refusal = *m.Refusal
	}
	if refusal != "" {
		annotations[workload.AnnotationError] = refusal
	}
	for key, value := range m.Shown.Annotations {
		if _, set := annotations[key]; !set && !isLocal(key) {
			annotations[key] = value
		}
	}
}

// Patch returns the merge patch that brings a mirror up to date outside its status, which is empty if nothing is amiss.
// It undoes the tenant's Edits, unless Real has taken them.
func (m Mirror) Patch(mirror *kube.Object) kube.Map {
	m.Shown = mirror
	wanted, current := m.Object(), mirror.Content("status")
	// kcp's own keys stay.
	for field, entries := range map[string]map[string]string{"labels": mirror.Labels, "annotations": mirror.Annotations} {
		kept := ensureChild(current, "metadata", field)
		for key, value := range entries {
			if _, ours := child(wanted, "metadata", field)[key]; ours || key == revisionAnnotation || key == workload.AnnotationError || !isLocal(key) {
				kept[key] = value
			}
		}
	}
	// A schema's defaults add fields, so a mirror that has all we want is in order unless we want less than we did.
	if within(wanted, current) && len(MergePatch(child(current, "metadata"), child(wanted, "metadata"))) == 0 {
		return kube.Map{}
	}
	return MergePatch(current, wanted)
}

// StatusPatch returns the merge patch that gives a mirror the real object's status.
func (m Mirror) StatusPatch(mirror *kube.Object) kube.Map {
	status, previous := kube.Field[kube.Map](m.Real, "status"), kube.Field[kube.Map](mirror, "status")
	if status == nil {
		return kube.Map{}
	}
	if dropNulls(status); m.FixedSchemas {
		status = oldPodStatus(status)
	}
	walk(status, func(holder kube.Map) {
		if message := text(holder, "message"); message != "" {
			holder["message"] = Message(message, m.Key, m.Source, m.Real.Namespace)
		}
		// These name the volumes that the cluster injected.
		delete(holder, "volumeMounts")
		if observed, ok := holder[observedField].(int64); ok {
			if holder[observedField] = mirror.Generation; observed < m.Real.Generation {
				holder[observedField] = mirror.Generation - 1
			}
		}
	})
	if unobserved(m.Key.Resource) && previous[observedField] != nil {
		status[observedField] = mirror.Generation
	}
	return MergePatch(previous, status)
}

// oldPodStatus leaves out the fields that kcp v0.11 would prune, and that we would then write again and again.
func oldPodStatus(status kube.Map) kube.Map {
	old := pick(status, "phase", "message", "reason", "nominatedNodeName", "hostIP", "podIP", "podIPs", "startTime", "qosClass")
	for _, condition := range items(status, "conditions") {
		appendItem(old, "conditions", pick(condition, "type", "status", "lastProbeTime", "lastTransitionTime", "reason", "message"))
	}
	for _, sort := range []string{"containerStatuses", "initContainerStatuses", "ephemeralContainerStatuses"} {
		for _, container := range items(status, sort) {
			appendItem(old, sort, pick(container, "name", "state", "lastState", "ready", "restartCount", "image", "imageID", "containerID", "started"))
		}
	}
	return old
}

// valueAt follows a path of fields with dots between them.
func valueAt(object kube.Map, path string) any {
	names := strings.Split(path, ".")
	return child(object, names[:len(names)-1]...)[names[len(names)-1]]
}

func setAt(object kube.Map, path string, value any) {
	names := strings.Split(path, ".")
	ensureChild(object, names[:len(names)-1]...)[names[len(names)-1]] = runtime.DeepCopyJSONValue(value)
}

func encode[T any](value T) string {
	data, _ := json.Marshal(value) // Every value here came from JSON, or is of an API type.
	return string(data)
}
