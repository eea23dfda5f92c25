package isolation

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/syncer/syncer/internal/addresses"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/lifecycle"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// annotationLabels, on a namespace, lists the labels that we set, so that one which the operator drops is removed.
const annotationLabels = "workload.kcp.io/managed-labels"

// Admitted returns who may connect to tenants' pods, or nil if everybody may.
func (s Settings) Admitted() *netpolicy.Admitted {
	if !s.policy {
		return nil
	}
	admitted := &netpolicy.Admitted{Namespaces: s.selectors}
	for _, cidr := range s.cidrs {
		block := networkingv1.IPBlock{CIDR: cidr}
		if cidr == public {
			// Some network plugins match pods by address.
			block = networkingv1.IPBlock{CIDR: "0.0.0.0/0", Except: addresses.Private}
		}
		admitted.Blocks = append(admitted.Blocks, block)
	}
	return admitted
}

func (s Settings) quotaSpec() kube.Map {
	if !s.WantsQuota() {
		return nil
	}
	return toMap(&corev1.ResourceQuotaSpec{Hard: s.quota})
}

func toMap[T any](spec *T) kube.Map {
	content, _ := runtime.DefaultUnstructuredConverter.ToUnstructured(spec) // API types always convert.
	return content
}

// namespacePatch returns the labels and annotations to change, with nil for those to remove.
func (s Settings) namespacePatch(namespace *kube.Object, key kube.Key, tenantID string) (labels, annotations kube.Map) {
	// The tenant ID changes when a target is registered again, and policies and resolvers go by the new one.
	wanted := map[string]string{workload.LabelTenant: tenantID, workload.LabelWorkspace: key.Cluster, workload.LabelNamespace: key.Name}
	labels, annotations = kube.Map{}, kube.Map{}
	record := ""
	recorded := namespace.Annotations[annotationLabels]
	if namespace.Flag(workload.AnnotationIsolated) {
		maps.Copy(wanted, s.labels)
		record = s.Annotations()[annotationLabels]
	} else if !optedOut(namespace) {
		recorded = ""
	}
	for key, value := range wanted {
		if current, set := namespace.Labels[key]; !set || current != value {
			labels[key] = value
		}
	}
	for key := range namespace.Labels {
		if _, stays := wanted[key]; !stays && !reserved(key) && slices.Contains(strings.Split(recorded, ","), key) {
			labels[key] = nil
		}
	}
	if recorded != record {
		annotations[annotationLabels] = record
	}
	return labels, annotations
}

// optedOut takes a plain no. An annotation that is lost or mistyped must not take a namespace's isolation away.
func optedOut(namespace *kube.Object) bool {
	return lifecycle.SaysNo(namespace.Annotations[workload.AnnotationIsolated])
}
