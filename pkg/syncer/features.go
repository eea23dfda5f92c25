package syncer

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/klog/v2"

	"github.com/syncer/syncer/internal/addresses"
	"github.com/syncer/syncer/internal/kube"
	"github.com/syncer/syncer/pkg/syncer/downstream"
	"github.com/syncer/syncer/pkg/syncer/isolation"
)

// features are the parts that the cluster's RBAC allows.
type features struct {
	election, autoscalers, children, restart, events, claims, drivers, ranges, capacity, webhooks bool
	isolation                                                                                     isolation.Rights
}

// feature is a part, and the rules without which it turns itself off.
type feature struct {
	name  string
	on    *bool
	rules []downstream.Rule
	// unwanted is true when the operator would not miss it, so its absence is not logged.
	unwanted bool
}

func (p *process) optionalFeatures() []feature {
	rules := func(verbs string, resources ...schema.GroupResource) (all []downstream.Rule) {
		for _, resource := range resources {
			all = append(all, downstream.Rule{Resource: resource, Verbs: strings.Fields(verbs)})
		}
		return all
	}
	f, rights := &p.features, &p.features.isolation
	all := []feature{
		{name: "leaving replicas to autoscalers", on: &f.autoscalers, rules: rules("list watch", kube.Autoscalers)},
		{name: "mirrors, and the warnings of pods", on: &f.children, rules: rules("list watch", downstream.ChildResources...)},
		{name: "restarting a pod whose mirror is deleted", on: &f.restart, rules: rules("delete", kube.Pods)},
		{name: "warnings from Events", on: &f.events, rules: rules("list watch", kube.CoreEvents)},
		{name: "sparing namespaces for the kept volume claims that are no copies", on: &f.claims, rules: rules("list watch", kube.Claims)},
		{name: "inline CSI volumes of drivers that --allow-csi-drivers does not name", on: &f.drivers, rules: rules("list watch", kube.CSIDrivers)},
		{
			name: "keeping Endpoints from the cluster's public addresses", on: &f.ranges, rules: rules("list", addresses.Nodes, addresses.ServiceCIDRs),
			unwanted: !slices.ContainsFunc(p.config.resources(), func(name string) bool { return strings.HasPrefix(name, kube.Endpoints.Resource) }),
		},
		{name: "reporting the cluster's capacity", on: &f.capacity, rules: rules("list", addresses.Nodes)},
		{name: "changing the labels of existing namespaces", on: &rights.PatchNamespaces, rules: rules("patch", kube.Namespaces)},
		{
			name: "NetworkPolicies", on: &rights.CreatePolicies, rules: rules("list watch create", kube.NetworkPolicies),
			unwanted: !p.isolation.WantsPolicy(),
		},
		{name: "changing existing NetworkPolicies, and opening exposed Services", on: &rights.ChangePolicies, rules: rules("patch delete", kube.NetworkPolicies)},
		{
			name: "quotas", on: &rights.Quotas, rules: rules("list watch create patch delete", kube.Quotas),
			unwanted: !p.isolation.WantsQuota(),
		},
	}
	if p.config.GatewayContext != "" {
		// The manifest leaves the right out for kcp v0.11, and where the operator has turned admission off.
		all = append(all, feature{name: "tenants' webhooks", on: &f.webhooks, rules: rules("list watch create patch delete", kube.MutatingWebhooks), unwanted: true})
	}
	if p.config.LeaderElect {
		all = append(all, feature{name: "leader election (run one replica only)", on: &f.election, rules: []downstream.Rule{{
			Resource: schema.GroupResource{Group: "coordination.k8s.io", Resource: "leases"},
			Verbs:    []string{"get", "create", "update"}, Namespace: p.config.Namespace,
		}}})
	}
	return all
}

// awaitCluster learns what our RBAC allows. It reports false if ctx ends first.
func (p *process) awaitCluster(ctx context.Context) bool {
	all := p.optionalFeatures()
	missing := make([]string, len(all))
	if !p.persist(ctx, clusterIssue, "ask the cluster what we may do", p.cluster, func() error { return p.review(ctx, all, missing) }) {
		return false
	}
	for i, f := range all {
		if *f.on = missing[i] == ""; !*f.on && !f.unwanted {
			klog.FromContext(ctx).Info("Feature is off for lack of RBAC in the cluster", "feature", f.name, "missing", missing[i])
		}
	}
	return true
}

// review fills in the rules that each feature lacks. Nothing syncs until it is
// done, so it asks about all at once, when the first has shown that the cluster answers.
func (p *process) review(ctx context.Context, all []feature, missing []string) error {
	ask := func(i int) (err error) {
		missing[i], err = downstream.Missing(ctx, p.cluster, all[i].rules...)
		return err
	}
	if err := ask(0); err != nil {
		return err
	}
	var group errgroup.Group
	for i := 1; i < len(all); i++ {
		group.Go(func() error { return ask(i) })
	}
	return group.Wait()
}
