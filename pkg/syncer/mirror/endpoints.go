package mirror

import (
	"bytes"

	discoveryv1 "k8s.io/api/discovery/v1"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/translate"
)

// abandoned reports whether an object lists the pods of a tenant's Service that no longer has a selector. The cluster would
// leave it as it is, and its addresses would pass to other tenants' pods, where an ingress controller would follow them.
func (c *Controller) abandoned(key kube.Key, real *kube.Object) bool {
	name := key.Name
	switch {
	case key.Resource == kube.Endpoints && bytes.Contains(real.Raw("subsets"), []byte(`"targetRef"`)):
	case key.Resource == kube.EndpointSlices && real.Labels[discoveryv1.LabelManagedBy] == "endpointslice-controller.k8s.io":
		name = real.Labels[discoveryv1.LabelServiceName]
	default:
		return false
	}
	service, _ := c.config.Cluster.Copy(key.Sibling(kube.Services, name))
	return service != nil && !translate.SelectsPods(service)
}
