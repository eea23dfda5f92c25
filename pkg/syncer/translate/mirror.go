package translate

import (
	"encoding/json"
	"strings"

	"k8s.io/apimachinery/pkg/runtime"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxRecordedAnnotations leaves half of the room that Kubernetes allows to the tenant and the cluster.
const maxRecordedAnnotations = 128 << 10

// recordTemplate keeps the tenant's template beside the translated one. From a
// translated template, `kubectl rollout undo` would write the cluster's settings into the source.
func recordTemplate(deployment kube.Map) {
	annotations := child(deployment, "metadata", "annotations")
	data, _ := json.Marshal(child(deployment, "spec", "template")) // It was decoded from JSON.
	size := len(data)
	for key := range annotations {
		size += len(key) + len(text(annotations, key))
	}
	if size <= maxRecordedAnnotations {
		annotations[workload.AnnotationTemplate] = string(data)
	}
}

// Mirror is everything that a read-only upstream Pod, ReplicaSet or Job depends on.
//
// Its spec is built up from what the tenant wrote, never trimmed down from the
// real object, so whatever the cluster injects, such as credentials, cannot show.
type Mirror struct {
	TargetKey string
	Key       kube.Key
	// Real is the object in the cluster.
	Real *kube.Object
	// ReplicaSet is Real or its owner, if either is a Deployment's ReplicaSet.
	ReplicaSet *kube.Object
	// SourceKey, Source and Copy are those of the workload that Real belongs to.
	SourceKey    kube.Key
	Source, Copy *kube.Object
}

// Object returns the mirror's labels, annotations and spec.
func (m Mirror) Object() kube.Map {
	template, known := m.template()
	real := kube.Field[kube.Map](m.Real, "spec")
	var spec kube.Map
	switch m.Key.Resource {
	case kube.Pods:
		spec = mirrorPodSpec(child(template, "spec"), real)
		ensureChild(spec, "securityContext") // Kubernetes gives every pod one, and `kubectl debug` relies on that.
	case kube.ReplicaSets:
		spec = pick(real, "replicas", "minReadySeconds", "selector")
		spec["template"] = m.replicaSetTemplate(template, known, child(real, "template"))
	default:
		spec = pick(real, "parallelism", "completions", "completionMode", "backoffLimit", "activeDeadlineSeconds", "suspend", "selector")
		spec["template"] = kube.Map{"spec": mirrorPodSpec(child(template, "spec"), child(real, "template", "spec"))}
	}
	dropNulls(spec)
	labels := portable(m.Real.Labels)
	labels[workload.LabelMirror] = m.TargetKey
	return kube.Map{"metadata": kube.Map{"labels": labels, "annotations": m.annotations(template, known)}, "spec": spec}
}

// template returns the tenant's pod template that Real was made from, if that is known.
func (m Mirror) template() (template kube.Map, known bool) {
	if m.ReplicaSet != nil {
		if kjson.Unmarshal([]byte(m.ReplicaSet.Annotations[workload.AnnotationTemplate]), &template) == nil && template != nil {
			return template, true
		}
		if !m.current() || StampOf(m.Copy).Generation != m.Source.Generation {
			return nil, false
		}
	}
	return child(m.Source.Content("status"), podPaths[m.SourceKey.Resource]...), true
}

func (m Mirror) current() bool {
	return m.ReplicaSet.Annotations[revisionAnnotation] == m.Copy.Annotations[revisionAnnotation]
}

func (m Mirror) replicaSetTemplate(template kube.Map, known bool, real kube.Map) kube.Map {
	if !known {
		template = kube.Map{"spec": mirrorPodSpec(nil, child(real, "spec"))}
	}
	const hashLabel = "pod-template-hash"
	if hash := m.Real.Labels[hashLabel]; hash != "" {
		ensureChild(template, "metadata", "labels")[hashLabel] = hash
	}
	// The cluster can roll a Deployment whose source has not changed, and Helm
	// waits for the oldest ReplicaSet that has the source's template.
	if known && !m.current() && m.Real.Annotations[workload.AnnotationTemplate] == m.Copy.Annotations[workload.AnnotationTemplate] {
		ensureChild(template, "metadata", "annotations")[workload.AnnotationSuperseded] = "true"
	}
	return template
}

// annotations keeps those that the tenant or Kubernetes itself set.
func (m Mirror) annotations(template kube.Map, known bool) kube.Map {
	annotations := kube.Map{}
	for key, value := range m.Real.Annotations {
		_, own := child(template, "metadata", "annotations")[key]
		if m.Key.Resource == kube.ReplicaSets {
			_, own = m.Source.Annotations[key]
		}
		switch {
		case key == revisionAnnotation:
			// Without a revision, kubectl cannot roll back to a template that is only an outline.
			if known {
				annotations[key] = value
			}
		case own && !isLocal(key), key == "kubernetes.io/change-cause",
			strings.HasPrefix(key, "deployment.kubernetes.io/"), strings.HasPrefix(key, "batch.kubernetes.io/"):
			annotations[key] = value
		}
	}
	stamp := workload.MirrorStamp{Target: m.TargetKey, Name: m.Key.Name, In: m.Key.Cluster + "/" + m.Key.Namespace, UID: m.Real.UID}
	annotations[workload.AnnotationMirror] = stamp.String()
	return annotations
}

// mirrorPodSpec lists every real container, so that READY is true, but gives
// only the name, image and size of one that the cluster added.
func mirrorPodSpec(template, real kube.Map) kube.Map {
	spec := kube.Map{}
	if template != nil {
		spec = runtime.DeepCopyJSON(template)
	}
	for name, value := range pick(real, "nodeName", "restartPolicy", "hostname", "subdomain") {
		spec[name] = value
	}
	for _, field := range []string{"initContainers", "containers", "ephemeralContainers"} {
		written := kube.Map{field: spec[field]}
		delete(spec, field)
		for _, container := range items(real, field) {
			shown := pick(container, "name", "image", "resources", "restartPolicy")
			if field == "ephemeralContainers" {
				shown = pick(container, "name", "image", "stdin", "tty", "targetContainerName") // kubectl needs them to attach.
			}
			for name, value := range findItem(written, field, "name", text(container, "name")) {
				if shown[name] == nil {
					shown[name] = value
				}
			}
			appendItem(spec, field, shown)
		}
	}
	return spec
}

func pick(from kube.Map, names ...string) kube.Map {
	picked := kube.Map{}
	for _, name := range names {
		if from[name] != nil {
			picked[name] = from[name]
		}
	}
	return picked
}

// Patch returns the merge patch that repairs a mirror outside its status, which is empty if nothing is amiss.
func (m Mirror) Patch(mirror *kube.Object) kube.Map {
	wanted := m.Object()
	// kcp's own keys stay. So do other annotations, which select nothing and may be a tenant's controller's.
	current := kube.Map{"spec": kube.Field[kube.Map](mirror, "spec"), "metadata": kube.Map{}}
	if m.Key.Resource == kube.Pods {
		ensureChild(current, "spec", "securityContext") // The schema's default fills it in, without a write.
	}
	for field, entries := range map[string]map[string]string{"labels": mirror.Labels, "annotations": mirror.Annotations} {
		kept := ensureChild(current, "metadata", field)
		for key, value := range entries {
			if _, ours := child(wanted, "metadata", field)[key]; ours || key == revisionAnnotation || field == "labels" && !isLocal(key) {
				kept[key] = value
			}
		}
	}
	return MergePatch(current, wanted)
}

// StatusPatch returns the merge patch that gives a mirror the real object's status.
func (m Mirror) StatusPatch(mirror *kube.Object) kube.Map {
	status := kube.Field[kube.Map](m.Real, "status")
	dropNulls(status)
	walk(status, func(holder kube.Map) {
		if message := text(holder, "message"); message != "" {
			holder["message"] = Message(message, m.Key, m.Source, m.Real.Namespace)
		}
		// These name the volumes that the cluster injected.
		delete(holder, "volumeMounts")
		if observed, ok := holder["observedGeneration"].(int64); ok {
			if holder["observedGeneration"] = mirror.Generation; observed < m.Real.Generation {
				holder["observedGeneration"] = mirror.Generation - 1
			}
		}
	})
	return MergePatch(kube.Field[kube.Map](mirror, "status"), status)
}
