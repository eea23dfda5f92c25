package translate

import (
	"slices"
	"strconv"

	appsv1 "k8s.io/api/apps/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	kjson "k8s.io/apimachinery/pkg/util/json"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// maxRecordedAnnotations leaves half of the room that Kubernetes allows to the tenant and the cluster.
const maxRecordedAnnotations = 128 << 10

// recordTemplate keeps the tenant's template beside the translated one. The cluster hands it on to a ReplicaSet or a
// ControllerRevision. From a translated template, `kubectl rollout undo` would write the cluster's settings into the source.
func recordTemplate(object kube.Map) {
	annotations, data := child(object, "metadata", "annotations"), encode(child(object, "spec", "template"))
	size := len(data)
	for key := range annotations {
		size += len(key) + len(text(annotations, key))
	}
	if size <= maxRecordedAnnotations {
		annotations[workload.AnnotationTemplate] = data
	}
}

// FromTenantsTemplate reports whether a controller has made a pod, ReplicaSet or Job from a template that we translated.
func FromTenantsTemplate(resource schema.GroupResource, object *kube.Object) bool {
	// An operator's `kubectl debug --copy-to` has the same spec, but no generated name.
	if !slices.Contains(kube.PodMakers, resource) || resource == kube.Pods && object.GenerateName == "" {
		return false
	}
	spec := child(child(object.Content("status"), podPaths[resource]...), "spec")
	return spec["automountServiceAccountToken"] == false && slices.ContainsFunc(items(spec, "containers"), func(container kube.Map) bool {
		return findItem(container, "env", "name", httpsPortVariable) != nil
	})
}

// Worthwhile is false for a ControllerRevision without the tenant's template, which is all that it is read for.
func (m Mirror) Worthwhile() bool {
	if m.Key.Resource != kube.Revisions {
		return true
	}
	_, known := m.template()
	return known
}

// template returns the tenant's pod template that Real was made from, if that is known.
func (m Mirror) template() (template kube.Map, known bool) {
	revision := m.ReplicaSet
	if m.Key.Resource == kube.Revisions {
		revision = m.Real
	} else if !RunsPods(m.Key.Resource) {
		return nil, false
	}
	if revision != nil && kjson.Unmarshal([]byte(revision.Annotations[workload.AnnotationTemplate]), &template) == nil && template != nil {
		return template, true
	}
	switch {
	case m.Source == nil && m.Shown != nil: // An orphan keeps what it has shown.
		return child(m.Shown.Content("status"), podPaths[m.Key.Resource]...), false
	case !RunsPods(m.SourceKey.Resource), revision != nil && (!m.current() || StampOf(m.Copy).Generation != m.Source.Generation):
		return nil, false
	}
	return child(m.Source.Content("status"), podPaths[m.SourceKey.Resource]...), true
}

// current reports whether the ReplicaSet or ControllerRevision is its workload's newest.
func (m Mirror) current() bool {
	if m.Key.Resource == kube.Revisions {
		return kube.Field[appsv1.StatefulSetStatus](m.Copy, "status").UpdateRevision == m.Real.Name
	}
	// A Deployment is given its revision only after the ReplicaSet has been made.
	return revisionOf(m.ReplicaSet) >= revisionOf(m.Copy)
}

// revisionOf is 0 for an object that has none.
func revisionOf(object *kube.Object) int {
	revision, _ := strconv.Atoi(object.Annotations[revisionAnnotation])
	return revision
}

func (m Mirror) addTemplate(object, real, template kube.Map, known bool) {
	path := podPaths[m.Key.Resource]
	switch {
	case m.Key.Resource == kube.Revisions && known:
		template["$patch"] = "replace"
		object["data"] = kube.Map{"spec": kube.Map{"template": template}}
	case m.Key.Resource == kube.ReplicaSets:
		ensureChild(object, "spec")["template"] = m.replicaSetTemplate(template, known, child(real, path...))
	case path != nil:
		ensureChild(object, path...)["spec"] = mirrorPodSpec(child(template, "spec"), child(child(real, path...), "spec"))
	}
	if m.Key.Resource == kube.Pods {
		ensureChild(object, "spec", "securityContext") // Kubernetes gives every pod one, and `kubectl debug` relies on that.
	}
}

func (m Mirror) replicaSetTemplate(template kube.Map, known bool, real kube.Map) kube.Map {
	if !known {
		template = kube.Map{"spec": mirrorPodSpec(nil, child(real, "spec"))}
	}
	if hash := m.Real.Labels[appsv1.DefaultDeploymentUniqueLabelKey]; hash != "" {
		ensureChild(template, "metadata", "labels")[appsv1.DefaultDeploymentUniqueLabelKey] = hash
	}
	// The cluster can roll a Deployment whose source has not changed, and Helm
	// waits for the oldest ReplicaSet that has the source's template.
	if known && m.Copy != nil && !m.current() && m.Real.Annotations[workload.AnnotationTemplate] == m.Copy.Annotations[workload.AnnotationTemplate] {
		ensureChild(template, "metadata", "annotations")[workload.AnnotationSuperseded] = "true"
	}
	return template
}

// mirrorPodSpec lists every real container, so that READY is true, but gives
// only the name, image, ports and size of one that the cluster added.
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
			own := findItem(written, field, "name", text(container, "name"))
			if own == nil {
				own = pick(container, "ports")
			}
			for name, value := range own {
				if shown[name] == nil {
					shown[name] = value
				}
			}
			appendItem(spec, field, shown)
		}
	}
	return spec
}
