package translate

import (
	"crypto/sha256"
	"encoding/base64"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// mirrorState is the value of workload.AnnotationMirrorState: digests of what we last wrote.
// A value that differs from its digest is the tenant's edit, and not the cluster's.
type mirrorState struct {
	// All covers everything outside the metadata.
	All string `json:"all"`
	// Writable is by the keys of Mirror.writable.
	Writable map[string]string `json:"writable,omitempty"`
}

func (s mirrorState) String() string { return encode(s) }

func digest(value any) string {
	sum := sha256.Sum256([]byte(encode(value)))
	return base64.RawURLEncoding.EncodeToString(sum[:6])
}

func (m Mirror) stateOf(object kube.Map) mirrorState {
	content := maps.Clone(object)
	delete(content, "metadata")
	state := mirrorState{All: digest(content), Writable: map[string]string{}}
	for key, value := range m.writable(object) {
		state.Writable[key] = digest(value)
	}
	return state
}

// operators reports whether an operator in the cluster made the object, and not a controller from the tenant's own template.
func (m Mirror) operators() bool { return m.Source != nil && !RunsPods(m.SourceKey.Resource) }

// writable returns the values that a tenant may change, by SORT/NAME.
// What an operator in the cluster made has none: it may have rights that the tenant lacks.
func (m Mirror) writable(object kube.Map) kube.Map {
	values, kind := kube.Map{}, m.kind()
	if m.operators() || !kind.Metadata {
		return values
	}
	for _, sort := range []string{"labels", "annotations"} {
		for key, value := range child(object, "metadata", sort) {
			if !isLocal(key) {
				values[sort+"/"+key] = value
			}
		}
	}
	for _, field := range kind.Writable {
		if value := valueAt(object, field); value != nil {
			values["field/"+field] = value
		}
	}
	for _, sort := range resizable {
		for _, container := range items(child(object, "spec"), sort) {
			if resources := child(container, "resources"); len(resources) > 0 {
				values[sort+"/"+text(container, "name")] = resources
			}
		}
	}
	return values
}

var resizable = []string{"containers", "initContainers"}

// Edits returns what a tenant has changed on a mirror: a merge patch for the real object, and a pod spec to resize it to.
func (m Mirror) Edits(mirror *kube.Object) (patch, resize kube.Map) {
	patch, resize = kube.Map{}, kube.Map{}
	var last mirrorState
	if json.Unmarshal([]byte(mirror.Annotations[workload.AnnotationMirrorState]), &last) != nil || last.All == "" {
		return patch, resize
	}
	values := m.writable(withEntries(mirror.Content("status"), mirror))
	for _, key := range slices.Sorted(maps.Keys(values)) {
		switch sort, name, _ := strings.Cut(key, "/"); {
		case last.Writable[key] == digest(values[key]):
		case sort == "field":
			setAt(patch, name, values[key])
		case slices.Contains(resizable, sort):
			appendItem(resize, sort, kube.Map{"name": name, "resources": values[key]})
		default:
			ensureChild(patch, "metadata", sort)[name] = values[key]
		}
	}
	// Tenants can forge the record, so it removes only a value that they know.
	for key := range m.writable(withEntries(kube.Map{}, m.Real)) {
		sort, name, _ := strings.Cut(key, "/")
		value := map[string]string{"labels": m.Real.Labels[name], "annotations": m.Real.Annotations[name]}[sort]
		if values[key] == nil && last.Writable[key] == digest(value) {
			ensureChild(patch, "metadata", sort)[name] = nil
		}
	}
	return patch, resize
}

// Acknowledgement returns the patch which records that a mirror's Edits have been passed on, and changes nothing else.
func (m Mirror) Acknowledgement(mirror *kube.Object) kube.Map {
	state := m.stateOf(withEntries(mirror.Content("status"), mirror))
	return kube.Map{"metadata": kube.Map{"annotations": kube.Map{workload.AnnotationMirrorState: state.String()}}}
}

// Gates returns the conditions that a tenant has set on a pod's source or mirror, for readiness gates that they declared in spec.
// Where the real pod's condition is newer, a controller in the cluster has set it.
func Gates(spec kube.Map, shown, real *kube.Object) (gates []corev1.PodCondition) {
	for _, gate := range items(spec, "readinessGates") {
		find := func(pod *kube.Object) (found corev1.PodCondition) {
			for _, condition := range kube.Field[corev1.PodStatus](pod, "status").Conditions {
				if string(condition.Type) == text(gate, "conditionType") {
					found = condition
				}
			}
			return found
		}
		// Those without a domain are the kubelet's.
		asked, has := find(shown), find(real)
		if strings.Contains(string(asked.Type), "/") && asked.Status != has.Status && !asked.LastTransitionTime.Before(&has.LastTransitionTime) {
			gates = append(gates, asked)
		}
	}
	return gates
}

// Gates is the function of that name, for a mirror.
func (m Mirror) Gates(mirror *kube.Object) []corev1.PodCondition {
	if m.Key.Resource != kube.Pods || m.operators() {
		return nil
	}
	return Gates(kube.Field[kube.Map](m.Real, "spec"), mirror, m.Real)
}
