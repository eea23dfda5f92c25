package translate

import (
	"fmt"
	"strings"

	networkingv1 "k8s.io/api/networking/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// adaptPolicy goes by Go's type, unlike the other kinds: a field that we do not know could admit another tenant.
func adaptPolicy(in Input, object kube.Map) error {
	for _, prefix := range []string{workload.OpenPolicyPrefix, workload.ExposedPolicyPrefix} {
		if strings.HasPrefix(in.Key.Name, prefix) {
			return Refusal(fmt.Sprintf("names that begin with %q are those of the cluster's own policies: choose another", prefix))
		}
	}
	given := kube.Field[networkingv1.NetworkPolicySpec](in.Source, "spec")
	spec, err := netpolicy.Confine(given, in.scope())
	if err != nil {
		return Refusal(err.Error())
	}
	if openings := netpolicy.Openings(given); len(openings) > 0 {
		child(object, "metadata", "annotations")[workload.AnnotationOutside] = encode(openings)
	}
	object["spec"], err = runtime.DefaultUnstructuredConverter.ToUnstructured(&spec)
	return err
}

func (in Input) scope() netpolicy.Scope {
	if in.Scope == nil {
		return netpolicy.Scope{Workspace: netpolicy.Workspace{TenantID: in.Settings.Target.TenantID(in.Key.Cluster)}}
	}
	return in.Scope()
}
