package translate

import (
	"maps"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// AsWritten returns a pod that the cluster is about to make as its tenant's webhooks would see it on Kubernetes.
// Like a mirror it is built from the tenant's template. It reports false if that is not known.
func (m Mirror) AsWritten() (kube.Map, bool) {
	template, known := m.template()
	spec, real := child(template, "spec"), kube.Field[kube.Map](m.Real, "spec")
	if !known || spec == nil {
		return nil, false
	}
	// The pod's controller and Kubernetes' own admission have set these.
	maps.Copy(spec, pick(real, "hostname", "subdomain", "tolerations"))
	if nodes := child(real, "affinity", "nodeAffinity"); nodes != nil {
		ensureChild(spec, "affinity")["nodeAffinity"] = nodes
	}
	for _, volume := range items(real, "volumes") {
		if volume["persistentVolumeClaim"] != nil && findItem(spec, "volumes", "name", text(volume, "name")) == nil {
			appendItem(spec, "volumes", volume)
		}
	}
	spec["serviceAccountName"] = needsOf(spec).Account
	if findItem(real, "volumes", "name", accessVolume) != nil && findItem(spec, "volumes", "name", accessVolume) == nil {
		showToken(spec)
	}
	annotations := m.annotations(template, known)
	delete(annotations, workload.AnnotationMirror)
	return kube.Map{"apiVersion": "v1", "kind": "Pod", "spec": spec, "metadata": kube.Map{
		"name": m.Real.Name, "generateName": m.Real.GenerateName, "namespace": m.Key.Namespace,
		"labels": portable(m.Real.Labels), "annotations": annotations, "ownerReferences": m.Real.OwnerReferences,
	}}, true
}

// showToken adds the account's volume, which sidecar injectors look for and mount.
func showToken(spec kube.Map) {
	appendItem(spec, "volumes", kube.Map{"name": accessVolume, "projected": kube.Map{"sources": []any{kube.Map{"serviceAccountToken": kube.Map{"path": "token"}}}}})
	mountToken(spec)
}
