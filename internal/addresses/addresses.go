// Package addresses judges those to which tenants may point hand-written Endpoints.
package addresses

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/syncer/syncer/internal/kube"
)

// Private are the IPv4 ranges from which clusters take their pods' addresses.
var Private = []string{"10.0.0.0/8", "100.64.0.0/10", "172.16.0.0/12", "192.168.0.0/16", "198.18.0.0/15", "240.0.0.0/4"}

// The kinds that tell a cluster's own ranges.
var (
	Nodes        = schema.GroupResource{Resource: "nodes"}
	ServiceCIDRs = networkingv1.Resource("servicecidrs")
)

// freshness is how long the cluster's ranges are remembered. Few tenants write Endpoints, so they are not watched.
const freshness = time.Minute

// Checker is safe for several goroutines.
type Checker struct {
	// Allowed are the operator's exceptions.
	Allowed []netip.Prefix
	// Cluster is nil if RBAC does not let us read its ranges.
	Cluster *kube.Client

	mu     sync.Mutex
	ranges []netip.Prefix
	read   time.Time
}

// ParseRanges reads the operator's exceptions.
func ParseRanges(texts []string) (ranges []netip.Prefix, err error) {
	for _, text := range texts {
		prefix, err := netip.ParsePrefix(strings.TrimSpace(text))
		if err != nil {
			return nil, fmt.Errorf("%q must be a range such as 10.20.0.0/16", text)
		}
		ranges = append(ranges, prefix)
	}
	return ranges, nil
}

// Objection says what an address is that tenants may not use, and is empty for one that they may.
// The operator's exceptions never open the cluster's own ranges.
func (c *Checker) Objection(ctx context.Context, address netip.Addr) (string, error) {
	holds := func(prefix netip.Prefix) bool { return prefix.Contains(address) }
	private, _ := ParseRanges(Private) // They are constants.
	if (!address.IsGlobalUnicast() || address.IsPrivate() || slices.ContainsFunc(private, holds)) && !slices.ContainsFunc(c.Allowed, holds) {
		return "a private address", nil
	}
	ranges, err := c.clusterRanges(ctx)
	if slices.ContainsFunc(ranges, holds) {
		return "an address of the cluster itself, which no setting allows", nil
	}
	return "", err
}

func (c *Checker) clusterRanges(ctx context.Context) ([]netip.Prefix, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.Cluster == nil || time.Since(c.read) < freshness {
		return c.ranges, nil
	}
	var ranges []netip.Prefix
	for _, resource := range []schema.GroupResource{Nodes, ServiceCIDRs} {
		page, err := kube.List(ctx, *c.Cluster, kube.Ref{Resource: resource.WithVersion("v1")}, kube.Selector{}, 0, "")
		if apierrors.IsNotFound(err) {
			continue // Kubernetes has ServiceCIDRs from 1.33.
		}
		if err != nil {
			return nil, fmt.Errorf("read the cluster's address ranges: %w", err)
		}
		for _, object := range page.Items {
			ranges = append(ranges, rangesOf(object)...)
		}
	}
	c.ranges, c.read = ranges, time.Now()
	return ranges, nil
}

// rangesOf reads a Node or a ServiceCIDR.
func rangesOf(object *kube.Object) (ranges []netip.Prefix) {
	texts := slices.Concat(kube.Field[corev1.NodeSpec](object, "spec").PodCIDRs, kube.Field[networkingv1.ServiceCIDRSpec](object, "spec").CIDRs)
	ranges, _ = ParseRanges(texts) // The cluster has validated them.
	for _, entry := range kube.Field[corev1.NodeStatus](object, "status").Addresses {
		if address, err := netip.ParseAddr(entry.Address); err == nil {
			ranges = append(ranges, netip.PrefixFrom(address, address.BitLen()))
		}
	}
	return ranges
}
