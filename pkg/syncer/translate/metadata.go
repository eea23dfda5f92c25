package translate

import (
	"slices"
	"strings"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// revisionAnnotation is written by the cluster's Deployment controller.
const revisionAnnotation = "deployment.kubernetes.io/revision"

// localKeys are labels and annotations that mean something only on the side
// where they were written.
var localKeys = []string{
	workload.AnnotationSource, workload.AnnotationError, workload.AnnotationWarning, workload.AnnotationAllocated,
	workload.LabelMirror, workload.AnnotationMirror, workload.AnnotationMirrorState, workload.AnnotationTemplate, revisionAnnotation,
	workload.AnnotationAdopted, workload.AnnotationOutside,
	"pv.kubernetes.io/bind-completed", "pv.kubernetes.io/bound-by-controller", "volume.kubernetes.io/selected-node",
}

// localDomains are so for every key in them or in a subdomain.
var localDomains = []string{
	"internal.workload.kcp.io", "state.workload.kcp.io", "finalizers.workload.kcp.io", "status.workload.kcp.io",
	"spec-diff.workload.kcp.io", "internal.apis.kcp.io", "internal.kcp.io",
}

// kcpDomain is so for its own keys. kcp adds some of them to an object in one
// answer and not in the next, which would have its copy written again.
const kcpDomain = "kcp.io"

func isLocal(key string) bool {
	domain, _, _ := strings.Cut(key, "/")
	return strings.HasPrefix(key, kcpDomain+"/") || slices.Contains(localKeys, key) ||
		slices.ContainsFunc(localDomains, func(d string) bool { return domain == d || strings.HasSuffix(domain, "."+d) })
}

func portable(entries map[string]string) kube.Map {
	out := make(kube.Map, len(entries)+1)
	for key, value := range entries {
		if !isLocal(key) {
			out[key] = value
		}
	}
	return out
}

// copyMetadata leaves out owners and finalizers, which name things upstream.
func copyMetadata(in Input) kube.Map {
	labels, annotations := portable(in.Source.Labels), portable(in.Source.Annotations)
	labels[workload.LabelTarget] = in.Settings.TargetKey
	if revision := in.Source.Annotations[revisionAnnotation]; revision != "" && in.Key.Resource == kube.ReplicaSets {
		annotations[revisionAnnotation] = revision // A Deployment that adopts it counts on from there.
	}
	metadata := kube.Map{"name": CopyName(in.Key.Resource, in.Key.Name), "labels": labels, "annotations": annotations}
	if in.Key.Namespace == "" {
		annotations[workload.AnnotationLocator] = workload.Locator{SyncTarget: in.Settings.Target, Cluster: in.Key.Cluster}.String()
	} else {
		metadata["namespace"] = in.Namespace(in.Key.Namespace)
	}
	return metadata
}
