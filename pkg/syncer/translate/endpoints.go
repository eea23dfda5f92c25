package translate

import (
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/apis/workload"
)

// SelectsPods reports whether the cluster keeps a Service's Endpoints by itself. service may be nil.
func SelectsPods(service *kube.Object) bool {
	return service != nil && len(kube.Field[corev1.ServiceSpec](service, "spec").Selector) > 0
}

// backends returns the entries of Endpoints or of an EndpointSlice, and none for any other kind.
func backends(resource schema.GroupResource, object kube.Map) (all []kube.Map) {
	if resource == kube.EndpointSlices {
		return items(object, "endpoints")
	}
	if resource == kube.Endpoints {
		for _, subset := range items(object, "subsets") {
			all = slices.Concat(all, items(subset, "addresses"), items(subset, "notReadyAddresses"))
		}
	}
	return all
}

func targetRefs(resource schema.GroupResource, object kube.Map) (targets []kube.Map) {
	for _, backend := range backends(resource, object) {
		if target := child(backend, "targetRef"); target != nil {
			targets = append(targets, target)
		}
	}
	return targets
}

// adaptEndpoints has each address checked. An ingress controller would otherwise take a tenant to any pod or node, past every policy.
func adaptEndpoints(in Input, object kube.Map) error {
	for _, backend := range backends(in.Key.Resource, object) {
		mapNamespace(in, child(backend, "targetRef"), "namespace")
		addresses := list(backend, "addresses")
		if in.Key.Resource == kube.Endpoints {
			addresses = []any{backend["ip"]}
		}
		for _, value := range addresses {
			address, err := netip.ParseAddr(fmt.Sprint(value))
			if err != nil || address.Zone() != "" {
				return Refusal(fmt.Sprintf("%.60q is not an IP address such as 192.0.2.40; for a host name use an ExternalName Service", fmt.Sprint(value)))
			}
			if in.CheckAddress != nil {
				if err := in.CheckAddress(address.Unmap()); err != nil {
					return err
				}
			}
		}
	}
	return nil
}

// tenantsName matches the names that the cluster's DNS has for whatever is in a tenant's namespace, and for any pod by its address.
var tenantsName = regexp.MustCompile(`\.` + workload.NamespacePrefix + `[0-9a-z]{12}(\.svc|\.pod|\.?$)|^[0-9a-f]*(-[0-9a-f]*){2,}\.[^.]+\.pod(\.|$)`)

// numeric matches the older ways to write an address, such as 10.1 or 0xa000001, which some resolvers take.
var numeric = regexp.MustCompile(`(^|\.)(\d+|0x[0-9a-f]+)\.?$`)

// checkExternalName is for ingress controllers, which follow such a name by the cluster's DNS, past every policy.
func checkExternalName(in Input, name string) error {
	name = strings.ToLower(name)
	if address, err := netip.ParseAddr(strings.TrimSuffix(name, ".")); err == nil && in.CheckAddress != nil {
		return in.CheckAddress(address.Unmap())
	} else if err != nil && (tenantsName.MatchString(name) || numeric.MatchString(name)) {
		return Refusal(fmt.Sprintf("the external name %.253q could lead to another tenant. For a Service of this workspace, write NAME.NAMESPACE.svc.cluster.local", name))
	}
	return nil
}
