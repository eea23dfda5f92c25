package spec

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	networkingv1 "k8s.io/api/networking/v1"

	"github.com/syncer/syncer/internal/addresses"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/internal/netpolicy"
	"github.com/syncer/syncer/pkg/apis/workload"
	"github.com/syncer/syncer/pkg/syncer/retry"
	"github.com/syncer/syncer/pkg/syncer/translate"
	"github.com/syncer/syncer/pkg/syncer/upstream"
)

// Network is what the operator has chosen of who may reach what. Its zero value isolates nothing.
type Network struct {
	Admitted *netpolicy.Admitted
	// Resolvers is nil when DNS is off.
	Resolvers func(cluster string) ([]netpolicy.Resolver, error)
	// Addresses, if set, judges those in hand-written Endpoints.
	Addresses *addresses.Checker
}

func (c *Controller) scope(key kube.Key, resolvers []netpolicy.Resolver) netpolicy.Scope {
	cluster, network := c.config.Cluster, c.config.Network
	scope := netpolicy.Scope{Workspace: netpolicy.Workspace{TenantID: c.config.Settings.Target.TenantID(key.Cluster)}, Resolvers: resolvers}
	for _, namespace := range c.config.Sources.List(kube.Namespaces, key.Cluster, "") {
		scope.Namespaces = append(scope.Namespaces,
			netpolicy.Namespace{Name: namespace.Name, Real: cluster.Namespace(key.Cluster, namespace.Name), Labels: namespace.Labels})
	}
	// One that is yet to be made will be isolated.
	if namespace := cluster.NamespaceObject(key.Cluster, key.Namespace); namespace == nil || namespace.Flag(workload.AnnotationIsolated) {
		scope.Admitted = network.Admitted
	}
	return scope
}

// resolvers returns those that a NetworkPolicy's copy may have to name.
func (c *Controller) resolvers(key kube.Key) ([]netpolicy.Resolver, error) {
	if key.Resource != kube.NetworkPolicies || c.config.Network.Resolvers == nil {
		return nil, nil
	}
	resolvers, err := c.config.Network.Resolvers(key.Cluster)
	return resolvers, explainResolver(err)
}

// explainResolver keeps the cluster's own words from the tenant.
func explainResolver(err error) error {
	if err == nil || errors.As(err, new(retry.Later)) {
		return err
	}
	return waitingFor{reason: "NoResolver", poll: patience,
		message: "the workspace's DNS Service cannot be made; the cluster's operator can see why on the SyncTarget"}
}

// wakeDependents queues the sources whose copies depend on another source of their workspace.
func (c *Controller) wakeDependents(event upstream.Event) {
	key, old, updated, sources := event.Key, event.Old, event.New, c.config.Sources
	switch {
	case key.Resource == kube.Namespaces && (old == nil || updated == nil || !maps.Equal(old.Labels, updated.Labels)):
		for _, resource := range sources.CopiedResources() {
			if translate.SelectsNamespaces(resource) {
				for _, source := range sources.List(resource, key.Cluster, "") {
					c.queue.Add(source.Key, event.Priority()) // A label that goes may end somebody's access, which must not wait.
				}
			}
		}
	case key.Resource == kube.NetworkPolicies && updated == nil:
		c.enqueue(sources.List(key.Resource, key.Cluster, key.Namespace)) // There may be room for one that was refused.
	case translate.RunsPods(key.Resource) && updated != nil && (old == nil || old.Generation != updated.Generation) && !c.isMirror(updated):
		if translate.TemplateOf(key.Resource, updated).LosesPortNames() || old != nil && translate.TemplateOf(key.Resource, old).LosesPortNames() {
			c.enqueue(sources.List(kube.Services, key.Cluster, key.Namespace))
		}
	}
}

func (c *Controller) isMirror(object *kube.Object) bool {
	_, mirror := object.Mirror()
	return mirror
}

// checkPolicyRoom refuses a policy if, with those before it, it would take too many of ours to leave its pods to it.
func (c *Controller) checkPolicyRoom(source upstream.Source) error {
	// One that is being admitted has no age yet.
	earlier := slices.DeleteFunc(c.config.Sources.List(kube.NetworkPolicies, source.Key.Cluster, source.Key.Namespace), func(policy upstream.Source) bool {
		return policy.Name == source.Name || !source.CreationTimestamp.IsZero() && source.CreatedBefore(policy.Object)
	})
	slices.SortFunc(earlier, func(a, b upstream.Source) int { return map[bool]int{true: -1, false: 1}[a.CreatedBefore(b.Object)] })
	var specs []networkingv1.NetworkPolicySpec
	for _, policy := range append(earlier[:min(len(earlier), netpolicy.MaxPolicies)], source) {
		specs = append(specs, kube.Field[networkingv1.NetworkPolicySpec](policy.Object, "spec"))
	}
	if netpolicy.LastFits(specs) {
		return nil
	}
	return translate.Refusal(fmt.Sprintf("the policies of this namespace select pods in too many ways. There may be %d, a podSelector may have %d labels and values, "+
		"and all together may divide the other pods into %d groups: select by the same few labels in each", netpolicy.MaxPolicies, netpolicy.MaxSize, netpolicy.MaxSelectors))
}

// namespaceCheck holds back an object that names a namespace which its workspace lacks. Any old copy goes on naming what it did.
func (c *Controller) namespaceCheck(source upstream.Source) func(string) error {
	return func(name string) error {
		if _, found := source.Shard.Get(kube.Key{Resource: kube.Namespaces, Cluster: source.Key.Cluster, Name: name}); found {
			return nil
		}
		return waitingFor{reason: "NamespaceMissing", poll: patience, message: fmt.Sprintf("it names the namespace %.63q, which this workspace lacks. "+
			"If you mean one of the cluster's, its operator must name that in --shared-namespaces", name)}
	}
}

func (c *Controller) addressCheck(ctx context.Context) func(netip.Addr) error {
	if c.config.Network.Addresses == nil {
		return nil
	}
	return func(address netip.Addr) error {
		objection, err := c.config.Network.Addresses.Objection(ctx, address)
		if objection != "" {
			return translate.Refusal(fmt.Sprintf("%s is %s. To reach your own pods, give the Service a selector. "+
				"For any other such address, the cluster's operator must name its range in --allow-endpoint-cidrs", address, objection))
		}
		return err
	}
}
