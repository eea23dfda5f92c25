package translate

import (
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/mirrored"
	"github.com/syncer/syncer/internal/quota"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// adaptQuota leaves to kcp the counts of the kinds that the cluster does not make for tenants. In the cluster they would keep out our own quota or policies.
func adaptQuota(in Input, spec kube.Map) error {
	if in.Key.Name == quota.Name || in.Key.Name == workload.IsolationName {
		return Refusal("this name is that of one of the cluster's own quotas: choose another")
	}
	maps.DeleteFunc(child(spec, "hard"), func(name string, _ any) bool {
		resource, counted := strings.CutPrefix(name, "count/")
		kind, made := mirrored.Of(schema.ParseGroupResource(resource))
		return slices.Contains([]string{"resourcequotas", "configmaps", "secrets"}, name) || counted && (!made || kind.Watch == mirrored.OnRequest)
	})
	return nil
}

// quotaStatus adds to kcp's own counts what only the cluster can tell.
func quotaStatus(status kube.Map, copied *kube.Object) kube.Map {
	if copied == nil {
		return status
	}
	for name, amount := range child(kube.Field[kube.Map](copied, "status"), "used") {
		if !strings.HasPrefix(name, "count/") && child(status, "hard")[name] != nil {
			ensureChild(status, "used")[name] = amount
		}
	}
	return status
}
