// Package netpolicy gives tenants' NetworkPolicies the meaning that they would have in a cluster
// that held only their workspace, and says which pods the operator's own rule must leave to them. It is pure.
package netpolicy

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/syncer/syncer/pkg/apis/workload"
)

type peer = networkingv1.NetworkPolicyPeer

// Namespace is one of a workspace's.
type Namespace struct {
	// Name and Labels are the tenant's. Real is its name in the cluster.
	Name, Real string
	Labels     labels.Set
}

// Workspace is all that a tenant's selector of namespaces can mean.
type Workspace struct {
	TenantID   string
	Namespaces []Namespace
}

// Select returns the selector of the same namespaces in the cluster, whose labels are not the tenant's. It is nil if there are none.
func (w Workspace) Select(given *metav1.LabelSelector) (*metav1.LabelSelector, error) {
	selector, err := metav1.LabelSelectorAsSelector(given)
	if err != nil {
		return nil, fmt.Errorf("a selector of namespaces is not valid: %w", err)
	}
	own := &metav1.LabelSelector{MatchLabels: map[string]string{workload.LabelTenant: w.TenantID}}
	if selector.Empty() {
		return own, nil
	}
	var names []string
	for _, namespace := range w.Namespaces {
		if selector.Matches(labels.Merge(namespace.Labels, labels.Set{corev1.LabelMetadataName: namespace.Name})) {
			names = append(names, namespace.Real)
		}
	}
	if len(names) == 0 {
		return nil, nil
	}
	slices.Sort(names)
	return new(And(*own, requiring(corev1.LabelMetadataName, metav1.LabelSelectorOpIn, names...))), nil
}

// Admitted is who the operator lets connect to tenants' pods, besides their own workspace.
type Admitted struct {
	// Namespaces select among the cluster's own.
	Namespaces []metav1.LabelSelector
	Blocks     []networkingv1.IPBlock
}

var noTenants = requiring(workload.LabelTenant, metav1.LabelSelectorOpDoesNotExist)

// Peers returns everybody who may connect to a workspace's pods.
func (a Admitted) Peers(tenantID string) []peer {
	peers := []peer{{NamespaceSelector: &metav1.LabelSelector{MatchLabels: map[string]string{workload.LabelTenant: tenantID}}}}
	for _, selector := range a.Namespaces {
		peers = append(peers, peer{NamespaceSelector: new(And(selector, noTenants))})
	}
	return append(peers, blockPeers(a.Blocks)...)
}

// Scope is everything that a policy's copy depends on.
type Scope struct {
	Workspace
	// Admitted is nil where the operator does not isolate the namespace.
	Admitted *Admitted
	// Resolvers is empty where pods use the cluster's own DNS.
	Resolvers []Resolver
}

// Confine returns the spec of a policy's copy.
func Confine(given networkingv1.NetworkPolicySpec, scope Scope) (spec networkingv1.NetworkPolicySpec, err error) {
	spec = networkingv1.NetworkPolicySpec{PodSelector: given.PodSelector, PolicyTypes: typesOf(given)}
	// A rule that is left without peers would mean everybody, so it goes.
	for _, rule := range given.Ingress {
		open := len(rule.From) == 0 && scope.Admitted == nil
		if rule.From, err = scope.sources(rule.From); err != nil {
			return spec, err
		}
		if open || len(rule.From) > 0 {
			spec.Ingress = append(spec.Ingress, rule)
		}
	}
	for _, rule := range given.Egress {
		open, toResolver := len(rule.To) == 0, scope.resolverRules(rule)
		// Other tenants' pods guard themselves, so addresses stay as they are.
		if rule.To, err = scope.translate(rule.To, nil); err != nil {
			return spec, err
		}
		if open || len(rule.To) > 0 {
			spec.Egress = append(spec.Egress, rule)
		}
		spec.Egress = append(spec.Egress, toResolver...)
	}
	return spec, nil
}

// typesOf spells out Kubernetes' default, which would change with the rules that Confine drops.
func typesOf(spec networkingv1.NetworkPolicySpec) []networkingv1.PolicyType {
	switch {
	case len(spec.PolicyTypes) > 0:
		return spec.PolicyTypes
	case len(spec.Egress) > 0:
		return []networkingv1.PolicyType{networkingv1.PolicyTypeIngress, networkingv1.PolicyTypeEgress}
	}
	return []networkingv1.PolicyType{networkingv1.PolicyTypeIngress}
}

func (s Scope) sources(given []peer) ([]peer, error) {
	if s.Admitted != nil && (len(given) == 0 || slices.ContainsFunc(given, isEverywhere)) {
		return s.Admitted.Peers(s.TenantID), nil
	}
	return s.translate(given, s.Admitted)
}

// translate keeps within the limit, if there is one. It leaves a peer that makes no sense for the cluster to refuse.
func (s Scope) translate(given []peer, limit *Admitted) (peers []peer, err error) {
	for _, p := range given {
		switch {
		case p.NamespaceSelector != nil:
			own, err := s.Select(p.NamespaceSelector)
			if err != nil {
				return nil, err
			}
			for _, selector := range append([]*metav1.LabelSelector{own}, s.clustersOwn(*p.NamespaceSelector, limit)...) {
				if selector != nil {
					peers = append(peers, peer{NamespaceSelector: selector, PodSelector: p.PodSelector, IPBlock: p.IPBlock})
				}
			}
		case p.IPBlock != nil && p.PodSelector == nil && limit != nil:
			common, err := Overlap([]networkingv1.IPBlock{*p.IPBlock}, limit.Blocks)
			if err != nil {
				return nil, err
			}
			peers = append(peers, blockPeers(common)...)
		default:
			peers = append(peers, p)
		}
	}
	return peers, nil
}

// clustersOwn selects those of the cluster's own namespaces that a tenant means, such as an ingress controller's.
// A name that the workspace has too means the tenant's.
func (s Scope) clustersOwn(given metav1.LabelSelector, limit *Admitted) (selectors []*metav1.LabelSelector) {
	given = And(given, noTenants)
	var taken []string
	for _, namespace := range s.Namespaces {
		if mentions(given, corev1.LabelMetadataName, namespace.Name) && !workload.IsSystemNamespace(namespace.Name) {
			taken = append(taken, namespace.Name)
		}
	}
	if slices.Sort(taken); len(taken) > 0 {
		given = And(given, requiring(corev1.LabelMetadataName, metav1.LabelSelectorOpNotIn, taken...))
	}
	allowed := []metav1.LabelSelector{{}}
	if limit != nil {
		allowed = limit.Namespaces
	}
	for _, selector := range allowed {
		if both := And(given, selector); Satisfiable(both) {
			selectors = append(selectors, &both)
		}
	}
	return selectors
}
